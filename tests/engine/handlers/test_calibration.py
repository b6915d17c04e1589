"""What a trained run reports about its own reliability."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import wsseg
from tests import generate
from wsseg.workspace import Workspace

NOISE_IMAGE = np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8)


def test_predict_flags_unlike_inputs_and_ranks_them_first(tmp_path, trained_run, caplog, run_wsseg):
    images = {"a": generate.make_scene(20)[0], "blank": np.zeros_like(NOISE_IMAGE), "noise": NOISE_IMAGE}
    for name, image in images.items():
        generate.save_image(tmp_path / f"data/images/{name}.png", image)
    run_wsseg("predict", trained_run, "data/images", "--out", "out", "--uncertainty")
    flagged_names = [message.split()[0] for message in caplog.messages if "unlike the training data" in message]
    assert flagged_names == ["blank", "noise"]

    table = pd.read_csv("out/uncertainty.csv", index_col="case")
    assert table.anomaly.notna().to_dict() == {"blank": True, "noise": True, "a": False}
    assert table.index[-1] == "a"
    workspace = Workspace(tmp_path / "data", trained_run)
    model = workspace.get_latest_model()
    assert model.predict(NOISE_IMAGE).anomaly == table.anomaly["noise"]
    assert min(images, key=lambda name: workspace.compute_case_uncertainty(workspace.get_case(name), model)) == "a"


def test_temperature_applies_only_without_refinement_and_changes_no_mask(trained_run):
    run_path = shutil.copytree(trained_run, "run")
    calibration_path = wsseg.load(run_path).run.calibration_path
    calibration = json.loads(calibration_path.read_text())
    assert calibration["allows_refinement"]

    def predict_with_calibration(**fields):
        calibration_path.write_text(json.dumps(calibration | fields))
        return wsseg.load(run_path).predict(NOISE_IMAGE)

    with pytest.raises(wsseg.InputError, match="cannot be read as a calibration"):
        predict_with_calibration(temperature=0)
    refined_result = predict_with_calibration()
    np.testing.assert_equal(refined_result.uncertainty, predict_with_calibration(temperature=9).uncertainty)
    unrefined_result = predict_with_calibration(allows_refinement=False)
    assert (unrefined_result.mask != refined_result.mask).any()
    calibration_path.unlink()
    uncalibrated_result = wsseg.load(run_path).predict(NOISE_IMAGE)
    assert uncalibrated_result.anomaly is None
    np.testing.assert_equal(uncalibrated_result.mask, unrefined_result.mask)
    assert unrefined_result.uncertainty.mean() > uncalibrated_result.uncertainty.mean()


def make_lesion_volume(seed, lesions):
    """Return a volume (6, 48, 48), and the mask of the square `lesions`: (top, left, length), through four slices."""
    mask = np.zeros((6, 48, 48), bool)
    for top, left, length in lesions:
        mask[1:5, top : top + length, left : left + length] = True
    return np.random.default_rng(seed).normal(np.where(mask, 200, 60), 10).astype(np.float32), mask


def test_run_without_masks_finds_second_lesion_and_estimates_dice_cautiously(tmp_path, run_wsseg):
    masks = []
    for index in range(8):
        top, left = np.random.default_rng(index).integers(6, 28, 2)
        image, mask = make_lesion_volume(index, [(top, left, 14)])
        scribbles = np.full(mask.shape, generate.UNLABELED, np.uint8)
        scribbles[:, top - 3 : top + 17, [left - 3, left + 16]] = 0
        scribbles[:, [top - 3, top + 16], left - 3 : left + 17] = 0
        scribbles[:, top + 7, left + 2 : left + 12] = mask[:, top + 7, left + 2 : left + 12]
        scribbles[:, top + 2 : top + 12, left + 7] = mask[:, top + 2 : top + 12, left + 7]
        generate.save_nifti(tmp_path / f"data/images/{index}.nii.gz", image.T)
        generate.save_nifti(tmp_path / f"data/scribbles/{index}.nii.gz", scribbles.T)
        masks.append(mask.T)
    options = ("--steps", 100, "--set", "width=8", "--set", "learning_rate=0.01", "--set", "batch_size=4")
    output = run_wsseg("train", "data", "--out", "run", *options)
    model = wsseg.load("run")

    metrics = pd.read_csv("run/scores.csv", index_col="case")
    assert f"Estimated Dice of the cases without a mask: {metrics.estimated_dice.mean():.2f}" in output
    for index, row in metrics.iterrows():
        predicted_mask = model.predict(f"data/images/{index}.nii.gz").mask > 0
        dice = 2 * (predicted_mask & masks[index]).sum() / (predicted_mask.sum() + masks[index].sum())
        assert 0.5 < row.estimated_dice < dice + 0.02

    image, _ = make_lesion_volume(9, [(6, 6, 14), (32, 32, 8)])
    mask = model.predict(image).mask
    assert mask[2, 13, 13] == mask[2, 36, 36] == 1
