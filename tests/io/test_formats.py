import gzip
import struct
import zlib

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageOps

from tests.generate import convert_to_color, make_scene, make_volume, save_dicom, save_image, save_nifti
from wsseg.data import read_dataset
from wsseg.data.labels.sources import BinaryLabelFile
from wsseg.errors import InputError
from wsseg.io import Scan, read_scan
from wsseg.io.formats import itk
from wsseg.io.geometry import Geometry
from wsseg.transforms import Preprocessd

IMAGE = make_scene()[0]
EXIF_ORIENTATION_TAG = 274
UNSUPPORTED_MODES = {".bmp": ("LA", "I;16"), ".JPG": ("LA", "I;16", "RGBA", "P")}
MAX_DICOM_SLICE_COUNT = 11  # the limit of `save_dicom`


def read_network_input(path):
    image = Preprocessd(channels=1, percentiles=(0, 100))({"image": path})["image"]
    return (255 * image).round().int().transpose(0, 1).numpy()


def write_oversized_header(path):
    """Write a header that declares a shape above the size limits, without the pixel data."""
    if path.suffix == ".png":
        axis_length = 9000 if path.stem == "a" else 60000  # the larger one also exceeds Pillow's limit
        content = bytearray(save_image(path, IMAGE).read_bytes())
        content[16:24] = struct.pack(">II", axis_length, axis_length)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        path.write_bytes(content)
    elif path.suffix == ".gz":
        header = nibabel.Nifti1Header()
        header.set_data_shape((3000, 3000, 3000))
        path.write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    elif path.suffix == ".tif":
        tifffile.imwrite(path, shape=(45000, 45000), dtype=np.uint8)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("image", (3000, 3000, 3000), "f", chunks=True)
    elif path.suffix == ".nrrd":
        path.write_text("NRRD0004\ntype: float\ndimension: 3\nsizes: 3000 3000 3000\nendian: little\nencoding: raw\n\n")
    else:
        path.write_text("NDims = 3\nDimSize = 3000 3000 3000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n")
    return path


@pytest.mark.parametrize("suffix", [".png", ".tif", ".TIFF", ".bmp", ".JPG"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "I;16"])
def test_read_scan_gives_same_network_input_for_any_2d_format_and_mode(tmp_path, mode, suffix):
    if mode in UNSUPPORTED_MODES.get(suffix, ()):
        mode = "RGB"
    image = IMAGE.astype(np.uint16) * 257 if mode == "I;16" else Image.fromarray(IMAGE).convert(mode)
    save_options = {"quality": 100} if suffix == ".JPG" else {}
    tolerance = 4 if suffix == ".JPG" else 1
    actual = read_network_input(save_image(tmp_path / f"a{suffix}", image, **save_options))
    expected = read_network_input(save_image(tmp_path / "reference.png", IMAGE))
    assert actual.shape == (1, 1, 40, 60)
    assert np.abs(actual - expected).max() <= tolerance


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_read_scan_applies_exif_orientation(tmp_path, orientation, suffix):
    image = Image.fromarray(convert_to_color(IMAGE))
    image.getexif()[EXIF_ORIENTATION_TAG] = orientation
    path = save_image(tmp_path / f"a{suffix}", image, exif=image.getexif())
    assert np.abs(read_scan(path).pixels[0].astype(int) - ImageOps.exif_transpose(image)).mean() < 10


@pytest.mark.parametrize("options", [{"planarconfig": "separate"}, {"compression": "lzw"}])
def test_read_scan_preserves_16_bit_rgb_in_tiff_variants(tmp_path, options):
    pixels = convert_to_color(IMAGE).astype(np.uint16) * 200
    stored_pixels = np.moveaxis(pixels, -1, 0) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored_pixels, photometric="rgb", **options)
    assert np.array_equal(read_scan(tmp_path / "a.tif").pixels[0], pixels)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.nhdr", "a.mha", "a.mhd", "dicom", "dicom_without_suffix"])
@pytest.mark.parametrize("orientation", ["LPS", "RAI", "SRA", "PIL"])
def test_read_scan_gives_same_slices_for_any_volume_format_and_orientation(tmp_path, name, orientation):
    array = make_volume()[0]
    reference_path = save_nifti(tmp_path / "reference.nii.gz", array.astype(np.int16))
    image = sitk.DICOMOrient(sitk.ReadImage(reference_path), orientation)
    path = tmp_path / name
    if path.suffix:
        sitk.WriteImage(image, path)
    elif image.GetDepth() <= MAX_DICOM_SLICE_COUNT:
        save_dicom(path, image, suffix=".dcm" if name == "dicom" else "")
    else:
        path = reference_path
    scan = read_scan(path)
    assert np.array_equal(scan.reorient_to_slices(scan.pixels)[..., 0], array.T)
    assert scan.spacing == pytest.approx((8, 1.5, 1.5))
    assert np.array_equal(scan.reorient_from_slices(scan.reorient_to_slices(scan.pixels)), scan.pixels)


def test_read_scan_ignores_tiff_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(IMAGE)
        file.write(IMAGE[::3, ::5], subfiletype=1)
    assert np.array_equal(read_scan(tmp_path / "a.tif").pixels[0, ..., 0], IMAGE)


def test_read_scan_rejects_cmyk_tiff(tmp_path):
    with pytest.raises(InputError, match="CMYK"):
        read_scan(save_image(tmp_path / "a.tif", Image.fromarray(IMAGE).convert("CMYK")))


def test_read_scan_accepts_single_slice_with_singular_affine(tmp_path):
    file = nibabel.Nifti1Image(IMAGE.T[..., None], None)
    file.header.set_sform(np.diag([0.5, 0.5, 0, 1]), code=1)
    file.to_filename(tmp_path / "a.nii")
    assert read_scan(tmp_path / "a.nii").shape == (1, 40, 60)


def test_slice_axis_defaults_to_axis_with_largest_spacing(tmp_path):
    path = save_nifti(tmp_path / "a.nii", np.zeros((4, 20, 30), np.uint8), np.diag([6, 1, 1, 1]))
    assert read_scan(path).shape == (4, 30, 20)
    assert read_scan(path, slice_axis=1).shape == (20, 30, 4)


def test_read_scan_rejects_mixed_incomplete_or_damaged_dicom_series(tmp_path):
    image = sitk.ReadImage(save_nifti(tmp_path / "a.nii", make_volume(slice_count=6)[0].astype(np.int16)))
    with pytest.raises(InputError, match="2 readable DICOM series"):
        read_scan(save_dicom(save_dicom(tmp_path / "mixed", image), image, series="1.2.4"))
    (save_dicom(tmp_path / "incomplete", image) / "IM36.dcm").unlink()
    with pytest.raises(InputError, match="unevenly spaced"):
        read_scan(tmp_path / "incomplete")
    (save_dicom(tmp_path / "damaged", image) / "IM33.dcm").write_bytes(b"")
    with pytest.raises(InputError, match=r"IM33\.dcm cannot be read"):
        read_scan(tmp_path / "damaged")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.nii.gz", "a.nii", "a.nrrd", "a.mha", "a.h5"])
def test_read_scan_reports_truncated_file_by_name(tmp_path, name):
    path = tmp_path / name
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file["image"] = IMAGE
    else:
        sitk.WriteImage(sitk.GetImageFromArray(IMAGE), path)
    read_scan(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_scan(path)


def test_read_scan_rejects_nan_values(tmp_path):
    with pytest.raises(InputError, match=r"a\.nii holds NaN"):
        read_scan(save_nifti(tmp_path / "a.nii", np.full((4, 4, 4), np.nan)))


def test_read_scan_rejects_time_series_with_channels(tmp_path):
    with pytest.raises(InputError, match=r"a\.nii is a series"):
        read_scan(save_nifti(tmp_path / "a.nii", np.zeros((4, 4, 4, 2, 3))))


@pytest.mark.parametrize("name", ["a.png", "b.png", "a.tif", "a.nii.gz", "a.h5", "a.nrrd", "a.mha"])
def test_read_scan_rejects_oversized_header_before_decoding(tmp_path, name):
    with pytest.raises(InputError, match="exceeds the limit"):
        read_scan(write_oversized_header(tmp_path / name))


def test_write_slicer_labels_derives_geometry_from_affine_of_any_format(tmp_path):
    mask = make_volume()[1]
    affine = np.array([[0, -2, 0, 5], [1.5, 0, 0, -7], [0, 0, 8, 3], [0, 0, 0, 1]])
    scan = Scan(tmp_path / "a.other", mask[..., None], Geometry(affine))
    itk.write_slicer_labels(tmp_path / "a.nii", scan.reorient_to_slices(mask), scan)
    written_file = nibabel.load(tmp_path / "a.nii")
    np.testing.assert_allclose(written_file.affine, affine, atol=1e-6)
    assert np.array_equal(written_file.dataobj, mask)


def test_read_scan_decodes_real_clinicdb_tiffs(real_data_directory):
    for number in (1, 2):
        scan = read_scan(real_data_directory / f"formats/clinicdb-tif/Original/{number}.tif")
        assert scan.pixels.shape == (1, 288, 384, 3)
        assert scan.pixels[..., 0].mean() > 1.5 * scan.pixels[..., 2].mean()  # mucosa is red, so the order is RGB
        mask_path = real_data_directory / f"formats/clinicdb-tif/Ground Truth/{number}.tif"
        assert np.array_equal(BinaryLabelFile(mask_path).read_labels(scan)[0], np.array(Image.open(mask_path)) > 127)


def test_real_hdf5_labels_equal_source_nifti_labels(real_data_directory):
    manifest = read_dataset(real_data_directory / "formats/acdc-h5")
    hdf5_case = manifest.cases[0]
    nifti_case = read_dataset(real_data_directory / "acdc").cases[0]
    assert manifest.class_values == [0, 1, 2, 3]
    assert hdf5_case.group == "patient001"
    for label_kind in ("scribbles", "mask"):
        actual = getattr(hdf5_case, label_kind).read_labels(hdf5_case.read_image())
        expected = getattr(nifti_case, label_kind).read_labels(nifti_case.read_image())
        assert np.array_equal(actual, expected)


def test_real_color_masks_keep_similar_colors_distinct(real_data_directory):
    manifest = read_dataset(real_data_directory / "formats/colour-masks")
    assert {"#ff0000", "#ff0014"} < set(manifest.class_values)
    colors = np.array([list(bytes.fromhex((value or "#000000")[1:])) for value in manifest.class_values])
    for case in manifest.cases:
        assert np.array_equal(
            colors[case.mask.read_labels(case.read_image())[0]], Image.open(case.mask.path).convert("RGB")
        )
