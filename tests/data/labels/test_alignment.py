import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from tests.generate import save_dicom, save_image
from tests.volume_files import build_affine, read_aligned_labels, save_nifti_forms, save_volume
from wsseg.data.labels import IGNORE
from wsseg.errors import InputError

LABELS = np.random.default_rng(0).integers(1, 200, (12, 10, 8), np.uint8)
SPACING = (-0.5, -0.75, 3)
ORIGIN = (10, 20, 30)
AFFINE = build_affine(SPACING, ORIGIN)
EXIF_ORIENTATION_TAG = 274


@pytest.fixture
def image_path(tmp_path):
    return save_volume(tmp_path / "image.nii", LABELS, AFFINE)


def test_reversed_axis_with_inexact_origin_is_oriented_by_header(tmp_path, image_path):
    affine = build_affine((-0.5, 0.75, 3), (10.15, 20 - 9 * 0.75, 30))
    label_path = save_volume(tmp_path / "label.nii", LABELS[:, ::-1], affine)
    np.testing.assert_equal(read_aligned_labels(label_path, image_path), LABELS)


@pytest.mark.parametrize(
    ("name", "affine"),
    [
        ("identity.nii", np.eye(4)),
        ("itk_identity.nii", build_affine((-1, -1, 1))),
        ("itk_identity.nrrd", build_affine((-1, -1, 1))),
        ("without_spacing.nii", build_affine((-1, -1, 1), ORIGIN)),
        ("without_origin.nii", build_affine(SPACING)),
    ],
)
def test_label_header_with_default_values_is_matched_by_index(tmp_path, image_path, name, affine):
    np.testing.assert_equal(read_aligned_labels(save_volume(tmp_path / name, LABELS, affine), image_path), LABELS)


def test_nifti_without_form_codes_is_matched_by_index_as_image_or_label(tmp_path, image_path):
    affine = build_affine((0.5, 0.75, -3))
    uncoded_path = save_nifti_forms(tmp_path / "uncoded.nii", LABELS, affine, 0, affine, 0)
    np.testing.assert_equal(read_aligned_labels(uncoded_path, image_path), LABELS)
    np.testing.assert_equal(read_aligned_labels(image_path, uncoded_path), LABELS)


def test_labels_match_image_whose_spacing_is_only_in_pixdim(tmp_path):
    """These are the headers of ACDC, and of a crop that nibabel makes of its masks."""
    true_affine = build_affine((-1.3158, -1.3158, 10))
    unit_affine = build_affine((-1, -1, 1))
    image_path = save_nifti_forms(tmp_path / "image.nii", LABELS, unit_affine, 2, true_affine, 0)
    label_path = save_nifti_forms(tmp_path / "label.nii", LABELS, unit_affine, 0, true_affine, 1)
    np.testing.assert_equal(read_aligned_labels(label_path, image_path), LABELS)
    nibabel.load(image_path).slicer[3:, 2:, 1:].to_filename(tmp_path / "crop.nii")
    expected_labels = np.pad(LABELS[3:, 2:, 1:], [(3, 0), (2, 0), (1, 0)])
    np.testing.assert_equal(read_aligned_labels(tmp_path / "crop.nii", image_path), expected_labels)


def test_label_header_without_unit_takes_unit_of_image(tmp_path):
    image_path = save_nifti_forms(tmp_path / "image.nii", LABELS, AFFINE, 1, AFFINE, 1, "micron")
    label_path = save_volume(tmp_path / "label.nii", LABELS[2:], build_affine(SPACING, (9, 20, 30)))
    np.testing.assert_equal(read_aligned_labels(label_path, image_path)[2:], LABELS[2:])


@pytest.mark.parametrize(
    ("labels", "affine", "expected_message"),
    [
        (LABELS, build_affine(SPACING, (500, 20, 30)), "conflicting geometry"),
        (LABELS[2:], build_affine(SPACING, (500, 20, 30)), "conflicting geometry"),
        (LABELS, build_affine((0.5, -0.75, 3), ORIGIN), "conflicting geometry"),  # reversed, from the same origin
        (LABELS, build_affine((0.5, 0.75, 3)), "conflicting geometry"),
        (LABELS, build_affine((-0.25, -0.375, 1.5), ORIGIN), "conflicting geometry"),
        (LABELS.T, AFFINE, "is 8×10×12, but its image"),
        (LABELS[::2, ::2], AFFINE, "is 6×5×8, but its image"),
        (LABELS[2:], np.eye(4), "is 10×10×8, but its image"),
    ],
)
def test_label_with_contradictory_header_is_refused(tmp_path, image_path, labels, affine, expected_message):
    with pytest.raises(InputError, match=rf"label\.nii.*{expected_message}"):
        read_aligned_labels(save_volume(tmp_path / "label.nii", labels, affine), image_path)


def test_cropped_scribbles_are_unlabeled_outside_their_grid(tmp_path, image_path):
    label_path = save_volume(tmp_path / "label.nii", LABELS[2:9, :, 1:], build_affine(SPACING, (9, 20, 33)))
    expected_labels = np.pad(LABELS[2:9, :, 1:], [(2, 3), (0, 0), (1, 0)], constant_values=IGNORE)
    np.testing.assert_equal(read_aligned_labels(label_path, image_path, IGNORE), expected_labels)


def test_thin_scribbles_survive_resampling_to_coarser_grid(tmp_path, image_path):
    scribbles = np.zeros((36, 30, 8), np.uint8)
    scribbles[:, 14, 2] = 1  # in the last third of image row 4, where no voxel center samples it
    affine = AFFINE @ build_affine((1 / 3, 1 / 3, 1), (-1 / 3, -1 / 3, 0))
    label_path = save_volume(tmp_path / "label.nrrd", scribbles, affine)
    expected_labels = np.full(LABELS.shape, IGNORE)
    expected_labels[:, 4, 2] = 1
    np.testing.assert_equal(read_aligned_labels(label_path, image_path, IGNORE), expected_labels)
    assert not read_aligned_labels(label_path, image_path).any()  # a dense mask does not grow


def test_segmentation_with_margin_beyond_image_is_cropped(tmp_path, image_path):
    mask = (LABELS > 100).view(np.uint8)
    affine = AFFINE @ build_affine((1, 1, 1), (-1, -1, -1))
    label_path = save_volume(tmp_path / "a.seg.nrrd", np.pad(mask, 1, constant_values=1), affine, ["organ"])
    np.testing.assert_equal(read_aligned_labels(label_path, image_path), mask)


def test_empty_segmentation_of_one_voxel_is_unlabeled(tmp_path, image_path):
    label_path = save_volume(tmp_path / "a.seg.nrrd", np.zeros((1, 1, 1), np.uint8), np.eye(4), ["organ"])
    np.testing.assert_equal(read_aligned_labels(label_path, image_path, IGNORE), np.full(LABELS.shape, IGNORE))


def test_cropped_segmentation_is_placed_on_2d_image(tmp_path):
    image_path = save_image(tmp_path / "a.png", np.zeros((10, 12), np.uint8))
    affine = build_affine((-0.25, -0.25, 1), (-1, -0.5, 0))
    label_path = save_volume(tmp_path / "a.seg.nrrd", np.ones((3, 1, 1), np.uint8), affine, ["organ"])
    assert np.argwhere(read_aligned_labels(label_path, image_path)[0]).tolist() == [[2, 4], [2, 5], [2, 6]]


def save_2d_labels(path, labels):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["exported_data"] = labels.T[..., None]
            file["exported_data"].attrs["axistags"] = '{"axes": [{"key": "x"}, {"key": "y"}, {"key": "c"}]}'
    else:
        save_image(path, labels)
    return path


@pytest.mark.parametrize("width", [10, 12])
@pytest.mark.parametrize("label_name", ["label.png", "label.h5"])
@pytest.mark.parametrize("image_name", ["image.nii", "image.nrrd", "image.mha", "dicom"])
def test_2d_labels_have_rows_and_columns_of_single_slice_volume(tmp_path, image_name, label_name, width):
    labels = LABELS[:width, :, 0].T
    image = sitk.GetImageFromArray(labels[None].astype(np.int16))
    image.SetOrigin(ORIGIN)
    image_path = tmp_path / image_name
    if image_path.suffix:
        sitk.WriteImage(image, image_path)
    else:
        [image_path] = save_dicom(image_path, image).iterdir()
    aligned_labels = read_aligned_labels(save_2d_labels(tmp_path / label_name, labels), image_path)
    np.testing.assert_equal(aligned_labels.T, sitk.GetArrayFromImage(image))


def test_tiff_stack_has_slices_of_cubic_volume(tmp_path):
    cube = LABELS[:8, :8]
    tifffile.imwrite(tmp_path / "label.tif", cube.T, imagej=True, metadata={"axes": "ZYX"})
    image_path = save_volume(tmp_path / "image.nii", cube, AFFINE)
    np.testing.assert_equal(read_aligned_labels(tmp_path / "label.tif", image_path), cube)


def test_size_error_names_exif_rotation_that_label_ignores(tmp_path):
    image = Image.fromarray(LABELS[..., 0])
    image.getexif()[EXIF_ORIENTATION_TAG] = 6
    image_path = save_image(tmp_path / "a.jpg", image, exif=image.getexif())
    with pytest.raises(InputError, match=r"only a\.jpg has an EXIF rotation \(orientation 6\)"):
        read_aligned_labels(save_image(tmp_path / "a.png", LABELS[..., 0]), image_path)
