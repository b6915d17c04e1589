"""Any image reaches 3D Slicer so that its labels align. SimpleITK stands in for Slicer, which reads through ITK."""

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from nibabel.affines import from_matvec
from PIL import Image

from tests.generate import save_dicom, save_image, write_nnunet
from tests.volume_files import build_affine, read_aligned_labels, save_nifti_forms, save_volume
from wsseg.data import read_dataset
from wsseg.io import read_scan
from wsseg.io.formats import itk
from wsseg.label.served_image import write_served_image

CUBE = np.random.default_rng(0).integers(1, 200, (6, 6, 6), np.uint8)
LAS = build_affine((-1.5, 2, 4), (10, -20, 30))
SHEARED = from_matvec(np.array([[-1.5, 0, 0], [0, 1.9, 0], [0, 0.6, 4]]), (10, -20, 30))
EXIF_ORIENTATION_TAG = 274


def save_rotated_photo(path):
    image = Image.fromarray(CUBE[..., :3])
    image.getexif()[EXIF_ORIENTATION_TAG] = 6
    save_image(path, image, exif=image.getexif())


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file["image"] = CUBE


def save_micron_nrrd(path):
    content = save_volume(path, CUBE, LAS).read_bytes()
    path.write_bytes(content.replace(b"\n\n", b'\nspace units: "um" "um" "um"\n\n', 1))


def save_series(path):
    save_dicom(path, sitk.GetImageFromArray(CUBE.astype(np.int16)))


NAME_TO_WRITER = {
    "plain.png": lambda path: save_image(path, CUBE[0]),
    "resolution.jpg": lambda path: save_image(path, CUBE[0], dpi=(300, 300)),
    "rotated.jpg": save_rotated_photo,
    "stack.tif": lambda path: tifffile.imwrite(path, CUBE, imagej=True, metadata={"axes": "ZYX"}),
    "volume.h5": save_hdf5,
    "two_forms.nii": lambda path: save_nifti_forms(path, CUBE, LAS, 2, build_affine((-1.5, 2, 4), (3, 1, 7)), 1),
    "no_form.nii": lambda path: save_nifti_forms(path, CUBE, LAS, 0, LAS, 0),
    "sheared.nii": lambda path: save_volume(path, CUBE, SHEARED),
    "microns.nrrd": save_micron_nrrd,
    "detached.mhd": lambda path: save_volume(path, CUBE, LAS),
    "series": save_series,
}


@pytest.mark.parametrize("name", NAME_TO_WRITER)
def test_served_image_aligns_with_returned_labels_and_with_masks(tmp_path, name):
    NAME_TO_WRITER[name](tmp_path / name)
    scan = read_scan(tmp_path / name)
    served_path = write_served_image(scan, tmp_path / "served/case1")
    assert list(served_path.parent.iterdir()) == [served_path]

    # The label repeats the first channel as it is displayed, so after alignment it must equal the scan's.
    displayed_image = sitk.ReadImage(served_path)
    if displayed_image.GetNumberOfComponentsPerPixel() > 1:
        displayed_image = sitk.VectorIndexSelectionCast(displayed_image, 0)
    if displayed_image.GetDimension() == 2:
        displayed_image = sitk.JoinSeries([displayed_image])
    returned_label = displayed_image
    if np.linalg.det(np.reshape(displayed_image.GetDirection(), (3, 3))) < 0:
        returned_label = displayed_image[:, :, ::-1]
    sitk.WriteImage(returned_label, tmp_path / "label.nii.gz")
    np.testing.assert_equal(read_aligned_labels(tmp_path / "label.nii.gz", scan.path), scan.pixels[..., 0])

    itk.write_slicer_labels(tmp_path / "mask.nrrd", scan.reorient_to_slices(scan.pixels[..., 0]), scan)
    mask = sitk.ReadImage(tmp_path / "mask.nrrd")
    assert mask.IsSameImageGeometryAs(displayed_image)
    np.testing.assert_equal(sitk.GetArrayFromImage(mask), sitk.GetArrayFromImage(displayed_image))


def test_channel_files_are_served_as_one_vector_image(tmp_path):
    scan = read_dataset(write_nnunet(tmp_path / "data")).cases[0].read_image()
    served_scan = read_scan(write_served_image(scan, tmp_path / "served"))
    assert np.array_equal(served_scan.pixels, scan.pixels)
