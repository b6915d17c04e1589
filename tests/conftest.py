"""Isolation from the user's environment, and the fixtures that test modules share."""

import os
import sys
from pathlib import Path

import pytest
import torch

from tests import generate
from tests.settings import TRAINED_RUN_VALUES
from wsseg.cli import main


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Turn the skip of a test that uses real data into a failure if WSSEG_DATA is set."""
    report = yield
    if report.skipped and os.environ.get("WSSEG_DATA") and "real_data_directory" in item.fixturenames:
        report.outcome = "failed"
        report.longrepr = f"WSSEG_DATA is set, but this test on real data was skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """Use a temporary cache, and one MLflow store for the whole session, since creating a store takes seconds."""
    session_directory = tmp_path_factory.mktemp("session")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSSEG_CACHE", str(session_directory / "cache"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{session_directory}/mlflow.db")
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(autouse=True)
def _reset_process_state(tmp_path, monkeypatch):
    """Run each test in `tmp_path` with PyTorch's seed at 0, and restore `sys.excepthook` afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of real data sets, from WSSEG_DATA."""
    if not os.environ.get("WSSEG_DATA"):
        pytest.skip("WSSEG_DATA is not set")
    return Path(os.environ["WSSEG_DATA"])


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each available device in turn."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.device(request.param)


@pytest.fixture
def run_wsseg(capsys):
    """A function that runs `wsseg ARGUMENTS` and checks its exit code. It returns stdout, or stderr if `fails`."""

    def run_command(*arguments, fails=False):
        capsys.readouterr()
        exit_code = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert bool(exit_code) == fails, captured.err or captured.out
        return captured.err if fails else captured.out

    return run_command


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The path of a run trained on `generate.make_scene`, with the class values `TRAINED_RUN_VALUES`."""
    parent_directory = tmp_path_factory.mktemp("trained")
    dataset_directory = generate.write_directory_dataset(
        parent_directory / "data", case_count=10, values=TRAINED_RUN_VALUES
    )
    run_path = parent_directory / "run"
    options = ["--steps", "80", "--set", "width=8", "--set", "learning_rate=0.01"]
    assert main(["train", str(dataset_directory), "--out", str(run_path), *options]) == 0
    return run_path
