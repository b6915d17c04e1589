"""wsseg as a library: progress, messages, cancellation, and the state of the host process."""

import logging
import subprocess
import sys

import pytest
import torch

import wsseg
from tests import generate
from tests.weights import assert_equal_weights, read_weights
from wsseg.engine import CalibrationHandler

SETTINGS = {"steps": 6, "width": 4, "batch_size": 2}
HOST_PROGRAM = """
import logging, random, sys
import numpy, torch, monai.bundle

def get_host_state():
    loggers = [logging.getLogger(name) for name in ("", "ignite", "monai.bundle.workflows", "wsseg")]
    seeds = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate()
    return sys.excepthook, sys.stdout, [logger.level for logger in loggers], list(logging.root.handlers), seeds

expected_state = get_host_state()
import wsseg
model = wsseg.train("data", "run", steps=2, width=4)
model.predict("data/images/c0.png")
model.export("model.pt2")
assert get_host_state() == expected_state
"""


class RecordingProgress(wsseg.ProgressCallback):
    """Records what it receives, and cancels once the progress reaches `cancel_fraction`."""

    def __init__(self, cancel_fraction=2.0):
        self.cancel_fraction = cancel_fraction
        self.fractions = []
        self.messages = []

    def report_progress(self, task, fraction, detail=""):
        self.fractions.append(fraction)

    def report_message(self, message, level=logging.INFO):
        self.messages.append(message)

    def is_cancelled(self):
        return max(self.fractions, default=0) >= self.cancel_fraction


def test_library_prints_nothing_and_preserves_host_state(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")  # so that the training creates its store
    generate.write_directory_dataset(tmp_path / "data")
    result = subprocess.run([sys.executable, "-c", HOST_PROGRAM], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_callback_and_logger_receive_progress_and_messages(tmp_path, caplog):
    progress = RecordingProgress()
    with caplog.at_level(logging.INFO, "wsseg"):
        wsseg.train(generate.write_directory_dataset(tmp_path / "data"), "run", progress=progress, **SETTINGS)
    assert progress.fractions == pytest.approx([step / 6 for step in range(1, 7)])
    assert progress.messages[0].startswith("Plan for 4 training cases")
    assert progress.messages[0] in caplog.messages


@pytest.mark.parametrize(("cancel_fraction", "remaining_step_count"), [(0.5, 3), (1.0, 0)])
def test_cancelled_training_resumes_to_uninterrupted_weights(tmp_path, cancel_fraction, remaining_step_count):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data")
    wsseg.train(dataset_directory, "uninterrupted", **SETTINGS)
    with pytest.raises(wsseg.CancelledError):
        wsseg.train(dataset_directory, "run", progress=RecordingProgress(cancel_fraction), **SETTINGS)
    progress = RecordingProgress()
    wsseg.train(dataset_directory, "run", progress=progress, resume=True, **SETTINGS)
    assert len(progress.fractions) == remaining_step_count
    assert_equal_weights("uninterrupted", "run")
    for name in ("scores.csv", "history.csv"):
        assert (tmp_path / "run" / name).read_text() == (tmp_path / "uninterrupted" / name).read_text()


def test_weights_are_saved_before_calibration_can_fail(tmp_path, monkeypatch):
    dataset_directory = generate.write_acdc(tmp_path / "data")
    with monkeypatch.context() as patch:
        patch.setattr(CalibrationHandler, "_fit_borders", lambda *_: 1 / 0)
        with pytest.raises(RuntimeError):
            wsseg.train(dataset_directory, "run", **SETTINGS)
    saved_weights = read_weights("run")
    wsseg.train(dataset_directory, "run", resume=True, **SETTINGS)
    torch.testing.assert_close(read_weights("run"), saved_weights, atol=0, rtol=0)
    assert (tmp_path / "run/scores.csv").is_file()
