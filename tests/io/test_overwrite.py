"""Which existing files a write replaces, in each output format."""

from pathlib import Path

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from tests.file_system import limit_file_size, read_files
from wsseg.errors import InputError
from wsseg.io import read_scan, write_scan
from wsseg.io.csv_files import write_csv
from wsseg.io.formats import find_output_kind, select_format
from wsseg.io.provenance import OutputKind

STEM = Path("out/a")


def create_scan(suffix):
    path = Path(f"image{suffix}")
    volume = np.zeros((6, 100, 120), np.uint8)
    if suffix == ".png":
        Image.fromarray(volume[0]).save(path)
    elif suffix == ".tif":
        tifffile.imwrite(path, volume, imagej=True, metadata={"axes": "ZYX"})
    elif suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["image"] = volume
    else:
        sitk.WriteImage(sitk.GetImageFromArray(volume), path)
    return read_scan(path)


@pytest.fixture(params=[".png", ".tif", ".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".h5"])
def scan(request):
    return create_scan(request.param)


def write_mask(scan, seed, overwrite=False, kind=OutputKind.PREDICTION):
    mask = np.random.default_rng(seed).integers(3, size=(*scan.shape, 1), dtype=np.uint8)
    return write_scan(STEM, mask, scan, overwrite, kind)


def test_own_output_is_replaced_only_with_overwrite(scan):
    path = write_mask(scan, seed=0)
    first_files = read_files("out")
    write_mask(scan, seed=0)
    with pytest.raises(InputError, match="pass --overwrite"):
        write_mask(scan, seed=1)
    assert read_files("out") == first_files
    write_mask(scan, seed=1, overwrite=True)
    assert read_files("out").keys() == first_files.keys()
    assert read_files("out") != first_files
    assert find_output_kind(path) == OutputKind.PREDICTION


@pytest.mark.parametrize("existing_kind", [None, OutputKind.SIMULATED_SCRIBBLES])
def test_other_file_is_never_replaced_and_is_accepted_if_equal(scan, existing_kind):
    write_mask(scan, seed=0, kind=existing_kind)
    expected_files = read_files("out")
    with pytest.raises(InputError, match="is not wsseg's unedited prediction"):
        write_mask(scan, seed=1, overwrite=True)
    write_mask(scan, seed=0)
    write_mask(scan, seed=0, overwrite=True)
    assert read_files("out") == expected_files


@pytest.mark.parametrize("kind", [OutputKind.PREDICTION, OutputKind.MAP])
def test_edited_output_that_keeps_its_marker_is_not_replaced(scan, kind):
    values = np.random.default_rng(0).random((*scan.shape, 1), np.float32)
    values = values if kind == OutputKind.MAP else values.round().astype(np.uint8)
    path = write_scan(STEM, values, scan, kind=kind)
    assert find_output_kind(path) == kind
    edited_pixels = read_scan(path, "label").pixels.copy()
    edited_pixels[0, :5] = 0
    select_format(scan.path).write_pixels(path, edited_pixels, scan, select_format(path).read_marker(path))
    with pytest.raises(InputError, match="is not wsseg's unedited"):
        write_scan(STEM, values, scan, overwrite=True, kind=kind)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".h5"])
def test_full_disk_keeps_earlier_output(suffix):
    scan = create_scan(suffix)
    write_mask(scan, seed=0)
    expected_files = read_files("out")
    largest_size = max(map(len, expected_files.values()))
    for byte_count in (0, 1000, largest_size - 200):
        with pytest.raises(InputError, match="cannot be written"), limit_file_size(byte_count):
            write_mask(scan, seed=1, overwrite=True)
        assert read_files("out") == expected_files


def test_equal_pixels_with_other_geometry_are_a_conflict():
    scan = create_scan(".nii")
    path = write_mask(scan, seed=0)
    pixels = nibabel.load(path).get_fdata()
    nibabel.Nifti1Image(pixels, np.diag([2, 2, 2, 1])).to_filename(path)
    with pytest.raises(InputError, match="is not wsseg's"):
        write_mask(scan, seed=0)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_data_file_without_own_header_is_not_replaced(suffix):
    scan = create_scan(suffix)
    write_mask(scan, seed=0).unlink()
    expected_files = read_files("out")
    (data_name,) = expected_files
    with pytest.raises(InputError, match=f"{data_name} exists"):
        write_mask(scan, seed=1, overwrite=True)
    assert read_files("out") == expected_files


def test_input_is_recognized_under_another_name():
    scan = create_scan(".png")
    STEM.parent.mkdir()
    STEM.with_suffix(".png").hardlink_to(scan.path)
    with pytest.raises(InputError, match="is the input itself"):
        write_mask(scan, seed=0, overwrite=True)


def test_dangling_symbolic_link_is_not_replaced():
    STEM.parent.mkdir()
    STEM.with_suffix(".png").symlink_to("unmounted/a.png")
    with pytest.raises(InputError, match="is not wsseg's"):
        write_mask(create_scan(".png"), seed=0, overwrite=True)


@pytest.mark.parametrize("content", [b"case,dice\na,1\n", b"notes\n", b"\xff\x00binary\r", b""])
def test_write_csv_replaces_only_table_with_same_index_columns(content):
    path = Path("a.csv")
    table = pd.DataFrame({"case": ["a"], "class": ["b"], "dice": [0.5]}).set_index(["case", "class"])
    write_csv(table.rename(columns={"dice": "iou"}), path)
    write_csv(table, path)
    assert path.read_text() == "case,class,dice\na,b,0.5\n"
    path.write_bytes(content)
    with pytest.raises(InputError, match="first columns case, class"):
        write_csv(table, path)
    assert path.read_bytes() == content
