"""Checkpoints, and resuming after a signal or a failure."""

import errno
import os
import signal
import subprocess
import sys

import pytest
import torch
from mlflow import MlflowClient

from tests import generate
from tests.weights import assert_equal_weights
from wsseg.engine import Trainer
from wsseg.errors import InputError

TRAIN_COMMAND = (
    *("train", "data", "--steps", 10),
    *("--set", "width=4", "--set", "batch_size=3", "--set", "checkpoint_seconds=0"),
)
SELF_KILLING_PROGRAM = """
import os, signal, sys
from wsseg.cli import main
from wsseg.engine import Trainer

original_advance = Trainer._advance_budget

def kill_or_advance(trainer):
    if trainer.state.iteration == {kill_step}:
        os.kill(os.getpid(), signal.SIGKILL)
    original_advance(trainer)

Trainer._advance_budget = kill_or_advance
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def _write_dataset(tmp_path):
    generate.write_directory_dataset(tmp_path / "data")


def call_after_step(monkeypatch, step, callback):
    """Make every trainer call `callback(trainer)` after its step number `step`."""
    original_advance = Trainer._advance_budget

    def call_and_advance(trainer):
        if trainer.state.iteration == step:
            callback(trainer)
        original_advance(trainer)

    monkeypatch.setattr(Trainer, "_advance_budget", call_and_advance)


@pytest.mark.parametrize(
    "method_options",
    ["bayesian", "defseg --encoder test_resnet --pretrained False --set width=None"],
    ids=["bayesian", "defseg"],
)
def test_resume_reproduces_uninterrupted_weights_after_sigkill_in_each_stage(tmp_path, run_wsseg, method_options):
    command = (*TRAIN_COMMAND, "--method", *method_options.split(), "--out")
    run_wsseg(*command, "uninterrupted")
    arguments = [str(argument) for argument in (*command, "killed", "--resume")]
    for kill_step in (3, 8):
        program = SELF_KILLING_PROGRAM.format(kill_step=kill_step)
        assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == -signal.SIGKILL
        assert torch.load("killed/models/checkpoint.pt")["step"] == kill_step - 1
    mlflow_run_id = (tmp_path / "killed/mlflow_run_id.txt").read_text()
    assert "Pass --resume" in run_wsseg(*command, "killed", fails=True)
    assert "differs in seed" in run_wsseg(*command, "killed", "--resume", "--seed", 1, fails=True)
    run_wsseg(*command, "killed", "--resume")
    assert_equal_weights("uninterrupted", "killed")
    assert MlflowClient().get_run(mlflow_run_id).info.status == "FINISHED"
    assert {path.name for path in (tmp_path / "killed/models").iterdir()} == {"model.pt", "calibration.json"}
    assert "already holds a run" in run_wsseg(*command, "killed", "--resume", fails=True)


@pytest.mark.parametrize(
    ("method", "signal_number"),
    [("mean_teacher", signal.SIGINT), ("auto", signal.SIGINT), ("bayesian", signal.SIGTERM)],
)
def test_signal_saves_checkpoint_and_restores_signal_handler(run_wsseg, monkeypatch, method, signal_number):
    # With these thresholds, the teacher of `auto` is active within 10 steps.
    monkeypatch.setattr("wsseg.methods.supervision.CONVERGED_LOSS", 9)
    monkeypatch.setattr("wsseg.methods.auto.CONFIDENCE_THRESHOLD", 0)
    command = (*TRAIN_COMMAND, "--set", "checkpoint_seconds=999", "--method", method, "--out")
    run_wsseg(*command, "reference")
    original_handler = signal.getsignal(signal_number)
    call_after_step(monkeypatch, 5, lambda _: os.kill(os.getpid(), signal_number))
    assert "interrupted" in run_wsseg(*command, "run", fails=True)
    assert signal.getsignal(signal_number) == original_handler
    run_wsseg(*command, "run", "--resume")
    assert_equal_weights("reference", "run")


@pytest.mark.parametrize(
    "part_options",
    [
        "lr_scheduler=torch.optim.lr_scheduler.CosineAnnealingLR",
        "lr_scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:2} --set optimizer=torch.optim.Adam",
        "lr_scheduler={_target_:torch.optim.lr_scheduler.OneCycleLR,max_lr:0.01} --set optimizer=torch.optim.SGD",
    ],
    ids=["stretched", "by-step", "one-cycle"],
)
@pytest.mark.parametrize("failure_step", [4, 8], ids=["stage-1", "stage-2"])
def test_resume_reproduces_uninterrupted_weights_with_stock_scheduler(
    run_wsseg, monkeypatch, part_options, failure_step
):
    def raise_error(_):
        raise InputError("The step failed.")

    command = (*TRAIN_COMMAND, "--fold", 0, "--method", "bayesian", "--set", *part_options.split(), "--out")
    run_wsseg(*command, "uninterrupted")
    with monkeypatch.context() as patch:
        call_after_step(patch, failure_step, raise_error)
        run_wsseg(*command, "run", fails=True)
    assert torch.load("run/models/checkpoint.pt")["step"] == failure_step - 1
    run_wsseg(*command, "run", "--resume")
    assert_equal_weights("uninterrupted", "run")


def test_divergence_keeps_last_finite_checkpoint(run_wsseg, monkeypatch):
    call_after_step(monkeypatch, 4, lambda trainer: next(trainer.method.parameters()).data.fill_(torch.nan))
    assert "at step 5" in run_wsseg(*TRAIN_COMMAND, "--out", "run", fails=True)
    assert torch.load("run/models/checkpoint.pt")["step"] == 3


def test_full_disk_leaves_resumable_checkpoint(tmp_path, run_wsseg, monkeypatch):
    def save_to_full_disk(_, file):
        file.write(b"partial content")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        call_after_step(patch, 4, lambda _: patch.setattr(torch, "save", save_to_full_disk))
        assert "Free some disk space" in run_wsseg(*TRAIN_COMMAND, "--out", "run", fails=True)
    assert [path.name for path in (tmp_path / "run/models").iterdir()] == ["checkpoint.pt"]
    run_wsseg(*TRAIN_COMMAND, "--out", "run", "--resume")
    run_wsseg(*TRAIN_COMMAND, "--out", "uninterrupted")
    assert_equal_weights("uninterrupted", "run")
