"""Sweeps, listed folds, other tools' predictions and ensembles, which share one `crossval` directory."""

import json
import shutil
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient
from PIL import Image

import wsseg
from tests import generate
from tests.engine.test_mlflow_store import get_logged_run
from wsseg.cli import main
from wsseg.cli.settings import collect_sweeps
from wsseg.experiment.workflows import reevaluate_run
from wsseg.inference.calibration import Calibration
from wsseg.inference.ensemble import EnsembleSegmenter
from wsseg.io.json_files import read_json

HELD_OUT_NAMES = [["c1", "c4"], ["c2"]]
VARIANT_NAMES = ["pce", "entropy+method.weight=0", "entropy+method.weight=0.5"]


def build_command(directory):
    return [
        *("crossval", f"{directory}/data", "--out", f"{directory}/out", "--held-out", f"{directory}/folds.json"),
        *("--method", "pce", "--method", "entropy", "--sweep", "method#weight=0,0.5"),
        *("--steps", "2", "--set", "width=4", "--set", "batch_size=2"),
    ]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds `data`, and its cross-validation `out`, in which the masks themselves are the row `oracle`."""
    directory = tmp_path_factory.mktemp("comparisons")
    generate.write_directory_dataset(directory / "data")
    (directory / "folds.json").write_text(json.dumps(HELD_OUT_NAMES))
    assert main([*build_command(directory), "--predictions", f"oracle={directory}/data/masks"]) == 0
    return directory


def test_sweep_gives_each_value_a_row_and_paired_tests(directory):
    assert list(pd.read_csv(directory / "out/results.csv").method.unique()) == [*VARIANT_NAMES, "oracle"]
    assert pd.read_csv(directory / "out/tests.csv").groups.tolist() == [3] * 6
    for name, weight in zip(VARIANT_NAMES[1:], (0, 0.5), strict=True):
        run_path = directory / f"out/{name}-fold2-trial1"
        assert read_json(run_path / "configs/train.json")["method"]["weight"] == weight
        assert get_logged_run(MlflowClient(), run_path).data.params["_method"] == name


def test_sweep_splits_at_commas_outside_brackets_and_quotes():
    arguments = Namespace(sweep=[("crop", "[32,32], (64,64)"), ("loss", '{"_target_": "a", "b": "]"},null,1e-3')])
    assert collect_sweeps(arguments) == {
        "crop": [[32, 32], (64, 64)],
        "loss": [{"_target_": "a", "b": "]"}, None, 1e-3],
    }


def test_jobs_hold_out_listed_cases_and_other_lists_are_refused(directory, run_wsseg):
    for fold, names in enumerate(HELD_OUT_NAMES, start=1):
        assert read_json(directory / f"out/pce-fold{fold}-trial1/split.json")["held_out"] == {f"fold{fold}": names}
    assert "Held out in out: listed folds 1, 2 of 2." in run_wsseg("report", directory / "out", "--out", "ranking")
    Path("other.json").write_text(json.dumps(HELD_OUT_NAMES[::-1]))
    command = [word.replace(f"{directory}/folds", "other") for word in build_command(directory)]
    assert "was started with held_out" in run_wsseg(*command, fails=True)


def test_job_with_listed_fold_is_scored_again_without_the_list(directory):
    run = wsseg.load(directory / "out/pce-fold1-trial1").run
    reevaluate_run(run, directory / "data", Path("again"))
    assert list(pd.read_csv("again/scores.csv").case.unique()) == HELD_OUT_NAMES[0]


def test_other_tool_is_scored_on_held_out_cases_and_shown_beside_methods(directory, run_wsseg):
    results = pd.read_csv(directory / "out/results.csv").set_index(["method", "metric", "class"])
    assert results["mean"]["oracle", "dice", "mean of classes"] == 1
    page = (directory / "out/report.html").read_text("utf-8")
    assert "oracle, from files" in page
    case_count = page.count('class="case"')
    assert page.count("<figcaption>oracle: 1.000") == page.count("The uncertainty of pce") == case_count == 3

    shutil.copytree(directory / "data/masks", "partial", ignore=shutil.ignore_patterns("c0.png", "c2.png"))
    for options in (["--report"], ["--out", "new"]):
        error = run_wsseg(*build_command(directory), *options, "--predictions", "partial=partial", fails=True)
        assert "no prediction for 1 held-out cases, such as c2" in error
    assert not Path("new").exists()


def test_ensemble_averages_probabilities_of_members_with_different_plans(trained_run, directory):
    members = [wsseg.load(path).segmenter for path in (trained_run, directory / "out/pce-fold1-trial1")]
    members[1].preprocessing.scale = 0.5
    members[0].postprocessing.largest_component = False
    for member, temperature in zip(members, (0.5, 2.0), strict=True):  # their geometric mean changes nothing
        member.calibration = Calibration(temperature)
    image_path = generate.save_nifti(Path("volume.nii.gz"), generate.make_volume()[0])
    member_maps = [member(image_path, map_names=range(3)).maps for member in members]
    probabilities = np.mean([[maps[index] for index in range(3)] for maps in member_maps], axis=0)
    prediction = EnsembleSegmenter.from_members(members)(image_path, map_names=["confidence"])
    np.testing.assert_equal(prediction.mask, probabilities.argmax(0))
    np.testing.assert_allclose(prediction.maps["confidence"], probabilities.max(0), atol=1e-5)


def test_ensemble_reports_anomaly_of_most_members(trained_run):
    flagging_member = wsseg.load(trained_run).segmenter
    other_member = replace(flagging_member, calibration=Calibration())
    image_path = generate.save_image(Path("blank.png"), np.zeros((40, 60), np.uint8))
    assert EnsembleSegmenter.from_members([other_member, flagging_member, flagging_member])(image_path).anomaly
    assert not EnsembleSegmenter.from_members([flagging_member, other_member, other_member])(image_path).anomaly


def test_predict_takes_folds_of_method_as_ensemble(directory, run_wsseg):
    image_path = directory / "data/images/c0.png"
    weights_path = shutil.copytree(directory / "out", "out") + "/pce-fold2-trial1/models/model.pt"
    weights = torch.load(weights_path)
    weights["head.0.bias"] *= 3  # after two steps from one seed, the folds' networks are nearly equal
    torch.save(weights, weights_path)
    command = ("predict", "out", image_path, "--out", "masks", "--confidence")
    assert "Pass --method" in run_wsseg(*command, fails=True)
    assert "Did you mean 'pce'" in run_wsseg(*command, "--method", "pcee", fails=True)
    assert "2 of the 2 jobs" in run_wsseg(*command, "--method", "pce")
    members = [wsseg.load(f"out/pce-fold{fold}-trial1").optimized_segmenter for fold in (1, 2)]
    expected = EnsembleSegmenter.from_members(members)(image_path, map_names=["confidence"])
    np.testing.assert_equal(np.asarray(Image.open("masks/c0.png")), expected.mask[0])
    confidence = np.asarray(Image.open("masks/c0_confidence.png")) / 255
    assert confidence == pytest.approx(expected.maps["confidence"][0], abs=1 / 255)
    for member in members:
        assert confidence != pytest.approx(
            member(image_path, map_names=["confidence"]).maps["confidence"][0], abs=1 / 255
        )
