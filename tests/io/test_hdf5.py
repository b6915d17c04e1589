"""HDF5 axes, with and without tags."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image

from wsseg.data.labels import IGNORE
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.sources import LabelFile
from wsseg.errors import InputError
from wsseg.io import read_scan, write_scan

VOLUME = np.random.default_rng(0).integers(0, 3, (6, 10, 12, 2), np.uint8)  # zyxc


def write_hdf5(path, array, axes="", tag_kind="axistags", name="exported_data"):
    with h5py.File(path, "a") as file:
        file[name] = array
        if axes and tag_kind == "axistags":
            tags = [{"key": axis, "description": "Jane Doe"} for axis in axes]
            file[name].attrs["axistags"] = json.dumps({"axes": tags})
        elif axes:
            for dimension, axis in zip(file[name].dims, axes, strict=True):
                dimension.label = axis
    return path


@pytest.mark.parametrize("axes", ["yxc", "xyc", "cyx", "xy", "tzyxc", "txyzc"])
@pytest.mark.parametrize("tag_kind", ["axistags", "DIMENSION_LABELS"])
@pytest.mark.parametrize("width", [10, 12])
def test_tagged_labels_align_with_2d_image(tmp_path, axes, tag_kind, width):
    scribbles = VOLUME[0, :, :width, 0]
    Image.fromarray(scribbles).save(tmp_path / "a.png")
    array = np.einsum(f"tzyxc->{axes}", scribbles[None, None, ..., None])
    source = LabelFile(write_hdf5(tmp_path / "a.h5", array, axes, tag_kind), Encoding({"background": 1, "a": 2}, [0]))
    assert np.array_equal(source.read_labels(read_scan(tmp_path / "a.png"))[0], np.array([IGNORE, 0, 1])[scribbles])


@pytest.mark.parametrize("axes", ["zyxc", "cxyz", "tyczx"])
def test_output_keeps_layout_and_tags(tmp_path, axes):
    scan = read_scan(write_hdf5(tmp_path / "a.h5", np.einsum(f"tzyxc->{axes}", VOLUME[None]), axes, name="group/data"))
    assert np.array_equal(scan.get_channels(), VOLUME)
    mask_path = write_scan(tmp_path / "mask", VOLUME[..., :1], scan)
    with h5py.File(mask_path) as file:
        assert np.array_equal(file["label"], np.einsum(f"tzyxc->{axes}", VOLUME[None, ..., :1]))
        assert [axis["key"] for axis in json.loads(file["label"].attrs["axistags"])["axes"]] == list(axes)
        assert [dimension.label for dimension in file["label"].dims] == list(axes)
    assert b"Jane Doe" not in mask_path.read_bytes()


@pytest.mark.parametrize("array", [VOLUME[..., 0], VOLUME[:3, ..., 0], VOLUME[0, ..., 0]], ids=np.shape)
def test_untagged_array_is_slices_first(tmp_path, array):
    scan = read_scan(write_hdf5(tmp_path / "a.h5", array, name="image"))
    assert np.array_equal(scan.pixels, array.reshape(-1, 10, 12, 1))
    with h5py.File(write_scan(tmp_path / "mask", scan.pixels, scan)) as file:
        assert np.array_equal(file["label"], array)
        assert not file["label"].attrs


def test_untagged_label_follows_tags_of_image_in_its_file(tmp_path):
    write_hdf5(tmp_path / "a.h5", VOLUME.T, "cxyz", name="image")
    path = write_hdf5(tmp_path / "a.h5", VOLUME[..., 0].T, name="label")
    assert np.array_equal(read_scan(path, "label").pixels, VOLUME[..., :1])


def test_element_size_is_spacing_of_image_and_mask(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", VOLUME[..., 0], name="image")
    with h5py.File(path, "a") as file:
        file["image"].attrs["element_size_um"] = [4, 0.5, 0.25]
    scan = read_scan(path)
    assert scan.spacing == pytest.approx((4e-3, 5e-4, 2.5e-4))
    assert read_scan(write_scan(tmp_path / "mask", scan.pixels, scan), "label").spacing == scan.spacing


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((10, 10, 1), "", "ambiguous"),
        ((10, 12, 3), "", "ambiguous"),
        ((2, 6, 10, 12), "", "ambiguous"),
        ((6, 10, 12), "qyx", "ambiguous"),
        ((6, 10, 12), "yx", "axis tags"),
        ((2, 6, 10, 12), "tzyx", "time series of volumes"),
    ],
)
def test_ambiguous_axes_are_refused(tmp_path, shape, axes, expected):
    with pytest.raises(InputError, match=f"a.h5 has .*{expected}"):
        read_scan(write_hdf5(tmp_path / "a.h5", np.zeros(shape, np.uint8), axes))
