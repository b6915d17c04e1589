import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import from_matvec
from numpy.lib.recfunctions import unstructured_to_structured

from tests.volume_files import build_affine, save_nifti_forms, save_volume
from wsseg.io import read_scan, write_scan

VOLUME = np.random.default_rng(0).integers(0, 200, (6, 5, 4), np.uint8)
AFFINE = build_affine((-0.5, 0.75, 3), (10, 20, 30))
OTHER_AFFINE = build_affine((0.5, 0.75, 3), (-4, 1, 7))


def write_mask(stem, image):
    return write_scan(stem, image.reorient_to_slices(image.pixels[..., :1]), image)


@pytest.mark.parametrize("color_names", ["RGB", "RGBA"])
def test_color_data_type_is_read_as_channels(tmp_path, color_names):
    colors = np.stack([VOLUME + index for index in range(len(color_names))], -1)
    array = unstructured_to_structured(colors, names=list(color_names))
    image = read_scan(save_volume(tmp_path / "a.nii.gz", array, AFFINE))
    np.testing.assert_equal(image.pixels, colors)
    np.testing.assert_equal(image.get_channels(), colors[..., :3])
    np.testing.assert_equal(nibabel.load(write_mask(tmp_path / "mask", image)).get_fdata(), VOLUME)


def test_vector_components_are_read_as_channels_without_alpha(tmp_path):
    vectors = np.stack([VOLUME, VOLUME + 1], -1).astype(np.int16)
    sitk.WriteImage(sitk.GetImageFromArray(vectors.swapaxes(0, 2), isVector=True), tmp_path / "a.nii")
    np.testing.assert_equal(read_scan(tmp_path / "a.nii").get_channels(), vectors)


@pytest.mark.parametrize("key", ["label", "scribble"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_labels_scaled_by_header_are_read_as_integers(tmp_path, key, dtype):
    labels = VOLUME % 5
    nibabel.Nifti1Image(labels.astype(float), AFFINE, dtype=dtype).to_filename(tmp_path / "a.nii")
    assert not np.array_equal(read_scan(tmp_path / "a.nii").pixels[..., 0], labels)
    np.testing.assert_equal(read_scan(tmp_path / "a.nii", key).pixels[..., 0], labels)


def test_scaled_probabilities_are_not_rounded(tmp_path):
    nibabel.Nifti1Image(VOLUME / 200, AFFINE, dtype=np.uint8).to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(read_scan(tmp_path / "a.nii", "label").pixels[..., 0], VOLUME / 200, atol=0.01)


def test_header_without_form_codes_gives_slices_of_its_nrrd_copy(tmp_path):
    path = save_nifti_forms(tmp_path / "a.nii", VOLUME, AFFINE, 0, AFFINE, 0)
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "a.nrrd")
    scan = read_scan(path)
    copy = read_scan(tmp_path / "a.nrrd")
    np.testing.assert_equal(scan.reorient_to_slices(scan.pixels), copy.reorient_to_slices(copy.pixels))
    assert scan.spacing == pytest.approx((3, 0.75, 0.5))


def test_spacing_of_sheared_volume_gives_voxel_volume(tmp_path):
    affine = from_matvec(np.array([[0.5, 0, 0], [0, 0.8, 0], [0, 0.6, 4]]))
    assert read_scan(save_volume(tmp_path / "a.nii", VOLUME, affine)).spacing == pytest.approx((3.2, 1, 0.5))


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("sform_code", "qform_code"), [(0, 0), (2, 0), (0, 1), (2, 1)])
def test_mask_has_geometry_and_unit_of_image_and_none_of_its_text(tmp_path, image_class, sform_code, qform_code):
    file = image_class(VOLUME, None)
    file.header.set_qform(OTHER_AFFINE, qform_code)
    file.header.set_sform(AFFINE, sform_code)
    file.header.set_xyzt_units("micron")
    for field in {"descrip", "db_name", "aux_file", "intent_name", "data_type", "unused_str"} & set(file.header):
        file.header[field] = "Jane Roe"
    file.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Jane Roe"))
    file.to_filename(tmp_path / "a.nii.gz")

    mask_path = write_mask(tmp_path / "mask", read_scan(tmp_path / "a.nii.gz"))
    assert b"Jane" not in gzip.decompress(mask_path.read_bytes())
    mask_file = nibabel.load(mask_path)
    assert type(mask_file) is image_class
    np.testing.assert_equal(mask_file.get_sform(coded=True), file.get_sform(coded=True))
    np.testing.assert_equal(mask_file.get_qform(coded=True), file.get_qform(coded=True))
    assert mask_file.header.get_zooms() == (0.5, 0.75, 3)
    assert mask_file.header.get_xyzt_units()[0] == "micron"
    np.testing.assert_equal(mask_file.get_fdata(), VOLUME)
