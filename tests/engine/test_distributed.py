"""Two processes under `torchrun`, on gloo."""

import subprocess
import sys

import torch
from mlflow import MlflowClient

from tests import generate
from tests.settings import TINY_SETTINGS
from tests.weights import read_weights
from wsseg.bundle_files import BUNDLES

# After every step, each rank saves its method's state dict and its input images. The test prepends JOBS.
WORKER_PROGRAM = """
import os, signal, torch
from monai.bundle import run
from wsseg.console import configure_console
from wsseg.engine import Trainer

configure_console()
RANK = os.environ["RANK"]
original_advance = Trainer._advance_budget

def advance_and_save_state(trainer):
    original_advance(trainer)
    torch.save((trainer.method.state_dict(), trainer.state.batch["image"]), f"{run_name}{RANK}.pt")
    if run_name == "interrupted" and RANK == "1" and trainer.state.iteration == 4:
        os.kill(os.getpid(), signal.SIGTERM)

Trainer._advance_budget = advance_and_save_state
for run_name, config_paths, settings in JOBS:
    settings |= dict(dataset_dir="data", output_dir=run_name, steps=6, batch_size=2, device="cpu", finalize=[])
    try:
        run("training", config_file=config_paths, **settings)
    except KeyboardInterrupt:
        torch.distributed.barrier()
        run("training", config_file=config_paths, resume=True, **settings)
"""


def run_on_two_ranks(*arguments):
    """Run `torchrun ARGUMENTS`, and return its stdout."""
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *arguments]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert process.returncode == 0, process.stderr
    return process.stdout


def get_multi_gpu_config_paths(method):
    relative_paths = ("folder/configs/train.json", f"methods/{method}.json", "folder/configs/multi_gpu_train.json")
    return [str(BUNDLES / relative_path) for relative_path in relative_paths]


def test_every_method_keeps_ranks_synchronized_and_logs_one_mlflow_run(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    generate.write_directory_dataset(tmp_path / "data")
    jobs = [(method, get_multi_gpu_config_paths(method), settings) for method, settings in TINY_SETTINGS.items()]
    unused_stage_settings = {"width": 4, "encoder": "mobilenetv4_conv_small_035", "pretrained": False}
    jobs.append(("unused-stages", get_multi_gpu_config_paths("auto"), unused_stage_settings))
    loader = {
        "_target_": "CheckpointLoader",
        "load_path": "pce/models/model.pt",
        "load_dict": {"model": "@network_def"},
    }
    jobs.append(("loaded", get_multi_gpu_config_paths("pce"), {"width": 4, "train#handlers#4": loader}))
    jobs.append(("interrupted", get_multi_gpu_config_paths("bayesian"), TINY_SETTINGS["bayesian"]))
    (tmp_path / "worker.py").write_text(f"JOBS = {jobs!r}{WORKER_PROGRAM}")
    assert "Stopped after step 4" in run_on_two_ranks("worker.py")
    for method in [*TINY_SETTINGS, "unused-stages", "loaded"]:
        rank0_state, rank0_images = torch.load(f"{method}0.pt")
        rank1_state, rank1_images = torch.load(f"{method}1.pt")
        torch.testing.assert_close(rank0_state, rank1_state, atol=0, rtol=0)
        assert not torch.equal(rank0_images, rank1_images)
    torch.testing.assert_close(read_weights("bayesian"), read_weights("interrupted"))

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    mlflow_runs = client.search_runs([client.get_experiment_by_name("data").experiment_id])
    expected_statuses = sorted((run_name, "FINISHED") for run_name, _, _ in jobs)
    assert sorted((run.info.run_name, run.info.status) for run in mlflow_runs) == expected_statuses


def test_train_command_runs_with_time_budget_and_prints_from_one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    generate.write_directory_dataset(tmp_path / "data")
    options = ["--out", "run", "--minutes", "0.05", "--method", "bayesian"]
    stdout = run_on_two_ranks("-m", "wsseg", "train", "data", *options)
    assert stdout.count("Plan for") == stdout.count("The run is in") == 1
