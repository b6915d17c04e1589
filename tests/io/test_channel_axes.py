"""NIfTI, NRRD and MetaImage volumes with a channel axis, and the memory that reading a volume takes."""

import gc
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from tests.generate import save_nifti
from wsseg.errors import InputError
from wsseg.io import read_scan, write_scan

SPACING = (2, 3, 4)
ORIGIN = (5, 6, 7)
AFFINE = nibabel.affines.from_matvec(np.diag([-2, -3, 4]), [-5, -6, 7])
FORMS = ["4d.nii.gz", "5d.nii.gz", "4d.nrrd", "4d.mha", "vector.nrrd", "vector.mha", "first.nrrd", "last.nrrd"]


def make_pixels(channel_count):
    return np.random.default_rng(0).integers(-99, 99, (12, 10, 8, channel_count), np.int16)


def save_nrrd(path, array, *lines):
    header = ["NRRD0005", "type: short", "dimension: 4", f"sizes: {' '.join(map(str, array.shape))}", *lines]
    path.write_bytes("\n".join([*header, "endian: little", "encoding: raw", "\n"]).encode() + array.tobytes("F"))
    return path


def save_volume(form, pixels, channel_kind="list"):
    """Save `pixels` (X, Y, Z, C) with `AFFINE` in one of `FORMS`, and return the path."""
    path = Path(form)
    if ".nii" in form:
        return save_nifti(path, pixels if form.startswith("4d") else pixels[:, :, :, None], AFFINE)
    if path.stem in ("first", "last"):
        axis = 0 if path.stem == "first" else 3
        directions = ["(2,0,0)", "(0,3,0)", "(0,0,4)"]
        directions.insert(axis, "none")
        kinds = [channel_kind if direction == "none" else "domain" for direction in directions]
        lines = [f"space directions: {' '.join(directions)}", f"kinds: {' '.join(kinds)}", "space origin: (5,6,7)"]
        return save_nrrd(path, np.moveaxis(pixels, 3, axis), "space: left-posterior-superior", *lines)
    is_vector = path.stem == "vector"
    image = sitk.GetImageFromArray(pixels.swapaxes(0, 2) if is_vector else pixels.T, isVector=is_vector)
    image.SetSpacing((*SPACING, 1)[: image.GetDimension()])
    image.SetOrigin((*ORIGIN, 0)[: image.GetDimension()])
    sitk.WriteImage(image, path)
    return path


@pytest.mark.parametrize("channel_count", [2, 4, 64])
@pytest.mark.parametrize("form", FORMS)
def test_channel_axis_is_read_and_mask_is_3d_with_its_geometry(form, channel_count):
    pixels = make_pixels(channel_count)
    scan = read_scan(save_volume(form, pixels))
    gc.collect()  # the pixels must outlive the reader's objects
    assert np.array_equal(scan.get_channels(), pixels)
    mask = (pixels[..., :1] > 0).astype(np.uint8)
    written_mask = sitk.ReadImage(write_scan(Path("mask"), scan.reorient_to_slices(mask), scan))
    assert (written_mask.GetSpacing(), written_mask.GetOrigin()) == (SPACING, ORIGIN)
    assert np.array_equal(sitk.GetArrayFromImage(written_mask).T, mask[..., 0])


@pytest.mark.parametrize("form", FORMS)
def test_too_many_channels_are_refused_from_the_header(form):
    path = save_volume(form, make_pixels(65))
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match="65 channels, which exceeds the limit of 64"):
        read_scan(path)


@pytest.mark.parametrize("axis", [0, 3])
def test_channels_of_bare_nrrd_are_its_shorter_outer_axis(axis):
    pixels = make_pixels(5)
    assert np.array_equal(read_scan(save_nrrd(Path("a.nrrd"), np.moveaxis(pixels, 3, axis))).pixels, pixels)


def test_nrrd_without_channel_kind_is_refused_with_the_field_to_add():
    with pytest.raises(InputError, match="`kinds: list domain domain domain`"):
        read_scan(save_volume("first.nrrd", make_pixels(5), channel_kind="???"))


@pytest.mark.parametrize("form", ["4d.nii.gz", "4d.nrrd"])
def test_one_hot_labels_are_refused(form):
    with pytest.raises(InputError, match="Save labels as one 3D volume"):
        read_scan(save_volume(form, make_pixels(3).clip(0, 1)), "label")


def test_scaled_nifti_has_nibabel_values_in_one_float32_array():
    stored_values = np.resize(np.arange(-1000, 3001, dtype=">i2"), (256, 256, 256))
    image = nibabel.Nifti1Image(stored_values, AFFINE, nibabel.Nifti1Header(endianness=">"), dtype=">i2")
    image.header.set_slope_inter(0.37, -1024)
    image.to_filename("ct.nii.gz")
    tracemalloc.start()
    pixels = read_scan(Path("ct.nii.gz")).pixels
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1.5 * 4 * stored_values.size
    assert np.array_equal(pixels[..., 0], nibabel.load("ct.nii.gz").get_fdata().astype(np.float32))
