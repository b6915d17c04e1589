"""`--method FILE.json`, with the user's Python files."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient
from monai.bundle import run as run_bundle

import wsseg
from tests import generate
from wsseg.engine import Trainer

SETTINGS = {"steps": 2, "batch_size": 2}
NETWORK_SOURCE = """
from torch import nn
from my_parts.constants import GAIN

class Net(nn.Conv2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 3, padding=1)

    def forward(self, image):
        return GAIN * super().forward(image)
"""


@pytest.fixture(autouse=True)
def _write_dataset(tmp_path):
    generate.write_directory_dataset(tmp_path / "DATA")


def write_network_method(gain):
    """Write `lab/mine.json`, whose network imports its output's `gain` from a package, and return its path."""
    files = {
        "mine.json": json.dumps({"network_def": {"_target_": "my_network.Net"}}),
        "my_network.py": NETWORK_SOURCE,
        "my_parts/__init__.py": "",
        "my_parts/constants.py": f"GAIN = {gain}",
        "unrelated.py": "raise RuntimeError",
    }
    Path("lab/my_parts").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path("lab", name).write_text(text)
    return Path("lab/mine.json")


def test_documented_example_runs_as_printed(run_wsseg):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    files = dict(re.findall(r"`(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL))
    assert sum(text.count("\n") for text in files.values()) <= 30
    for name, text in files.items():
        Path(name).write_text(text)
    for line in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[0].splitlines():
        run_wsseg(*shlex.split(line.replace("--minutes 5", "--steps 2 --set width=4"))[1:])

    logged_run = MlflowClient().get_run(Path("RUN/mlflow_run_id.txt").read_text())
    assert logged_run.data.tags["method"] == "my_method"
    assert logged_run.data.metrics["loss/train/variation"] > 0
    assert Path("RUN/code/my_method.py").read_text() == files["my_method.py"]
    assert set(pd.read_csv("DIR/results.csv").method) == {"my_method", "pce"}

    Path("my_method.py").write_text(files["my_method.py"].replace("abs()", "square()"))
    error = run_wsseg(*shlex.split(line.replace("--minutes 5", "--steps 2 --set width=4"))[1:], fails=True)
    assert "my_method has changed" in error


def test_runs_use_their_own_copies_of_the_code(tmp_path, run_wsseg):
    for gain in (1, 0):
        wsseg.train("DATA", f"run{gain}", method=write_network_method(gain), **SETTINGS)
    shutil.rmtree("lab")
    shutil.move("run1", "moved")
    copied_names = sorted(path.name for path in Path("moved/code").rglob("*") if path.is_file())
    assert copied_names == ["__init__.py", "constants.py", "my_network.py"]
    assert not any(str(tmp_path) in path.read_text() for path in Path("moved/configs").iterdir())

    network, zero_network = (wsseg.load(name).segmenter.network for name in ("moved", "run0"))
    image = torch.rand(2, 1, *json.loads(Path("moved/plan.json").read_text())["crop"])
    assert network(image).all()
    assert not zero_network(image).any()

    run_wsseg("export", "moved", "--out", "model.pt2")
    torch.testing.assert_close(torch.export.load("model.pt2").module()(image), network(image))
    run_bundle(config_file=["moved/configs/train.json", "moved/configs/evaluate.json"], bundle_root="moved")
    np.testing.assert_equal(
        pd.read_csv("evaluation/scores.csv").dice.values, pd.read_csv("moved/scores.csv").dice.values
    )


def test_resumption_requires_unchanged_code(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_advance_budget", lambda _: 1 / 0)
        with pytest.raises(RuntimeError):
            wsseg.train("DATA", "run", method=write_network_method(1), checkpoint_seconds=0, **SETTINGS)
    with pytest.raises(wsseg.InputError, match=r"constants\.py has changed"):
        wsseg.train("DATA", "run", method=write_network_method(2), resume=True, **SETTINGS)
    assert wsseg.train("DATA", "run", method=write_network_method(1), resume=True, **SETTINGS).run.is_finished()


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("mine.json", '{"width": 4,}', "not valid JSON"),
        ("mine.json", "[]", "must be a JSON object"),
        ("mine.json", '{"widht": 4}', "Did you mean 'width'"),
        ("mine.json", '{"method#_target_": "absent.Mine"}', "no component absent.Mine. Its module"),
        ("my_network.py", "\ndef", "my_network.py, line 2: invalid syntax"),
        ("my_parts/constants.py", "\n1 / 0", "constants.py, line 2: importing my_network raised ZeroDivisionError"),
        ("torch.py", "", "the name of an installed module"),
    ],
)
def test_invalid_method_is_refused_before_anything_is_written(run_wsseg, name, text, expected_message):
    method_path = write_network_method(1)
    Path("lab", name).write_text(text)
    assert expected_message in run_wsseg("train", "DATA", "--out", "run", "--method", method_path, fails=True)
    assert not Path("run").exists()
