"""`crossval --list`, `--cell`, `--jobs` and `--slurm`."""

import os
import pickle
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from mlflow import MlflowClient

from tests import generate
from tests.engine.test_mlflow_store import get_logged_run
from wsseg.engine import Trainer
from wsseg.experiment.job_submission import divide_hardware
from wsseg.io.json_files import read_json, write_json

COMMAND = ("crossval", "data", "--out", "out", "--folds", 2, "--steps", 2, "--set", "batch_size=2", "--method", "pce")


@pytest.fixture(autouse=True)
def _write_dataset(tmp_path):
    generate.write_directory_dataset(tmp_path / "data")


def test_list_keeps_numbers_and_jobs_share_plan_on_other_devices(run_wsseg, monkeypatch):
    initial_lines = run_wsseg(*COMMAND, "--list").splitlines()
    assert run_wsseg(*COMMAND, "--method", "auto", "--list").splitlines()[:2] == initial_lines
    run_wsseg(*COMMAND, "--fold", 2, "--set", "device=cuda:99", fails=True)  # it must not decide the plan
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_advance_budget", lambda _: 1 / 0)
        run_wsseg(*COMMAND, "--fold", 2, "--set", "checkpoint_seconds=0", fails=True)
    command = (*COMMAND[:-1], "auto", "--method", "pce", "--set", "device=cpu:0")
    with FileLock("out/.auto-fold1-trial1.lock"):
        assert run_wsseg(*command, "--list").splitlines() == [
            "1 pce-fold2-trial1 failed",
            "2 auto-fold1-trial1 running",
            "3 auto-fold2-trial1 pending",
            "4 pce-fold1-trial1 pending",
        ]
    assert "Job 1 is pce-fold2-trial1" in run_wsseg(*COMMAND, "--fold", 1, "--cell", 1, fails=True)
    run_wsseg(*COMMAND, "--fold", 2, "--set", "device=cpu:0")
    assert "1 pce-fold2-trial1 finished" in run_wsseg(*command, "--list")

    protocol_path = Path("out/crossval.json")
    assert read_json(protocol_path)["plan_device"] == ("cuda" if torch.cuda.is_available() else "cpu")
    write_json(read_json(protocol_path) | {"plan_device": "cuda"}, protocol_path)
    run_wsseg(*COMMAND, "--fold", 1, "--set", "device=cpu")
    network = read_json(Path("out/pce-fold1-trial1/configs/inference.json"))["network_def"]
    assert (network["width"], network["thrifty"]) == (64, False)


def test_jobs_run_in_processes_and_their_records_reach_the_shared_store(run_wsseg):
    assert "2 of 2 jobs" in run_wsseg(*COMMAND, "--set", "width=4", "--jobs", 2, "--log-model")
    assert len(list(Path("out/logs").glob("*_log.out"))) == 2
    assert not list(Path("out").rglob("mlflow.db"))
    client = MlflowClient()
    logged_runs = [get_logged_run(client, f"out/pce-fold{fold}-trial1") for fold in (1, 2)]
    (parent_id,) = {run.data.tags["mlflow.parentRunId"] for run in logged_runs}
    assert client.get_run(parent_id).data.metrics["trainings"] == 2
    for fold, run in enumerate(logged_runs, start=1):
        assert (run.info.status, run.data.params["fold"], len(run.outputs.model_outputs)) == ("FINISHED", str(fold), 1)
        assert len(client.get_metric_history(run.info.run_id, "loss/train/pce")) == 2
        assert {"configs", "preview.png"} <= {artifact.path for artifact in client.list_artifacts(run.info.run_id)}


def test_processes_share_threads_and_take_gpus_in_turn(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert divide_hardware(3) == [{"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": gpu} for gpu in "474"]


def test_slurm_gets_an_array_whose_files_lack_the_password(tmp_path, run_wsseg, monkeypatch):
    """`sbatch` is a script that keeps its input, and the test runs the task that Slurm would."""
    for name, text in {"sbatch": 'cp "$1" submitted.sh; echo Submitted batch job 7', "srun": ""}.items():
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("WSSEG_JOB_TRACKING_URI", "")
    monkeypatch.setattr("wsseg.cli.commands.crossval.configure_console", lambda: None)
    command = (*COMMAND, "--set", "width=4", "--set", "tracking_uri=unknown://user:secret@localhost", "--jobs", 1)
    assert "time limit" in run_wsseg(*command, "--slurm", "partition=gpu", fails=True)
    output = run_wsseg(*command, "--slurm", "time=1:00:00 --cpus-per-task=4 comment='a; b'")
    assert "2 pce-fold2-trial1 is Slurm job 7_1" in output
    expected_options = ("array=0-1%1", "time=1:00:00", "cpus-per-task=4", "comment='a; b'")
    assert {f"#SBATCH --{option}" for option in expected_options} <= set(Path("submitted.sh").read_text().splitlines())

    pickle.loads(Path("out/logs/7_1_submitted.pkl").read_bytes()).result()
    assert run_wsseg(*COMMAND, "--list").split()[2::3] == ["pending", "finished"]
    assert not list(Path("out").rglob("mlflow.db"))
    assert not [path for path in Path("out").rglob("*") if path.is_file() and b"secret" in path.read_bytes()]
