"""The grid and the spacing with which `evaluate` measures."""

import nibabel
import numpy as np
import pandas as pd
import pytest

from tests.generate import save_nifti

AFFINE = np.diag([0.5, 0.5, 3, 1])
IDENTITY = np.eye(4)
VOLUME_ML = 10 * 8 * 4 * 0.75 / 1000


def make_mask():
    mask = np.zeros((32, 24, 6), np.uint8)
    mask[4:14, 6:14, 1:5] = 1
    return mask


def write_case(root, mask_name, image_name=None, mask_affine=IDENTITY, predicted_affine=IDENTITY):
    """Write a mask, its image with `AFFINE`, and a prediction that is shifted by 2 voxels along the first axis."""
    save_nifti(root / f"{mask_name}.nii.gz", make_mask(), mask_affine)
    save_nifti(root / "predictions/a.nii.gz", np.roll(make_mask(), 2, axis=0), predicted_affine)
    if image_name:
        save_nifti(root / f"{image_name}.nii.gz", make_mask() * 100, AFFINE)


def evaluate_case(run_wsseg, masks):
    run_wsseg("evaluate", "predictions", masks, "--out", "out")
    return pd.read_csv("out/evaluation.csv").iloc[0]


def assert_measured_with_affine(metrics):
    assert metrics[["hd95", "volume_ml", "true_volume_ml"]].tolist() == pytest.approx([1, VOLUME_ML, VOLUME_ML])
    assert metrics.unit == "mm"


@pytest.mark.parametrize(
    ("masks", "mask_name", "image_name"),
    [
        ("data", "data/masks/a", "data/images/a"),
        ("data/masks", "data/masks/a", "data/images/a"),
        ("data/masks", "data/masks/a_gt", "data/images/a"),
        ("data/masks/test", "data/masks/test/a", "data/images/test/a"),
        ("data", "data/a_gt", "data/a"),
    ],
)
def test_spacing_comes_from_image(tmp_path, run_wsseg, masks, mask_name, image_name):
    write_case(tmp_path, mask_name, image_name)
    assert_measured_with_affine(evaluate_case(run_wsseg, masks))


def test_image_is_found_beside_symbolic_link_to_masks(tmp_path, run_wsseg):
    write_case(tmp_path, "storage/labels/a", "data/images/a")
    (tmp_path / "data/masks").symlink_to(tmp_path / "storage/labels")
    assert_measured_with_affine(evaluate_case(run_wsseg, "data/masks"))


@pytest.mark.parametrize("affine_name", ["mask_affine", "predicted_affine"])
def test_spacing_without_image_comes_from_file_that_declares_one(tmp_path, run_wsseg, affine_name):
    write_case(tmp_path, "masks/a", **{affine_name: AFFINE})
    assert_measured_with_affine(evaluate_case(run_wsseg, "masks"))


def test_false_positives_outside_cropped_mask_count(tmp_path, run_wsseg):
    write_case(tmp_path, "masks/a", predicted_affine=AFFINE)
    nibabel.Nifti1Image(make_mask(), AFFINE).slicer[3:14, 5:15].to_filename(tmp_path / "masks/a.nii.gz")
    assert evaluate_case(run_wsseg, "masks").dice == pytest.approx(0.8)


def test_microscopy_distances_are_legible(tmp_path, run_wsseg):
    for name, mask in {"masks": make_mask(), "predictions": np.roll(make_mask(), 2, axis=0)}.items():
        file = nibabel.Nifti1Image(mask, np.diag([0.13, 0.13, 1, 1]))
        file.header.set_xyzt_units("micron")
        (tmp_path / name).mkdir()
        file.to_filename(tmp_path / name / "a.nii.gz")
    assert " 0.00026 " in run_wsseg("evaluate", "predictions", "masks")
