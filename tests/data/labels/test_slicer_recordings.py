"""Labels as 3D Slicer returns them, recorded with slicer-core 5.13.31053.

Each image had one bright voxel at `VOXEL_INDEX`. It was loaded with `AddArchetypeVolume`, that voxel was put into a
segment, and the segment was exported and saved as NIfTI with the calls that the MONAI Label extension makes.
"""

from typing import NamedTuple

import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat

from tests.volume_files import build_affine, read_aligned_labels, save_nifti_forms, save_volume
from wsseg.io import read_scan
from wsseg.io.formats import itk

SHAPE = (12, 10, 8)
VOXEL_INDEX = (2, 3, 1)
ORIGIN = (10, -20, 30)
LAS = build_affine((-1.5, 2, 4), ORIGIN)
SHIFTED_LAS = build_affine((-1.5, 2, 4), (3.2, -7.5, 11))
OBLIQUE = from_matvec(euler2mat(0.3, 0.2, 0.1) * (1.5, 2, 4), ORIGIN)
LEFT_HANDED_OBLIQUE = OBLIQUE @ np.diag([-1, 1, 1, 1])
SHEARED = from_matvec(np.array([[-1.5, 0, 0], [0, 1.9, 0], [0, 0.6, 4]]), ORIGIN)
REVERSED_LAS_ROWS = [[-1.5, 0, 0, 10], [0, 2, 0, -20], [0, 0, -4, 58]]


class Recording(NamedTuple):
    """The image's sform, its code, the qform, its code and the unit; the label's affine, and its voxel's slice."""

    image_forms: tuple
    label_affine_rows: list
    label_slice_index: int = 6


RECORDINGS = {
    "left-handed": Recording((LAS, 1, LAS, 1), REVERSED_LAS_ROWS),
    "scanner sform, shifted qform": Recording((LAS, 1, SHIFTED_LAS, 1), REVERSED_LAS_ROWS),
    "aligned sform, shifted qform": Recording(
        (LAS, 2, SHIFTED_LAS, 1), [[-1.5, 0, 0, 3.2], [0, 2, 0, -7.5], [0, 0, -4, 39]]
    ),
    "oblique sform, axis-aligned qform": Recording((LEFT_HANDED_OBLIQUE, 2, LAS, 1), REVERSED_LAS_ROWS),
    "sform against pixdim": Recording((LAS @ np.diag([2, 2, 2, 1]), 2, LAS, 0), REVERSED_LAS_ROWS),
    "no form": Recording((LAS, 0, LAS, 0), [[-1.5, 0, 0, 0], [0, -2, 0, 0], [0, 0, 4, 0]], 1),
    "microns": Recording(
        (LAS, 1, LAS, 1, "micron"), [[-0.0015, 0, 0, 0.01], [0, 0.002, 0, -0.02], [0, 0, -0.004, 0.058]]
    ),
    "oblique": Recording(
        (OBLIQUE, 1, OBLIQUE, 1),
        [[1.40444, -0.579259, 0.794677, 10], [0.469488, 1.889405, -0.391374, -20], [-0.239018, 0.307584, 3.900681, 30]],
        1,
    ),
    "left-handed oblique": Recording(
        (LEFT_HANDED_OBLIQUE, 1, LEFT_HANDED_OBLIQUE, 1),
        [
            [-1.40444, -0.579259, -0.794677, 15.562741],
            [-0.469488, 1.889405, 0.391374, -22.739614],
            [0.239018, 0.307584, -3.900681, 57.304768],
        ],
    ),
    "sheared": Recording(
        (SHEARED, 1, SHEARED, 1),
        [[-1.5, 0, 0, 10], [0, 1.969229, 0.609376, -24.265629], [0, 0.303543, -3.95331, 57.673172]],
    ),
}
# Slicer keeps a NRRD file's shear, and drops it when it saves the label as NIfTI.
SHEARED_NRRD_LABEL_ROWS = [[-1.5, 0, 0, 10], [0, 1.969229, 0.609376, -20], [0, 0.303543, -3.95331, 58]]


def make_single_voxel(slice_index=VOXEL_INDEX[2]):
    array = np.zeros(SHAPE, np.uint8)
    array[*VOXEL_INDEX[:2], slice_index] = 1
    return array


def save_recorded_label(path, affine_rows, slice_index):
    affine = np.vstack([affine_rows, [0, 0, 0, 1]])
    return save_nifti_forms(path, make_single_voxel(slice_index), affine, 1, affine, 1)


@pytest.mark.parametrize("name", RECORDINGS)
def test_recorded_label_lands_on_painted_voxel(tmp_path, name):
    image_forms, affine_rows, slice_index = RECORDINGS[name]
    image_path = save_nifti_forms(tmp_path / "image.nii", make_single_voxel(), *image_forms)
    label_path = save_recorded_label(tmp_path / "label.nii", affine_rows, slice_index)
    np.testing.assert_equal(read_aligned_labels(label_path, image_path), make_single_voxel())


@pytest.mark.parametrize("image_name", ["image.nrrd", "image.nii"])
def test_recorded_label_of_sheared_nrrd_lands_on_painted_voxel(tmp_path, image_name):
    """Slicer cannot open a NIfTI file with only a sheared sform, so the server sends that as NRRD too."""
    image_path = save_volume(tmp_path / image_name, make_single_voxel(), SHEARED)
    label_path = save_recorded_label(tmp_path / "label.nii", SHEARED_NRRD_LABEL_ROWS, 6)
    np.testing.assert_equal(read_aligned_labels(label_path, image_path), make_single_voxel())


@pytest.mark.parametrize("name", RECORDINGS)
def test_written_labels_are_where_slicer_shows_voxel_and_read_back_unchanged(tmp_path, name):
    image_forms, affine_rows, slice_index = RECORDINGS[name]
    image = read_scan(save_nifti_forms(tmp_path / "image.nii", make_single_voxel(), *image_forms))
    label_path = tmp_path / "label.seg.nrrd"
    itk.write_slicer_labels(label_path, image.reorient_to_slices(make_single_voxel()), image, ["organ"])
    lps_position = sitk.ReadImage(label_path).TransformIndexToPhysicalPoint(VOXEL_INDEX)
    expected_position = np.dot(affine_rows, [*VOXEL_INDEX[:2], slice_index, 1]) * [-1, -1, 1]
    np.testing.assert_allclose(lps_position, expected_position, atol=1e-4)
    np.testing.assert_equal(read_aligned_labels(label_path, image.path), make_single_voxel())
