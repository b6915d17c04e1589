"""`wsseg crossval`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from mlflow import MlflowClient

from tests import generate
from wsseg.methods import GatedCRF

TINY_COMMAND = ("crossval", "data", "--out", "out", "--steps", 2, "--set", "width=4", "--set", "batch_size=2")
TWO_METHOD_COMMAND = (*TINY_COMMAND, "--method", "pce", "--method", "gated_crf", "--folds", 2)
FIVE_FOLD_JOB_NAMES = [f"bayesian-fold{fold}-trial1" for fold in range(1, 6)]
FIVE_TRIAL_JOB_NAMES = [f"bayesian-trial{trial}" for trial in range(1, 6)]


def get_completion_times():
    """Return the modification time of each scored job's `scores.csv`, by the job's name."""
    return {path.parent.name: path.stat().st_mtime_ns for path in Path("out").glob("*/scores.csv")}


def read_job_json(job_name, relative_path):
    return json.loads(Path("out", job_name, relative_path).read_text())


def read_report():
    return Path("out/report.html").read_text("utf-8")


def test_crossval_shares_splits_and_seeds_and_nests_mlflow_runs(tmp_path, run_wsseg):
    generate.write_directory_dataset(tmp_path / "data")
    assert "8 of 8 jobs" in run_wsseg(*TWO_METHOD_COMMAND, "--trials", 2, "--seed", 5)
    held_out_names = []
    for fold in (1, 2):
        job_names = [f"{method}-fold{fold}-trial{trial}" for method in ("pce", "gated_crf") for trial in (1, 2)]
        splits = [read_job_json(name, "split.json") for name in job_names]
        assert all(split == splits[0] for split in splits)
        assert [read_job_json(name, "configs/train.json")["seed"] for name in job_names] == [5, 6, 5, 6]
        held_out_names += splits[0]["held_out"][f"fold{fold}"]
    assert sorted(held_out_names) == [f"c{index}" for index in range(5)]

    metrics = pd.concat(map(pd.read_csv, tmp_path.glob("out/pce-*/scores.csv")))
    results = pd.read_csv("out/results.csv").set_index(["method", "metric", "class"])
    expected_dice = metrics.groupby("class").dice.mean().mean()
    assert results["mean"]["pce", "dice", "mean of classes"] == pytest.approx(expected_dice)

    client = MlflowClient()
    child_runs = [client.get_run(path.read_text()) for path in tmp_path.glob("out/pce-*/mlflow_run_id.txt")]
    assert len(child_runs) == 4
    (parent_run_id,) = {run.data.tags["mlflow.parentRunId"] for run in child_runs}
    parent_run = client.get_run(parent_run_id)
    child_dice = pd.Series([run.data.metrics["val/dice"] for run in child_runs])
    assert parent_run.info.run_name == "pce"
    assert parent_run.info.status == "FINISHED"
    assert parent_run.data.metrics["val/dice"] == pytest.approx(child_dice.mean())
    assert parent_run.data.metrics["val/dice_std"] == pytest.approx(child_dice.std())


def test_crossval_continues_after_failed_job_and_retrains_only_that_job(tmp_path, run_wsseg, monkeypatch):
    generate.write_directory_dataset(tmp_path / "data")
    with monkeypatch.context() as patch:
        patch.setattr(GatedCRF, "compute_loss_terms", lambda *_: 1 / 0)
        assert "gated_crf-fold2-trial1 failed: ZeroDivisionError" in run_wsseg(*TWO_METHOD_COMMAND, fails=True)
    initial_completion_times = get_completion_times()
    assert set(initial_completion_times) == {"pce-fold1-trial1", "pce-fold2-trial1"}
    assert "gated_crf-fold1-trial1, gated_crf-fold2-trial1, so" in read_report()
    assert "was started with steps 2" in run_wsseg(*TWO_METHOD_COMMAND, "--steps", 3, fails=True)
    assert "4 of 4 jobs" in run_wsseg(*TWO_METHOD_COMMAND)
    assert get_completion_times().items() > initial_completion_times.items()
    generate.save_image(tmp_path / "data/images/new.png", generate.make_scene()[0])
    assert "was started with cases 5" in run_wsseg(*TWO_METHOD_COMMAND, "--method", "full", fails=True)


def test_crossval_runs_single_jobs_and_reports_from_relocated_directory(tmp_path, run_wsseg):
    generate.write_directory_dataset(tmp_path / "data")
    assert run_wsseg(*TWO_METHOD_COMMAND, "--list").splitlines()[1] == "2 pce-fold2-trial1 pending"
    assert "Choose from 1 to 4" in run_wsseg(*TWO_METHOD_COMMAND, "--cell", 0, fails=True)
    run_wsseg(*TWO_METHOD_COMMAND, "--cell", 2)
    with FileLock(tmp_path / "out/.pce-fold1-trial1.lock"):
        assert "Another process" in run_wsseg(*TWO_METHOD_COMMAND, "--cell", 1)
    run_wsseg(*TWO_METHOD_COMMAND, "--cell", 3)
    assert set(get_completion_times()) == {"pce-fold2-trial1", "gated_crf-fold1-trial1"}
    shutil.move("out", "moved")
    assert "2 of 4 jobs" in run_wsseg("crossval", "data", "--out", "moved", "--report")
    assert pd.read_csv("moved/tests.csv").groups.tolist() == [0]


@pytest.mark.parametrize(
    ("bundle", "options", "expected_job_names", "expected_split_description"),
    [
        ("acdc", (), FIVE_FOLD_JOB_NAMES, "published folds 1, 2, 3, 4, 5 of 5"),
        ("cholecseg8k", (), FIVE_FOLD_JOB_NAMES, "of 5, by video"),
        ("autolaparo", ("--trials", 5), FIVE_TRIAL_JOB_NAMES, "the official test sets"),
    ],
)
def test_crossval_follows_published_protocol_of_bundle(
    tmp_path, run_wsseg, bundle, options, expected_job_names, expected_split_description
):
    generate.LAYOUT_WRITERS[bundle](tmp_path / "data")
    run_wsseg(*TINY_COMMAND, "--bundle", bundle, "--set", "size=32,32", "--set", "inferer#passes=2", *options)
    assert sorted(get_completion_times()) == expected_job_names
    assert expected_split_description in read_report()


def test_crossval_routes_settings_by_method_and_scores_scribbles_without_masks(tmp_path, run_wsseg):
    generate.write_directory_dataset(tmp_path / "data", include_masks=False)
    defseg_options = ("--method", "defseg", "--encoder", "test_resnet", "--pretrained", "False")
    assert "stroke_dice" in run_wsseg(*TINY_COMMAND, "--method", "pce", *defseg_options, "--fold", 2)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--method", "pcee"), "Did you mean 'pce'"),
        (("--folds", 9), "9 folds need 9"),
        (("--fold", 6), "no fold 6 of 5"),
        (("--folds", 0), "no labeled test set"),
        (("--trials", 0), "numbered from 1"),
        (("--set", "widht=3"), "Did you mean 'width'"),
        (("--set", "seed=3"), "Use --seed"),
        (("--method", "auto", "--method", "pce", "--set", "method#other=1"), "not a setting"),
        (("--sweep", "learning_rat=1,2"), "Did you mean 'learning_rate'"),
        (("--sweep", "learning_rate=0.1,fast"), "cannot be 'fast'"),
        (("--sweep", "learning_rate=0.1,0.1"), "Two methods have the name"),
        (("--sweep", "width=4,8"), "both a single value and a --sweep"),
        (("--sweep", "folds=2,3"), "cannot vary folds"),
        (("--predictions", "auto=data/masks"), "already has a row auto"),
        (("--report",), "nothing to report"),
    ],
)
def test_crossval_rejects_invalid_options_before_training(tmp_path, run_wsseg, options, expected_message):
    generate.write_directory_dataset(tmp_path / "data")
    assert expected_message in run_wsseg(*TINY_COMMAND, *options, fails=True)
    assert not (tmp_path / "out").exists()
