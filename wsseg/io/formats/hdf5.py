"""HDF5: WSL4MIS's arrays `image`, `label` and `scribble`, and arrays with axis tags, such as ilastik's."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats import named_axes
from wsseg.io.geometry import Geometry
from wsseg.io.scan import Scan, validate_size

SUFFIXES = (".h5", ".hdf5")
MARKER_KEY = "wsseg"
AXISTAGS_KEY = "axistags"  # of ilastik and VIGRA
SPACING_KEY = "element_size_um"  # of Fiji's HDF5 plugin: micrometers along (z, y, x)
AXIS_TO_NAMES = {
    "T": ("t", "time", "frame", "frames"),
    "Z": ("z", "slice", "slices", "depth"),
    "Y": ("y", "row", "rows", "height"),
    "X": ("x", "column", "columns", "width"),
    "C": ("c", "channel", "channels"),
}
NAME_TO_AXIS = {name: axis for axis, names in AXIS_TO_NAMES.items() for name in names}
UNKNOWN_AXIS = "?"
VIGRA_TYPE_FLAGS = {"C": 1, "X": 2, "Y": 2, "Z": 2, "T": 8}


@dataclass(frozen=True)
class Hdf5Header:
    """The layout of a stored array. `axes` has a letter of `AXIS_TO_NAMES`, or `UNKNOWN_AXIS`, for each axis."""

    axes: str
    shape: tuple[int, ...]
    has_axis_tags: bool
    spacing_micrometers: tuple[float, ...]


def list_array_names(path: Path) -> list[str]:
    """Return the file's top-level keys, or [] for a damaged file, which `read_scan` reports later."""
    try:
        with h5py.File(path) as file:
            return list(file)
    except OSError:
        return []


def read_scan(path: Path, key: str) -> Scan:
    """Read the array `key`, or the file's only array, as (S, H, W, C). Without tags it is (S, H, W) or (H, W)."""
    with h5py.File(path) as file:
        array = _find_array(path, file, key)
        validate_size(path, array.shape)
        tagged_axes = _read_tagged_axes(path, array) or _read_image_axes(path, file, array.shape)
        axes = tagged_axes or _get_untagged_axes(path, array.shape)
        named_axes.validate_axes(path, axes, array.shape)
        pixels = named_axes.convert_to_scan_axes(array[()], axes)
        header = Hdf5Header(axes, array.shape, bool(tagged_axes), _read_spacing_micrometers(array))

    geometry = None
    if header.spacing_micrometers:
        slice_spacing, row_spacing, column_spacing = np.divide(header.spacing_micrometers, 1000).tolist()
        geometry = Geometry.from_spacing((slice_spacing, row_spacing, column_spacing))
    return Scan(
        path,
        pixels,
        geometry,
        header,
        slice_axis=0,
        is_2d=header.has_axis_tags and len(pixels) == 1,
        is_time_series=named_axes.get_axis_lengths(axes, header.shape)["T"] > 1,
    )


def get_output_suffix(reference_image: Scan) -> str:
    """Return the suffix of `reference_image`."""
    return reference_image.path.suffix.lower()


def write_pixels(path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
    """Write `pixels` (S, H, W, C) as the array `label`, with the axes, tags and spacing of `reference_image`."""
    header = reference_image.header
    axes = header.axes
    shape = list(header.shape)
    if "C" in axes:
        shape[axes.index("C")] = pixels.shape[-1]
    elif pixels.shape[-1] > 1:
        axes += "C"
        shape.append(pixels.shape[-1])
    buffer = io.BytesIO()  # the HDF5 library crashes the process if it writes to a full disk itself
    with h5py.File(buffer, "w") as file:
        data = named_axes.convert_from_scan_axes(pixels, axes, shape)
        array = file.create_dataset("label", data=data, compression="gzip")
        if header.has_axis_tags:
            _write_axis_tags(array, axes)
        if header.spacing_micrometers:
            array.attrs[SPACING_KEY] = header.spacing_micrometers
        file.attrs[MARKER_KEY] = marker
    path.write_bytes(buffer.getbuffer())


def read_marker(path: Path) -> str:
    """Return the file's attribute `MARKER_KEY`."""
    with h5py.File(path) as file:
        return file.attrs.get(MARKER_KEY, "")


def _find_array(path: Path, file: h5py.File, key: str) -> h5py.Dataset:
    if isinstance(file.get(key), h5py.Dataset):
        return file[key]
    names: list[str] = []
    file.visit(names.append)
    array_names = [name for name in names if isinstance(file[name], h5py.Dataset)]
    if len(array_names) != 1:
        raise InputError(f"{path} has no array {key!r}, only {array_names}. Rename the intended array to {key!r}.")
    return file[array_names[0]]


def _read_tagged_axes(path: Path, array: h5py.Dataset) -> str:
    """Return the axes that `axistags` or else `DIMENSION_LABELS` declare, or "" unless they name rows and columns."""
    if AXISTAGS_KEY in array.attrs:
        axistags = array.attrs[AXISTAGS_KEY]
        text = axistags.decode() if isinstance(axistags, bytes) else axistags
        names = list(text) if text.isalpha() else [axis["key"] for axis in json.loads(text)["axes"]]
    else:
        names = list(array.attrs.get("DIMENSION_LABELS", ()))
    names = [name.decode() if isinstance(name, bytes) else name for name in names]
    axes = "".join(NAME_TO_AXIS.get(name.lower(), UNKNOWN_AXIS) for name in names)
    if not axes.strip(UNKNOWN_AXIS):
        return ""
    if len(axes) != array.ndim or axes.count("Y") != 1 or axes.count("X") != 1:
        raise InputError(
            f"{path} has shape {array.shape}, but the axis tags {names}. Tag each axis as one of t, z, y, x and c."
        )
    return axes


def _read_image_axes(path: Path, file: h5py.File, label_shape: tuple[int, ...]) -> str:
    """Return the axes of an untagged array of `label_shape` from the tags of the file's `image`, or else ""."""
    image = file.get("image")
    image_axes = _read_tagged_axes(path, image) if isinstance(image, h5py.Dataset) else ""
    if not image_axes or image.shape == label_shape:
        return image_axes
    spatial_shape = tuple(length for axis, length in zip(image_axes, image.shape, strict=True) if axis != "C")
    return image_axes.replace("C", "") if spatial_shape == label_shape else ""


def _get_untagged_axes(path: Path, shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "YX"
    if len(shape) == 3 and shape[-1] > named_axes.MAX_COLOR_SAMPLE_COUNT:
        return "ZYX"
    raise InputError(
        f"{path} has shape {shape} and no axis tags, so its axes are ambiguous. Store (rows, columns) or "
        "(slices, rows, columns), or name each axis in DIMENSION_LABELS, as h5py's `array.dims[0].label = 'y'` does."
    )


def _read_spacing_micrometers(array: h5py.Dataset) -> tuple[float, ...]:
    spacing = np.ravel(array.attrs.get(SPACING_KEY, ())).astype(float)
    return tuple(spacing.tolist()) if len(spacing) == 3 and (np.isfinite(spacing) & (spacing > 0)).all() else ()


def _write_axis_tags(array: h5py.Dataset, axes: str) -> None:
    """Write both kinds of tags. They are not copied from the input, whose descriptions may identify a patient."""
    axistags = [
        {"key": axis.lower(), "typeFlags": VIGRA_TYPE_FLAGS.get(axis, 0), "resolution": 0, "description": ""}
        for axis in axes
    ]
    array.attrs[AXISTAGS_KEY] = json.dumps({"axes": axistags})
    for dimension, axis in zip(array.dims, axes, strict=True):
        dimension.label = axis.lower()
