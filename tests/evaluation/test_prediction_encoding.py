"""`evaluate` with predictions whose pixel values differ from the masks'."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.generate import make_scene, save_image

BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)
CLASS_NAMES = ("background", "square", "bar")


def format_value(value):
    return f'"#{bytes(value).hex()}"' if isinstance(value, tuple) else value


def write_dataset(root, mask_values, predicted_values, case_count=3, suffix=".png"):
    """Write `data` with the class values `mask_values`, and perfect `predictions` with `predicted_values`."""
    for index in range(case_count):
        image, mask, _ = make_scene(index, class_count=len(mask_values))
        save_image(root / f"data/images/c{index}.png", image)
        save_image(root / f"data/masks/c{index}.png", np.array(mask_values, np.uint8)[mask])
        save_image(root / f"predictions/c{index}{suffix}", np.array(predicted_values, np.uint8)[mask])
    classes = ", ".join(f"{name}: {format_value(value)}" for name, value in zip(CLASS_NAMES, mask_values, strict=False))
    unlabeled = "" if {255, WHITE} & set(mask_values) else "unlabelled: 255"
    (root / "data/dataset.yaml").write_text(f"classes: {{{classes}}}\n{unlabeled}\n")


def evaluate_dice(run_wsseg, masks="data"):
    run_wsseg("evaluate", "predictions", masks, "--out", "out")
    return pd.read_csv("out/evaluation.csv").dice.tolist()


@pytest.mark.parametrize("masks", ["data", "data/masks"])
@pytest.mark.parametrize(
    ("mask_values", "predicted_values"),
    [
        ((0, 1), (0, 255)),
        ((0, 255), (0, 1)),
        ((1, 2), (0, 1)),
        ((1, 2), (0, 255)),
        ((255, 0), (255, 0)),
        ((BLACK, RED), (0, 255)),
        ((BLACK, RED), (0, 1)),
        ((GREEN, RED), (0, 255)),
        ((0, 255), (BLACK, GREEN)),
        ((0, 100, 200), (0, 1, 2)),
        ((1, 2, 3), (0, 1, 2)),
        ((0, 2, 1), (0, 2, 1)),
        ((BLACK, GREEN, RED), (0, 1, 2)),
    ],
)
def test_perfect_predictions_score_one(tmp_path, run_wsseg, masks, mask_values, predicted_values):
    write_dataset(tmp_path, mask_values, predicted_values)
    assert set(evaluate_dice(run_wsseg, masks)) == {1}


@pytest.mark.parametrize(
    ("mask_values", "predicted_values"),
    [
        ((0, 1, 2), (0, 255, 255)),
        ((0, 1, 2), (0, 100, 200)),
        ((BLACK, RED, GREEN), (0, 255, 255)),
        ((WHITE, RED), (0, 255)),
    ],
)
def test_predictions_without_one_reading_are_refused(tmp_path, run_wsseg, mask_values, predicted_values):
    write_dataset(tmp_path, mask_values, predicted_values)
    assert "c0.png holds" in run_wsseg("evaluate", "predictions", "data", fails=True)


@pytest.mark.parametrize("mask_values", [(0, 100, 200), (BLACK, GREEN, RED)])
def test_class_indices_in_another_order_are_refused(tmp_path, run_wsseg, mask_values):
    write_dataset(tmp_path, mask_values, (0, 2, 1))
    assert "another order" in run_wsseg("evaluate", "predictions", "data", fails=True)


def test_jpeg_predictions_are_thresholded(tmp_path, run_wsseg):
    write_dataset(tmp_path, (0, 1), (0, 255), suffix=".jpg")
    assert set(evaluate_dice(run_wsseg)) == {1}


def test_class_indices_apply_to_file_whose_values_are_also_class_values(tmp_path, run_wsseg):
    write_dataset(tmp_path, (0, 2, 4), (0, 1, 2))
    mask = make_scene(0)[1]
    save_image(tmp_path / "predictions/c0.png", mask * (mask == 2))
    assert evaluate_dice(run_wsseg)[:2] == [0, 1]


def test_palette_predictions_match_declared_colors_not_indices(tmp_path, run_wsseg):
    write_dataset(tmp_path, (BLACK, RED, GREEN), (0, 2, 1))
    for path in (tmp_path / "predictions").iterdir():
        palette_image = Image.open(path)
        palette_image.putpalette([*BLACK, *GREEN, *RED])
        palette_image.save(path)
    assert set(evaluate_dice(run_wsseg)) == {1}


def test_file_with_other_values_than_sampled_files_is_refused(tmp_path, run_wsseg):
    write_dataset(tmp_path, (0, 1), (0, 1), case_count=10)
    save_image(tmp_path / "predictions/c9.png", make_scene(9, class_count=2)[1] * 255)
    assert "c9.png holds 0, 255" in run_wsseg("evaluate", "predictions", "data", fails=True)


def test_float_probabilities_are_refused(tmp_path, run_wsseg):
    write_dataset(tmp_path, (0, 255), (0, 255), case_count=1, suffix=".tif")
    probabilities = make_scene(0, class_count=2)[0].astype(np.float32) / 255
    save_image(tmp_path / "predictions/c0.tif", probabilities)
    assert "c0.tif" in run_wsseg("evaluate", "predictions", "data", fails=True)


def test_empty_predictions_score_zero(tmp_path, run_wsseg):
    write_dataset(tmp_path, (1, 2), (0, 0))
    assert set(evaluate_dice(run_wsseg)) == {0}


def test_instance_predictions_match_instance_masks(tmp_path, run_wsseg):
    write_dataset(tmp_path, (0, 1, 2), (0, 200, 7))
    (tmp_path / "data/dataset.yaml").write_text("instances: true\n")
    assert evaluate_dice(run_wsseg) == [1, 1, 1]


def test_predictions_with_one_file_for_each_class_score_one(tmp_path, run_wsseg):
    write_dataset(tmp_path, (0, 1, 2), (0, 1, 2), case_count=1)
    (tmp_path / "predictions/c0.png").unlink()
    for class_index in (1, 2):
        save_image(tmp_path / f"predictions/c0/{CLASS_NAMES[class_index]}.png", make_scene()[1] == class_index)
    assert evaluate_dice(run_wsseg) == [1, 1]


def test_predictions_match_masks_whose_class_is_translucent(tmp_path, run_wsseg):
    write_dataset(tmp_path, (BLACK, RED), (0, 255), case_count=1)
    mask = make_scene(class_count=2)[1]
    save_image(tmp_path / "data/masks/c0.png", np.array([(*BLACK, 255), (*RED, 127)], np.uint8)[mask])
    assert evaluate_dice(run_wsseg) == [1]
