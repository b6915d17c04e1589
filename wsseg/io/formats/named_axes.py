"""Conversion between arrays with named axes, as TIFF and HDF5 store them, and the (S, H, W, C) of a scan.

An axis name is one letter of `SCAN_AXES`: time, slice, row, column, channel, or sample of an RGB pixel.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wsseg.errors import InputError
from wsseg.io.scan import LABEL_KEYS, MAX_PIXELS, MAX_SLIDE_PIXELS, validate_size

SCAN_AXES = "TZYXCS"
MAX_CHANNEL_COUNT = 64
MAX_COLOR_SAMPLE_COUNT = 4  # an unnamed last axis of at most this length is too short to index an image's columns


def get_axis_lengths(axes: str, shape: Sequence[int]) -> dict[str, int]:
    """Return the length of each of `SCAN_AXES` in an array of `shape`, or 1 if it is not among `axes`."""
    return dict.fromkeys(SCAN_AXES, 1) | dict(zip(axes, shape, strict=True))


def validate_axes(path: Path, axes: str, shape: Sequence[int], is_lazy: bool = False) -> None:
    """Raise `InputError` unless the array is one 2D image, volume or series of 2D frames, within the limits."""
    long_axes = [axis for axis, length in zip(axes, shape, strict=True) if length > 1]
    description = f"{path} has the axes {axes} with shape {tuple(shape)}"
    if len(set(long_axes)) < len(long_axes) or not set(long_axes) <= set(SCAN_AXES):
        raise InputError(
            f"{description}, which is ambiguous. Save it with the axes Y and X, and at most C and one of Z and T."
        )
    if "T" in long_axes and "Z" in long_axes:
        raise InputError(f"{description}, which is a time series of volumes. Save each time point as a file.")
    lengths = get_axis_lengths(axes, shape)
    if is_lazy:
        validate_size(path, [lengths[axis] for axis in "TZYX"], MAX_SLIDE_PIXELS)
    else:
        validate_size(path, (lengths["Y"], lengths["X"]), MAX_PIXELS)
        validate_size(path, shape)
    validate_channel_count(path, lengths["C"] * lengths["S"])


def validate_volume_axes(path: Path, shape: Sequence[int], key: str) -> None:
    """Raise `InputError` unless `shape` (X, Y, Z, T, ...) has at most one further axis, which holds the channels.

    The fourth axis of a label file, as `key` identifies it, must have length 1. Its colors are on a later axis.
    """
    shape_text = "×".join(str(length) for length in shape if length != 1)
    if sum(length > 1 for length in shape[3:]) > 1:
        raise InputError(f"{path} is a series of volumes with channels: {shape_text}. Save each time point as a file.")
    if key in LABEL_KEYS and shape[3] > 1:
        raise InputError(
            f"{path} is a series of {shape[3]} volumes: {shape_text}. Save labels as one 3D volume of class values, "
            "or as a directory with a file for each class."
        )
    validate_channel_count(path, math.prod(shape[3:]))


def validate_channel_count(path: Path, channel_count: int) -> None:
    """Raise `InputError` if `channel_count` exceeds `MAX_CHANNEL_COUNT`."""
    if channel_count > MAX_CHANNEL_COUNT:
        raise InputError(
            f"{path} has {channel_count} channels, which exceeds the limit of {MAX_CHANNEL_COUNT}. "
            "Save only the channels to segment."
        )


def convert_to_scan_axes(array: np.ndarray, axes: str) -> np.ndarray:
    """Return `array`, whose `axes` have passed `validate_axes`, as (S, H, W, C)."""
    ordered_array = array.transpose(_get_scan_order(axes))
    channel_count = math.prod(length for axis, length in zip(axes, array.shape, strict=True) if axis in "CS")
    return ordered_array.reshape(-1, array.shape[axes.index("Y")], array.shape[axes.index("X")], channel_count)


def convert_from_scan_axes(pixels: np.ndarray, axes: str, shape: Sequence[int]) -> np.ndarray:
    """Return `pixels` (S, H, W, C) as an array with `axes` and `shape`."""
    order = _get_scan_order(axes)
    return pixels.reshape([shape[index] for index in order]).transpose(np.argsort(order).tolist())


def _get_scan_order(axes: str) -> list[int]:
    """Return the indices of `axes` in the order of `SCAN_AXES`. Any other axis, which has length 1, comes first."""
    return sorted(range(len(axes)), key=lambda index: SCAN_AXES.find(axes[index]))
