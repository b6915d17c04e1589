"""A label lands on the same anatomy as its image, in any orientation and format. nibabel is the oracle."""

import itertools

import nibabel
import numpy as np
import pytest
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.eulerangles import euler2mat
from nibabel.processing import resample_from_to

from tests.volume_files import read_aligned_labels, save_volume

ORIENTATIONS = [
    np.column_stack([axes, flips])
    for axes in itertools.permutations(range(3))
    for flips in itertools.product((1, -1), repeat=3)
]
SUFFIX_PAIRS = list(itertools.product((".nii", ".nrrd", ".mha"), repeat=2))
SHAPES = [(9, 9, 9), (11, 8, 6)]  # in a cube, the shape reveals no mistake in the axis order
SPACING = np.array([0.7422, 1.3158, 4.04])
GANTRY_TILT = np.array([[1, 0, 0], [0, np.cos(0.3), 0], [0, np.sin(0.3), 1]])
DIRECTIONS = [np.eye(3), euler2mat(0.4, -0.3, 0.2), GANTRY_TILT]


def keep_grid(file, rng):
    return file


def round_spacing(file, rng):
    spacing = voxel_sizes(file.affine)
    return nibabel.Nifti1Image(file.dataobj, file.affine @ np.diag([*(spacing.round(1) / spacing), 1]))


def shift_origin_within_voxel(file, rng):
    return nibabel.Nifti1Image(file.dataobj, file.affine @ from_matvec(np.eye(3), rng.uniform(-0.45, 0.45, 3)))


def drop_shear(file, rng):
    return nibabel.Nifti1Image(file.dataobj, file.get_qform())


def shift_origin(file, rng):
    shift = rng.choice([-1, 1], 3) * rng.uniform(0.6, 1.4, 3)
    return nibabel.Nifti1Image(file.dataobj, file.affine @ from_matvec(np.eye(3), shift))


def crop_file(file, rng):
    return file.slicer[tuple(slice(rng.integers(1, 3), -rng.integers(1, 3)) for _ in range(3))]


def change_resolution(file, rng):
    zooms = rng.choice([0.37, 0.61, 1.93], 3)
    affine = file.affine @ from_matvec(np.diag(zooms), (zooms - 1) / 2 + 0.013)
    return resample_from_to(file, (np.ceil(file.shape / zooms).astype(int), affine), order=0, mode="nearest")


def rotate_file(file, rng):
    rotation = from_matvec(euler2mat(*rng.uniform(-0.05, 0.05, 3)), (-2.13, -2.27, -2.31))
    return resample_from_to(file, (np.add(file.shape, 5), file.affine @ rotation), order=0, mode="nearest")


INEXACT_COPIES = [keep_grid, round_spacing, shift_origin_within_voxel, drop_shear]
OTHER_GRIDS = [shift_origin, crop_file, change_resolution, rotate_file]


@pytest.mark.parametrize("change_grid", INEXACT_COPIES + OTHER_GRIDS)
def test_labels_land_on_same_anatomy_in_every_orientation(tmp_path, change_grid):
    rng = np.random.default_rng(0)
    for index, orientation in enumerate(ORIENTATIONS):
        affine = from_matvec(rng.choice(DIRECTIONS) * SPACING, (-31.7, 12.9, 140.3))
        # Every voxel has a random value, so any displacement shows.
        original_file = nibabel.Nifti1Image(rng.integers(1, 200, SHAPES[rng.integers(2)], np.uint8), affine)
        image_file = original_file.as_reoriented(ORIENTATIONS[rng.integers(len(ORIENTATIONS))])
        label_file = change_grid(original_file.as_reoriented(orientation), rng)
        expected_file = image_file
        if change_grid in OTHER_GRIDS:
            expected_file = resample_from_to(label_file, image_file, order=0, mode="grid-constant")

        image_suffix, label_suffix = SUFFIX_PAIRS[index % len(SUFFIX_PAIRS)]
        image_path = save_volume(tmp_path / f"image{image_suffix}", np.asarray(image_file.dataobj), image_file.affine)
        label_path = save_volume(tmp_path / f"label{label_suffix}", np.asarray(label_file.dataobj), label_file.affine)
        mismatch_count = np.count_nonzero(read_aligned_labels(label_path, image_path) != expected_file.dataobj)
        # In a rotated grid, two voxels may be equally near within the precision of a header.
        assert mismatch_count <= (2 if change_grid is rotate_file else 0), orientation
