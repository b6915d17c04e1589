"""The current code opens what each release wrote: runs, `crossval` directories and annotation workspaces.

Each release is extracted from the git history and trains in a subprocess. The tests use only released names (the
command line, `wsseg.load`, `monai.bundle` and stored files), so a refactoring must pass them unchanged.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import monai.bundle
import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_pre_hook

import wsseg
from tests.runs.synthetic_datasets import (
    CASE_NAMES,
    IMAGE_CLASSES,
    UNLABELED,
    VOLUME_CLASSES,
    write_image_dataset,
    write_volume_dataset,
)
from wsseg.cli import main

# The commit that writes each `wsseg_run_format`.
RELEASE_COMMITS = {1: "fa14e8e"}

SUBPROCESS_TIMEOUT_SECONDS = 900
# For uncertainty on [0, 1]: one level of an 8-bit PNG file.
UNCERTAINTY_TOLERANCE = 1.01 / 255

DATASET_CLASSES = {"images": IMAGE_CLASSES, "volumes": VOLUME_CLASSES}
# The first case is in fold 1, which every run holds out.
TEST_IMAGE_NAMES = {"images": f"{CASE_NAMES[0]}.png", "volumes": f"{CASE_NAMES[0]}.nii.gz"}

COMMON_OPTIONS = "--fold 1 --set batch_size=4 --set learning_rate=0.01"
# With the default `alpha` and `beta1`, so short a training predicts only background.
DEFSEG_OPTIONS = "--pretrained False --set method#alpha=0 --set method#beta1=0"
METHOD_OPTIONS = {
    "auto": "--method auto --steps 40 --set width=8",
    "auto_encoder": "--method auto --steps 40 --set width=8 --encoder test_convnext --pretrained False",
    "bayesian": (
        "--method bayesian --steps 60 --set width=8 --set batch_size=2 --set learning_rate=0.02 "
        "--set method#generator#draws=1 --set inferer#passes=3"
    ),
    # The deployed network needs all 50 steps to predict every class, so the teacher stage is skipped.
    "defseg": (
        f"--method defseg --steps 50 --encoder test_resnet {DEFSEG_OPTIONS} "
        "--set method#train_teacher=False --set learning_rate=0.005"
    ),
    "defseg_dino": f"--method defseg_dino --steps 40 --encoder test_vit {DEFSEG_OPTIONS}",
}
# Each run's dataset and training options.
SINGLE_PROCESS_RUNS = {
    f"{method_name}-{dataset_name}": (dataset_name, options)
    for method_name, options in METHOD_OPTIONS.items()
    for dataset_name in DATASET_CLASSES
}
RUNS = SINGLE_PROCESS_RUNS | {"torchrun": ("images", f"{METHOD_OPTIONS['auto']} --set device=cpu")}
# Export is slow, so each format has one run for each network. Runs on volumes export a dynamic height and width.
ONNX_RUNS = ["auto_encoder-images", "bayesian-volumes", "defseg-images", "defseg_dino-images"]
PT2_RUNS = ["auto-volumes", "bayesian-images", "defseg-images", "defseg_dino-images"]

WORKSPACE_RUN = "workspace/wsseg-label/runs/0001"
WORKSPACE_SETTINGS = {"steps": 40, "fold": 0, "width": 8, "batch_size": 4, "learning_rate": 0.01}

RESUMED_STEP_COUNT = 12
RESUMED_OPTIONS = f"--steps {RESUMED_STEP_COUNT} --set width=4 {COMMON_OPTIONS}"
INTERRUPTED_COMMAND = f"train volumes --out interrupted {RESUMED_OPTIONS}"
CROSSVAL_COMMAND = f"crossval images --out crossval --method auto --method bayesian {RESUMED_OPTIONS}"


def extract_release(commit, release_directory):
    """Extract the `wsseg` package of `commit`, with its bundles inside it as in the wheel."""
    archive_path = release_directory.with_suffix(".zip")
    command = ["git", "-C", Path(__file__).parents[2], "archive", "-o", archive_path, commit, "wsseg", "bundles"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        message = f"Commit {commit} is unavailable ({result.stderr.strip()}). Run `git fetch --unshallow`."
        if "CI" in os.environ:
            pytest.fail(message)
        pytest.skip(message)
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(release_directory)
    (release_directory / "bundles").rename(release_directory / "wsseg/bundles")


def get_environment(stored_directory):
    """Return the variables that keep the cache and the MLflow store inside `stored_directory`."""
    return {
        "WSSEG_CACHE": str(stored_directory / "cache"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{stored_directory}/mlflow.db",
        "HF_HUB_OFFLINE": "1",
    }


def run_release_tasks(stored_directory, tasks, launcher_arguments=()):
    """Run `tasks` through `release_driver.py`, with `stored_directory` as the working directory."""
    release_directory = stored_directory / "release"
    tasks_path = stored_directory / "tasks.json"
    tasks_path.write_text(json.dumps(tasks))
    driver_path = Path(__file__).with_name("release_driver.py")
    result = subprocess.run(
        [sys.executable, *launcher_arguments, driver_path, release_directory, tasks_path],
        cwd=stored_directory,
        env=os.environ | get_environment(stored_directory) | {"PYTHONPATH": str(release_directory)},
        capture_output=True,
        encoding="utf-8",
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, result.stderr


def build_train_task(run_name):
    dataset_name, options = RUNS[run_name]
    command = f"train {dataset_name} --out {run_name} {COMMON_OPTIONS} {options}"
    return "run_command", {"arguments": command.split()}


def build_predict_task(run_name, dataset_name):
    image_path = f"{dataset_name}/images/{TEST_IMAGE_NAMES[dataset_name]}"
    command = f"predict {run_name} {image_path} --out expected/{run_name} --uncertainty"
    return "run_command", {"arguments": command.split()}


def build_workspace_task(stored_directory):
    """Create a dataset without label files, and return the task that submits the scribbles of `images` to it.

    Each case has two submissions, its upper and its lower half, which must be merged when they are read.
    """
    ignored_directories = shutil.ignore_patterns("scribbles", "masks")
    shutil.copytree(stored_directory / "images", stored_directory / "workspace", ignore=ignored_directories)
    (stored_directory / "submissions").mkdir()
    submissions = []
    for case_name in CASE_NAMES:
        scribbles = read_array(stored_directory / f"images/scribbles/{case_name}.png")
        for index, rows in enumerate(np.array_split(np.arange(len(scribbles)), 2)):
            partial_scribbles = np.full_like(scribbles, UNLABELED)
            partial_scribbles[rows] = scribbles[rows]
            label_path = f"submissions/{case_name}-{index}.png"
            Image.fromarray(partial_scribbles).save(stored_directory / label_path)
            submissions.append((case_name, label_path))
    arguments = {"dataset_directory": "workspace", "submissions": submissions, "settings": WORKSPACE_SETTINGS}
    return "annotate_workspace", arguments


@pytest.fixture(scope="session", params=RELEASE_COMMITS, ids="format{}".format)
def stored_directory(request, tmp_path_factory):
    """The datasets, everything that one release wrote from them, and its predictions and logits in `expected/`."""
    directory = tmp_path_factory.mktemp(f"format{request.param}")
    extract_release(RELEASE_COMMITS[request.param], directory / "release")
    write_image_dataset(directory / "images")
    write_volume_dataset(directory / "volumes")

    torchrun_arguments = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    run_release_tasks(directory, [build_train_task("torchrun")], torchrun_arguments)

    tasks = [build_train_task(run_name) for run_name in SINGLE_PROCESS_RUNS]
    tasks += [build_predict_task(run_name, dataset_name) for run_name, (dataset_name, _) in RUNS.items()]
    tasks += [
        ("save_logits", {"run_directory": run_name, "output_path": f"expected/{run_name}/logits.npz"})
        for run_name in sorted({*ONNX_RUNS, *PT2_RUNS})
    ]
    tasks += [
        build_workspace_task(directory),
        build_predict_task(WORKSPACE_RUN, "images"),
        ("interrupt_command", {"arguments": INTERRUPTED_COMMAND.split(), "optimizer_step_count": 8}),
        ("run_command", {"arguments": f"{CROSSVAL_COMMAND} --cell 1".split()}),
        # Step 8 of 12 is in the second stage of `bayesian`.
        ("interrupt_command", {"arguments": CROSSVAL_COMMAND.split(), "optimizer_step_count": 8}),
    ]
    run_release_tasks(directory, tasks)

    assert read_json(directory / "torchrun/configs/metadata.json")["wsseg_run_format"] == request.param
    assert read_json(directory / "torchrun/configs/train.json")["finalize"]
    assert read_json(directory / "auto-volumes/configs/inference.json")["postprocessing"]["largest_component"] == [1]
    return directory


@pytest.fixture(autouse=True)
def enter_stored_directory(stored_directory, monkeypatch):
    """Give the current code the working directory and the environment that the release had."""
    monkeypatch.chdir(stored_directory)
    for name, value in get_environment(stored_directory).items():
        monkeypatch.setenv(name, value)
    # Running a bundle may replace `sys.excepthook`; monkeypatch restores it.
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


def run_command(command, *arguments):
    """Run the current `wsseg` with the words of `command`, followed by `arguments`, which may contain spaces."""
    assert main([*command.split(), *map(str, arguments)]) == 0


def read_json(path):
    return json.loads(Path(path).read_text())


def read_array(path):
    if path.suffix == ".png":
        return np.asarray(Image.open(path))
    return np.asarray(nibabel.load(path).dataobj)


def read_uncertainty(directory, image_name):
    """Return the uncertainty map that `wsseg predict` wrote for `image_name`, on [0, 1]."""
    uncertainty = read_array(directory / image_name.replace(".", "_uncertainty.", 1))
    if np.issubdtype(uncertainty.dtype, np.integer):
        return uncertainty / np.iinfo(uncertainty.dtype).max
    return uncertainty


def read_overlap_metrics(path):
    return pd.read_csv(path).set_index(["case", "class"]).sort_index()[["dice", "iou"]]


def read_logged_losses(run_directory):
    """Return the key, step and timestamp of every loss value in the MLflow run of `run_directory`."""
    client = MlflowClient()
    run_id = (run_directory / "mlflow_run_id.txt").read_text().strip()
    loss_keys = [key for key in client.get_run(run_id).data.metrics if key.startswith("loss/")]
    metrics = [metric for key in loss_keys for metric in client.get_metric_history(run_id, key)]
    return {(metric.key, metric.step, metric.timestamp) for metric in metrics}


def assert_predictions_match_release(run_name, dataset_name, output_directory):
    image_name = TEST_IMAGE_NAMES[dataset_name]
    image_path = Path(dataset_name, "images", image_name)
    expected_directory = Path("expected", run_name)
    expected_mask = read_array(expected_directory / image_name)
    expected_uncertainty = read_uncertainty(expected_directory, image_name)
    # Constant outputs would match for a broken network too.
    assert set(np.unique(expected_mask)) == set(DATASET_CLASSES[dataset_name].values())
    assert np.ptp(expected_uncertainty) > 20 * UNCERTAINTY_TOLERANCE

    run_command(f"predict {run_name} --uncertainty", image_path, "--out", output_directory)
    np.testing.assert_array_equal(read_array(output_directory / image_name), expected_mask)
    uncertainty = read_uncertainty(output_directory, image_name)
    np.testing.assert_allclose(uncertainty, expected_uncertainty, atol=UNCERTAINTY_TOLERANCE)

    result = wsseg.load(run_name).predict(image_path)
    np.testing.assert_array_equal(result.mask, expected_mask)
    np.testing.assert_allclose(result.uncertainty, expected_uncertainty, atol=UNCERTAINTY_TOLERANCE)


def assert_command_resumes(command, run_directory):
    """Assert that `command` finishes `run_directory` from its checkpoint's weights and step, in its MLflow run."""
    checkpoint = torch.load(run_directory / "models/checkpoint.pt", map_location="cpu")
    assert 1 < checkpoint["step"] < RESUMED_STEP_COUNT
    stored_losses = read_logged_losses(run_directory)
    initial_parameters = []

    def record_initial_parameters(optimizer, *_):
        if not initial_parameters:
            for group in optimizer.param_groups:
                initial_parameters.extend(parameter.detach().cpu().clone() for parameter in group["params"])

    with register_optimizer_step_pre_hook(record_initial_parameters):
        run_command(command)

    assert initial_parameters
    for parameter in initial_parameters:
        assert any(torch.equal(parameter, tensor) for tensor in checkpoint["method"].values())
    resumed_steps = {step for _, step, _ in read_logged_losses(run_directory) - stored_losses}
    assert resumed_steps == set(range(checkpoint["step"] + 1, RESUMED_STEP_COUNT + 1))
    assert pd.read_csv(run_directory / "history.csv").step.iloc[-1] == RESUMED_STEP_COUNT
    assert not (run_directory / "models/checkpoint.pt").exists()
    assert read_overlap_metrics(run_directory / "scores.csv").dice.between(0, 1).all()
    assert wsseg.load(run_directory).classes


@pytest.mark.parametrize("run_name", RUNS)
def test_predictions_match_release(run_name, tmp_path):
    dataset_name, _ = RUNS[run_name]
    assert_predictions_match_release(run_name, dataset_name, tmp_path / "predictions")


def test_prediction_with_scribbles_has_their_class_values(tmp_path):
    image_name = TEST_IMAGE_NAMES["images"]
    run_command(f"predict auto-images images/images/{image_name} --scribbles images --confidence --out", tmp_path)
    scribbles = read_array(Path("images/scribbles", image_name))
    is_labeled = scribbles != UNLABELED
    np.testing.assert_array_equal(read_array(tmp_path / image_name)[is_labeled], scribbles[is_labeled])


@pytest.mark.parametrize("run_name", RUNS)
def test_evaluate_config_reproduces_dice_and_iou(run_name, tmp_path):
    expected_metrics = read_overlap_metrics(f"{run_name}/scores.csv")
    assert expected_metrics.dice.max() > 0.3

    config_files = [f"{run_name}/configs/train.json", f"{run_name}/configs/evaluate.json"]
    monai.bundle.run(config_file=config_files, bundle_root=run_name, output_dir=str(tmp_path / "evaluation"))
    pd.testing.assert_frame_equal(read_overlap_metrics(tmp_path / "evaluation/scores.csv"), expected_metrics)


@pytest.mark.parametrize("run_name", ONNX_RUNS)
def test_onnx_export_reproduces_logits(run_name, tmp_path):
    run_command(f"export {run_name} --out", tmp_path / "model.onnx")
    expected = np.load(f"expected/{run_name}/logits.npz")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    (logits,) = session.run(["logits"], {"image": expected["image"]})
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-3 * np.ptp(expected["logits"]))


@pytest.mark.parametrize("run_name", PT2_RUNS)
def test_pt2_export_reproduces_logits(run_name, tmp_path):
    run_command(f"export {run_name} --out", tmp_path / "model.pt2")
    expected = np.load(f"expected/{run_name}/logits.npz")
    network = torch.export.load(tmp_path / "model.pt2").module()
    logits = network(torch.from_numpy(expected["image"])).detach().numpy()
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-3 * np.ptp(expected["logits"]))


def test_interrupted_run_resumes_from_checkpoint():
    assert_command_resumes(f"{INTERRUPTED_COMMAND} --resume", Path("interrupted"))


def test_crossval_reports_and_resumes_only_interrupted_job():
    finished_weights_path = Path("crossval/auto-fold1-trial1/models/model.pt")
    stored_weights = finished_weights_path.read_bytes()
    stored_modification_time = finished_weights_path.stat().st_mtime_ns
    interrupted_directory = Path("crossval/bayesian-fold1-trial1")
    report_path = Path("crossval/report.html")
    report_path.unlink(missing_ok=True)

    run_command(f"{CROSSVAL_COMMAND} --report")
    partial_report = report_path.read_bytes()
    assert b"auto" in partial_report
    assert not (interrupted_directory / "models/model.pt").exists()

    assert_command_resumes(CROSSVAL_COMMAND, interrupted_directory)
    assert report_path.read_bytes() != partial_report
    assert finished_weights_path.read_bytes() == stored_weights
    assert finished_weights_path.stat().st_mtime_ns == stored_modification_time


def test_workspace_run_predictions_match_release(tmp_path):
    assert_predictions_match_release(WORKSPACE_RUN, "images", tmp_path / "predictions")


def test_workspace_submissions_train_same_weights_as_scribble_files(tmp_path):
    """`workspace` has no label files: its submissions, once merged, equal the files in `images/scribbles`."""
    shutil.copytree("images", tmp_path / "files", ignore=shutil.ignore_patterns("masks"))
    weights = []
    for dataset_directory in (Path("workspace"), tmp_path / "files"):
        run_directory = tmp_path / f"{dataset_directory.name}-run"
        run_command("train --fold 0 --steps 4 --set width=4", dataset_directory, "--out", run_directory)
        weights.append(torch.load(run_directory / "models/model.pt"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
