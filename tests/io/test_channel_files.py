"""Images with a file for each channel: which files are one case, and how they are read."""

import copy
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests import generate
from wsseg.data import find_images, read_dataset
from wsseg.errors import InputError
from wsseg.io import read_scan, write_scan
from wsseg.io.formats.channel_files import ChannelFiles, list_channel_paths
from wsseg.io.provenance import OutputKind

IMAGE = generate.make_scene()[0]
VOLUME = generate.make_volume()[0]
AFFINE = np.diag([-1.5, -1.5, 8, 1])


def save_images(directory, names):
    for index, name in enumerate(names):
        generate.save_image(Path(directory, f"{name}.png"), IMAGE + index)


def get_file_stems(images):
    return {name: [file.stem for file in list_channel_paths(path)] for name, path in images.items()}


def save_volumes(*arrays, last_affine=AFFINE):
    paths = [Path(f"a_{number:04}.nii.gz") for number in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        generate.save_nifti(path, array, last_affine if path == paths[-1] else AFFINE)
    return ChannelFiles(dict(enumerate(paths)), len(paths))


@pytest.mark.parametrize(
    ("file_count", "names", "expected_stems"),
    [
        (0, ["a_0000", "a_0001"], {"a_0000": ["a_0000"], "a_0001": ["a_0001"]}),
        (1, ["a_0000", "a_0001"], {"a_0000": ["a_0000"], "a_0001": ["a_0001"]}),
        (1, ["a_0000", "b_0001", "c"], {"a": ["a_0000"], "b_0001": ["b_0001"], "c": ["c"]}),
        (2, ["x/a_0000", "x/a_0001", "x/a_gt"], {"x/a": ["a_0000", "a_0001"]}),
        (2, ["a_0007_0000", "a_0007_0001", "b_0001"], {"a_0007": ["a_0007_0000", "a_0007_0001"], "b": ["b_0001"]}),
    ],
)
def test_find_images_groups_files_by_file_count_of_model(file_count, names, expected_stems):
    save_images("input", names)
    images = find_images("input", "out", file_count)
    assert get_file_stems(images) == expected_stems
    for name, path in images.items():
        single_case = find_images(list_channel_paths(path)[-1], "out", file_count)
        assert get_file_stems(single_case) == {Path(name).name: expected_stems[name]}


def test_find_images_keeps_numbered_frames_that_have_all_channels():
    Path("input").mkdir()
    for number in range(2):
        tifffile.imwrite(f"input/t_{number:04}.tif", np.stack([IMAGE] * 2), imagej=True, metadata={"axes": "CYX"})
    assert list(find_images("input", "out", 2)) == ["t_0000", "t_0001"]


def test_find_images_refuses_file_with_name_of_merged_case():
    save_images("input", ["a", "a_0000", "a_0001"])
    with pytest.raises(InputError, match="both have the case name 'a'"):
        find_images("input", "out", 2)


@pytest.mark.parametrize(
    ("label_names", "expected_names"),
    [
        (["a"], ["a", "b"]),
        (["a_scribble", "b_0001"], ["a", "b_0000", "b_0001"]),
        (["a_0000"], ["a_0000", "a_0001", "b_0000", "b_0001"]),
    ],
)
def test_read_dataset_groups_files_by_label_names(tmp_path, label_names, expected_names):
    save_images("images", ["a_0000", "a_0001", "b_0000", "b_0001"])
    for name in label_names:
        generate.save_image(tmp_path / f"scribbles/{name}.png", generate.make_scene()[2])
    manifest = read_dataset(tmp_path)
    assert [case.name for case in manifest.cases] == expected_names
    assert (manifest.error_messages, manifest.notices) == ([], [])
    assert manifest.count_channel_files() == (2 if "a" in expected_names else 0)


def test_read_dataset_skips_acdc_time_series_among_images(tmp_path):
    generate.write_directory_dataset(tmp_path, case_count=1)
    generate.save_nifti(tmp_path / "images/patient001_4d.nii.gz", np.stack([VOLUME] * 2, -1))
    assert [case.name for case in read_dataset(tmp_path).cases] == ["c0"]
    assert list(find_images("images", "out", 2)) == ["c0"]


def test_read_scan_merges_channels_of_different_dtypes_and_rounded_geometry():
    arrays = [VOLUME, VOLUME.astype(np.int16) - 1024, VOLUME / np.float32(7)]
    files = save_volumes(*arrays, last_affine=AFFINE + np.diag([1e-5, 0, 0, 0]))
    for path in (files, copy.deepcopy(files), pickle.loads(pickle.dumps(files))):
        scan = read_scan(path)
        assert scan.pixels.dtype == np.float32
        assert np.array_equal(scan.pixels, np.stack(arrays, -1))
        assert scan.spacing == (8, 1.5, 1.5)


def test_read_scan_takes_one_channel_from_gray_file_saved_as_rgb():
    paths = [generate.save_image(Path(f"a_{number:04}.png"), np.stack([IMAGE + number] * 3, -1)) for number in (0, 1)]
    scan = read_scan(ChannelFiles(dict(enumerate(paths)), 2))
    assert np.array_equal(scan.pixels[0], np.stack([IMAGE, IMAGE + 1], -1))


@pytest.mark.parametrize(
    ("array", "affine"),
    [(VOLUME[1:], AFFINE), (VOLUME, AFFINE @ np.diag([-1, 1, 1, 1])), (VOLUME, AFFINE + np.eye(4, k=3))],
    ids=["shape", "direction", "origin"],
)
def test_read_scan_refuses_channels_on_different_grids(array, affine):
    with pytest.raises(InputError, match=r"a_0001\.nii\.gz and a_0000\.nii\.gz .* grids differ"):
        read_scan(save_volumes(VOLUME, array, last_affine=affine))


@pytest.mark.parametrize(
    ("file_count", "expected_text"),
    [(2, r"a_0002\.nii\.gz is an excess channel"), (4, "_0003 is missing"), (65, "exceeds the limit of 64")],
)
def test_read_scan_refuses_other_file_count(file_count, expected_text):
    with pytest.raises(InputError, match=expected_text):
        read_scan(ChannelFiles(save_volumes(VOLUME, VOLUME, VOLUME).channel_paths, file_count))


def test_write_scan_never_replaces_a_channel_file():
    scan = read_scan(save_volumes(VOLUME, VOLUME))
    original_path = shutil.copy("a_0001.nii.gz", "original")
    with pytest.raises(InputError, match="is the input itself"):
        write_scan(Path("a_0001"), np.zeros((*scan.shape, 1), np.uint8), scan, True, OutputKind.PREDICTION)
    assert Path("a_0001.nii.gz").read_bytes() == Path(original_path).read_bytes()
