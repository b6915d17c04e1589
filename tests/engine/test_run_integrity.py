"""A run is never resumed, scored or reported on other data than its own, and never damages other files."""

import json
import os
import shutil
import signal

import pandas as pd
import pytest
import torch
from monai.bundle import load as load_bundle
from monai.bundle import run as run_bundle

import wsseg
from tests import generate
from tests.weights import read_weights
from wsseg.engine import Trainer
from wsseg.errors import find_input_error
from wsseg.run_directory import RunDirectory

SETTINGS = {"steps": 4, "width": 4, "batch_size": 2}
OPTIONS = ("--steps", 4, "--set", "width=4", "--set", "batch_size=2")
CROSSVAL = ("crossval", "data", "--out", "out", "--method", "pce", "--folds", 2, *OPTIONS)


class CancelAtHalf(wsseg.ProgressCallback):
    fraction = 0.0

    def report_progress(self, task, fraction, detail=""):
        self.fraction = fraction

    def is_cancelled(self):
        return self.fraction >= 0.5


@pytest.fixture(autouse=True)
def data(tmp_path):
    return generate.write_directory_dataset(tmp_path / "data")


def evaluate_run(name="run", **overrides):
    config_paths = [f"{name}/configs/train.json", f"{name}/configs/evaluate.json"]
    try:
        run_bundle(config_file=config_paths, bundle_root=name, **overrides)
    except RuntimeError as error:
        raise find_input_error(error) or error from None


def swap_class_names(data):
    (data / "dataset.yaml").write_text("classes: {background: 0, bar: 1, square: 2}\nunlabelled: 255\n")


def move_scribbles(data):
    generate.save_image(data / "scribbles/c3.png", generate.make_scene(3)[2][::-1])


def move_mask(data):
    generate.save_image(data / "masks/c0.png", generate.make_scene(0)[1][::-1])


def replace_image(data):
    generate.save_image(data / "images/c2.png", generate.make_scene(99)[0])


@pytest.mark.parametrize(
    ("change_data", "message"),
    [
        (swap_class_names, "the classes are"),
        (move_scribbles, "the scribbles of 'c3' changed"),
        (move_mask, "the mask of 'c0' changed"),
        (replace_image, "the image of 'c2' changed"),
    ],
)
def test_changed_data_is_refused_by_name(data, run_wsseg, change_data, message):
    with pytest.raises(wsseg.CancelledError):
        wsseg.train(data, "interrupted", progress=CancelAtHalf(), **SETTINGS)
    run_wsseg(*CROSSVAL, "--fold", 1)
    change_data(data)
    with pytest.raises(wsseg.InputError, match=message):
        wsseg.train(data, "interrupted", resume=True, **SETTINGS)
    with pytest.raises(wsseg.InputError, match=message):
        evaluate_run("out/pce-fold1-trial1")
    assert message in run_wsseg(*CROSSVAL, fails=True)
    assert message in run_wsseg(*CROSSVAL, "--report", fails=True)


def test_moved_data_is_scored_on_stored_cases_and_never_on_training_cases(data, tmp_path):
    wsseg.train(data, "run", **SETTINGS)
    moved_data = shutil.move(data, tmp_path / "moved")
    for name in ("a0", "a1", "a2"):  # these would take the place of c0 in a new fold 1
        image, mask, scribbles = generate.make_scene(50 + int(name[1]))
        for kind, array in {"images": image, "masks": mask, "scribbles": scribbles}.items():
            generate.save_image(moved_data / f"{kind}/{name}.png", array)
    evaluate_run(dataset_dir="moved")
    pd.testing.assert_frame_equal(pd.read_csv("evaluation/scores.csv"), pd.read_csv("run/scores.csv"))
    with pytest.raises(wsseg.InputError, match="was trained on c1"):
        evaluate_run(dataset_dir="moved", fold=3)


def test_renamed_training_images_are_refused_in_another_data_set(data, tmp_path):
    wsseg.train(data, "run", fold=5, **SETTINGS)
    for path in shutil.copytree(data, tmp_path / "other").glob("*/*.png"):
        path.rename(path.with_stem(f"renamed{path.stem}"))
    with pytest.raises(wsseg.InputError, match="was trained on renamedc0"):
        evaluate_run(dataset_dir="other", fold=1)


def test_monai_loads_the_network_without_the_training_data(data, tmp_path):
    wsseg.train(data, "run", **SETTINGS)
    shutil.rmtree(data)
    network = load_bundle("run", bundle_dir=tmp_path, device="cpu")
    torch.testing.assert_close(dict(network.state_dict()), dict(torch.load("run/models/model.pt")))


def test_cases_behind_loaded_weights_are_never_held_out(data, run_wsseg):
    def train_from(weights_path, out, fold):
        loader = {"_target_": "CheckpointLoader", "load_path": weights_path, "load_dict": {"model": "@network_def"}}
        wsseg.train(data, out, method="pce", fold=fold, **SETTINGS, **{"train#handlers#4": loader})

    wsseg.train(data, "fold2", method="pce", fold=2, **SETTINGS)
    shutil.copy("fold2/models/model.pt", "copy.pt")
    with pytest.raises(wsseg.InputError, match="was trained on c2"):
        train_from("copy.pt", "fold3", fold=3)
    train_from("copy.pt", "fold2-again", fold=2)

    for path in data.glob("*/c0.png"):  # the next run never sees c0, except through the weights that it loads
        path.rename(path.parent.name + ".png")
    train_from("copy.pt", "without-c0", fold=0)
    for kind in ("images", "masks", "scribbles"):
        shutil.move(f"{kind}.png", data / f"{kind}/c0.png")
    with pytest.raises(wsseg.InputError, match="was trained on c0"):
        train_from("without-c0/models/model.pt", "fold1", fold=1)


def test_plan_shows_overrides(tmp_path, run_wsseg):
    overrides = ("--set", "size=48,32", "--set", "augmentation#flips=[0]", "--set", "preprocessing#percentiles=1,99")
    output = run_wsseg("train", "data", "--out", "run", *OPTIONS, *overrides)
    expected = {"size": [48, 32], "flips": [0], "percentiles": [1, 99], "batch_size": 2}
    assert json.loads((tmp_path / "run/plan.json").read_text()).items() >= expected.items()
    assert all(f"{name}: {value}" in output for name, value in expected.items())


@pytest.mark.parametrize("name", ["history.csv", "scores.csv", "data.json", "plan.json", "mlflow_run_id.txt"])
def test_users_file_in_output_directory_is_untouched(tmp_path, run_wsseg, name):
    path = tmp_path / "run" / name
    path.parent.mkdir()
    path.write_text("mine")
    assert name in run_wsseg("train", "data", "--out", "run", *OPTIONS, fails=True)
    assert path.read_text() == "mine"


def test_resume_is_refused_while_another_process_trains(data, tmp_path, run_wsseg):
    with pytest.raises(wsseg.CancelledError):
        wsseg.train(data, "run", progress=CancelAtHalf(), **SETTINGS)
    run = RunDirectory(tmp_path / "run")
    checkpoint = run.checkpoint_path.read_bytes()
    lock = run.acquire_lock()
    assert "Another process" in run_wsseg("train", "data", "--out", "run", "--resume", *OPTIONS, fails=True)
    assert run.checkpoint_path.read_bytes() == checkpoint
    lock.release()
    run_wsseg("train", "data", "--out", "run", "--resume", *OPTIONS)


def test_crossval_scores_a_job_again_and_deletes_nothing(tmp_path, run_wsseg):
    run_wsseg(*CROSSVAL)
    run = RunDirectory(tmp_path / "out/pce-fold1-trial1")
    run.metrics_path.rename("moved.csv")
    (run.path / "notes.txt").write_text("mine")
    modification_time = run.weights_path.stat().st_mtime_ns
    assert "2 of 2 jobs" in run_wsseg(*CROSSVAL)
    assert (run.path / "notes.txt").read_text() == "mine"
    assert run.weights_path.stat().st_mtime_ns == modification_time
    pd.testing.assert_frame_equal(pd.read_csv(run.metrics_path), pd.read_csv("moved.csv"))


def test_crossval_scores_a_format_1_job_again_before_reporting(tmp_path, run_wsseg):
    run_wsseg(*CROSSVAL)
    run = RunDirectory(tmp_path / "out/pce-fold1-trial1")
    expected_metrics = pd.read_csv(run.metrics_path)
    run.data_record_path.unlink()
    expected_metrics.drop(columns=["hd95_pooled", "hausdorff"]).assign(hd95=-1.0).to_csv(run.metrics_path, index=False)
    run_wsseg(*CROSSVAL, "--report")
    pd.testing.assert_frame_equal(pd.read_csv(run.metrics_path), expected_metrics)
    assert (pd.read_csv(run.format1_metrics_path).hd95 == -1).all()
    assert "again" not in run_wsseg(*CROSSVAL, "--report")


def test_sigterm_after_the_last_step_stops_crossval_and_resumes_at_scoring(tmp_path, run_wsseg, monkeypatch):
    advance_stage = Trainer._advance_budget

    def advance_and_terminate(trainer):
        advance_stage(trainer)
        if trainer.state.iteration == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_advance_budget", advance_and_terminate)
        assert "interrupted" in run_wsseg(*CROSSVAL, fails=True)
    assert not (tmp_path / "out/pce-fold2-trial1").exists()
    monkeypatch.setattr(Trainer, "_advance_budget", lambda _: pytest.fail("a step was repeated"))
    run_wsseg(*CROSSVAL, "--cell", 1)
    assert RunDirectory(tmp_path / "out/pce-fold1-trial1").is_scored()


def test_crossval_adds_no_job_to_one_with_another_split(tmp_path, run_wsseg):
    run_wsseg(*CROSSVAL, "--fold", 1)
    split_path = RunDirectory(tmp_path / "out/pce-fold1-trial1").split_path
    split = json.loads(split_path.read_text())
    split_path.write_text(json.dumps(split | {"train": split["train"][1:]}))
    assert "'c3' on the other side" in run_wsseg(*CROSSVAL, fails=True)
    assert "1 of 2 jobs" in run_wsseg(*CROSSVAL, "--report")


@pytest.mark.parametrize("name", ["crossval.json", "report.html", "results.tex"])
def test_crossval_leaves_users_file_in_output_directory_untouched(tmp_path, run_wsseg, name):
    path = tmp_path / "out" / name
    path.parent.mkdir()
    path.write_text("{}")
    assert name in run_wsseg(*CROSSVAL, fails=True)
    assert path.read_text() == "{}"


def test_resumed_checkpoint_takes_priority_over_loaded_weights(data):
    wsseg.train(data, "initial", method="pce", **SETTINGS)
    loader = {
        "_target_": "CheckpointLoader",
        "load_path": "initial/models/model.pt",
        "load_dict": {"model": "@network_def"},
    }
    # The loader is attached after the checkpoint handler, and the progress handler stays.
    checkpoint_handler = {
        "_target_": "wsseg.engine.CheckpointHandler",
        "run": "@run_directory",
        "seconds": "@checkpoint_seconds",
    }
    settings = {"method": "pce", "train#handlers#2": checkpoint_handler, "train#handlers#3": loader, **SETTINGS}
    wsseg.train(data, "uninterrupted", **settings)
    with pytest.raises(wsseg.CancelledError):
        wsseg.train(data, "run", progress=CancelAtHalf(), **settings)
    wsseg.train(data, "run", resume=True, **settings)
    torch.testing.assert_close(read_weights("run"), read_weights("uninterrupted"), atol=0, rtol=0)


def test_run_without_held_out_cases_is_scored_on_a_test_set_added_later(data):
    wsseg.train(data, "run", fold=0, **SETTINGS)
    for kind, array in zip(("images", "masks"), generate.make_scene(99), strict=False):
        generate.save_image(data / f"{kind}/new.png", array)
    (data / "dataset.yaml").write_text(generate.DATASET_YAML + "test: [new]\n")
    evaluate_run()
    assert set(pd.read_csv("evaluation/scores.csv").case) == {"new"}
