"""`wsseg check`, `train`, `scribble` and `demo`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file

from tests import generate
from tests.generate import make_scene, recode_labels, save_image
from wsseg.data import read_dataset
from wsseg.data.labels import IGNORE
from wsseg.visualization import CLASS_COLORS

TINY_OPTIONS = ("--steps", 2, "--set", "width=4")


def test_cli_import_avoids_numpy_and_check_avoids_torch(tmp_path):
    program = """
import sys, wsseg.cli
assert "numpy" not in sys.modules
wsseg.cli.main(["check", "data"])
assert "torch" not in sys.modules
"""
    generate.write_directory_dataset(tmp_path / "data")
    assert "No problems found" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_check_counts_and_colors_low_valued_scribbles_on_middle_slices(tmp_path, run_wsseg):
    image, _, scribbles = generate.make_volume(slice_count=9)
    scribbles[..., :3] = IGNORE
    scribbles[..., 5:] = IGNORE
    generate.save_nifti(tmp_path / "images/a.nii.gz", image)
    generate.save_nifti(tmp_path / "scribbles/a.nii.gz", np.minimum(scribbles, 3))
    stdout = run_wsseg("check", ".")
    assert "2 of 9 have scribbles" in stdout
    assert "1.5 by 1.5 mm, 8 mm between" in stdout
    assert f"class2 2 {(scribbles == 2).sum()} 1" in " ".join(stdout.split())
    first_tile_row = np.array(Image.open("wsseg-check.png"))[:256]
    assert all((first_tile_row == color).all(-1).any() for color in CLASS_COLORS[:3])


@pytest.mark.parametrize("command", [("check",), ("train", "--out", "run", *TINY_OPTIONS)])
def test_command_reports_all_input_errors_together(tmp_path, run_wsseg, command):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data")
    image, _, scribbles = make_scene()
    save_image(dataset_directory / "scribbles/orphan.png", scribbles)
    save_image(dataset_directory / "images/c1.jpg", image)
    save_image(dataset_directory / "scribbles/c2.png", scribbles.T)
    save_image(dataset_directory / "scribbles/c3.png", recode_labels(scribbles, (0, 1, 9)))
    truncated_path = dataset_directory / "images/c4.png"
    truncated_path.write_bytes(truncated_path.read_bytes()[:200])
    (dataset_directory / "masks/c0.png").write_text("")
    stderr = run_wsseg(*command, dataset_directory, fails=True)
    for expected_message in (
        "6 problems",
        "orphan.png has no image",
        "both have the case name 'c1'",
        "c2.png is 40×60",
        "c3.png holds 9",
        "c4.png cannot",
        "c0.png cannot",
    ):
        assert expected_message in stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("class_values", "fill_value", "dataset_yaml", "expected_message"),
    [
        ((255, 1, 2), 255, generate.DATASET_YAML, "a scribble of the class 'background'"),
        ((0, 1, 255), 255, generate.DATASET_YAML, "a scribble of the class 'bar'"),
        ((0, 1, 2), 0, "classes: {background: 0, square: 1, bar: 2}", "declare it as `unlabelled`"),
    ],
)
def test_check_and_train_reject_scribbles_without_a_class_or_unlabeled_pixels(
    tmp_path, run_wsseg, class_values, fill_value, dataset_yaml, expected_message
):
    image, _, scribbles = make_scene()
    save_image(tmp_path / "images/a.png", image)
    save_image(tmp_path / "scribbles/a.png", recode_labels(scribbles, class_values, fill_value))
    (tmp_path / "dataset.yaml").write_text(dataset_yaml)
    assert expected_message in run_wsseg("check", ".", fails=True)
    assert expected_message in run_wsseg("train", ".", "--out", "run", *TINY_OPTIONS, fails=True)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("nowhere",), "nowhere does not exist"),
        (("data/images",), "should contain the directories images and scribbles"),
        (("data", "--fold", 6), "no fold 6 of 5"),
        (("data", "--bundle", "acdc"), "contains no ACDC images"),
        (("data", "--method", "bayes"), "Did you mean 'bayesian'"),
        (("data", "--method", "bayesian", "--encoder", "resnet18"), "'encoder' is not a setting"),
        (("data", "--set", "optimizer#rl=1"), "'optimizer#rl' is not a setting"),
        (("data", "--set", "optimiser#lr=1"), "no section 'optimiser'"),
        (("data", "--set", "crop=96"), "crop cannot be 96"),
        (("data", "--set", "method=bayesian"), "method cannot be 'bayesian'"),
        (("data", "--steps", 0), "steps cannot be 0"),
        (("data", "--method", "defseg", "--pretrained", "nowhere"), "nowhere holds none"),
        (("data", "--out", "existing"), "existing already holds a run"),
    ],
)
def test_train_rejects_invalid_arguments_without_writing_files(tmp_path, run_wsseg, arguments, expected_message):
    generate.write_directory_dataset(tmp_path / "data")
    (tmp_path / "existing/models").mkdir(parents=True)
    assert expected_message in run_wsseg("train", "--out", "run", *arguments, fails=True)
    assert not any(tmp_path.glob("run/*"))


def test_paths_and_class_names_are_not_evaluated_as_config_syntax(tmp_path, run_wsseg):
    dataset_directory = generate.write_directory_dataset(tmp_path / "$données 数据")
    expression_name = "$open('executed','w')"
    formula_name = "=a#b::<c>/../é"
    classes = {"background": 0, expression_name: 1, formula_name: 2}
    (dataset_directory / "dataset.yaml").write_text(json.dumps({"classes": classes}))
    for path in dataset_directory.glob("*/c0.png"):
        path.rename(path.with_name("%c0.png"))
    assert "crop: [" in run_wsseg("train", dataset_directory.name, "--out", "@run", *TINY_OPTIONS)
    run_wsseg("predict", "@run", dataset_directory / "images", "--out", "out")
    assert pd.read_csv("@run/scores.csv")["class"].tolist() == [expression_name, "'" + formula_name]
    assert (tmp_path / "out/%c0.png").exists()
    assert not (tmp_path / "executed").exists()


def test_predict_writes_class_colors_after_training_on_color_scribbles(tmp_path, run_wsseg):
    class_colors = [(0, 0, 255), (255, 0, 0), (255, 0, 20)]
    image, _, scribbles = make_scene()
    save_image(tmp_path / "images/a.png", image)
    save_image(tmp_path / "scribbles/a.png", recode_labels(scribbles, class_colors, (0, 0, 0)))
    (tmp_path / "dataset.yaml").write_text("classes: {background: '#00f', a: '#f00', b: '#ff0014'}")
    assert "nothing held out" in run_wsseg("train", ".", "--out", "run", *TINY_OPTIONS)
    run_wsseg("predict", "run", "images", "--out", "out")
    assert {color for _, color in Image.open("out/a.png").getcolors()} <= set(class_colors)


@pytest.mark.parametrize("class_values", [(0, 1, 2), (0, 255, 0), (0, 60, 255), ((0, 0, 0), (255, 0, 0), (255, 0, 20))])
def test_scribble_writes_dataset_that_needs_no_further_configuration(tmp_path, run_wsseg, class_values):
    image, mask, _ = make_scene()
    save_image(tmp_path / "images/a.png", image)
    (tmp_path / "dataset.yaml").write_text("groups: a")
    save_image(tmp_path / "masks/a_gt.png", np.array(class_values, np.uint8)[mask])
    run_wsseg("scribble", "masks", "--out", "scribbles")
    run_wsseg("check", ".")

    (case,) = read_dataset(tmp_path).cases
    scan = case.read_image()
    scribbles = case.scribbles.read_labels(scan)
    is_labeled = scribbles != IGNORE
    assert np.array_equal(scribbles[is_labeled], case.mask.read_labels(scan)[is_labeled])
    assert len(np.unique(scribbles)) == len(set(class_values)) + 1
    assert "--overwrite" in run_wsseg("scribble", "masks", "--out", "scribbles", "--seed", 1, fails=True)


def test_scribble_selects_masks_in_directory_shared_with_images(tmp_path, run_wsseg):
    run_wsseg("scribble", generate.write_acdc(tmp_path / "data", patients=[1]) / "training", "--out", "out")
    assert [path.name for path in tmp_path.glob("out/*/*")] == ["patient001_frame01_gt.nii.gz"]


def test_check_rejects_class_labeled_only_in_held_out_fold(tmp_path, run_wsseg):
    for path in generate.write_directory_dataset(tmp_path / "data").glob("scribbles/c[1-4].png"):
        save_image(path, recode_labels(np.array(Image.open(path)), (0, 1, 255)))
    assert "'bar'. Label it in more cases, hold out another --fold" in run_wsseg("check", "data", fails=True)


def test_predict_succeeds_after_pretrained_weights_are_deleted(tmp_path, run_wsseg):
    (tmp_path / "weights").mkdir()
    save_file(timm.create_model("test_resnet").state_dict(), "weights/model.safetensors")
    dataset_directory = generate.write_polyp(tmp_path / "data")
    options = ("--method", "defseg", "--encoder", "test_resnet", "--pretrained", "weights", "--steps", 2)
    stdout = run_wsseg("train", dataset_directory, "--out", "run", "--bundle", "polyp", "--set", "size=32,48", *options)
    assert all(name in stdout for name in ("CVC-300", "Kvasir", "pranet_dice", "defseg_dice"))
    shutil.rmtree("weights")
    run_wsseg("predict", "run", dataset_directory / "TestDataset", "--out", "out")
    assert len(list(tmp_path.glob("out/*/images/*.png"))) == len(list(tmp_path.glob("out/**/*.png"))) == 4


def test_demo_writes_predictions_and_preview(tmp_path, run_wsseg):
    stdout = run_wsseg("demo", "--minutes", 0.2)
    assert "synthetic" in stdout
    assert "dice" in stdout
    assert len(list(tmp_path.glob("wsseg-demo/predictions/*.png"))) == 120
    assert Image.open("wsseg-demo/run/preview.png").width == 5 * 256
