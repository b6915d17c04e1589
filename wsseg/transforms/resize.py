"""Resizing of images, probabilities and labels. No scribble is lost."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsseg.data.labels import IGNORE
from wsseg.io.blocks import Region
from wsseg.transforms.tiles import Tile

MAX_BAND_VALUE_COUNT = 2**22


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (B, C, H, W) bilinearly, with antialiasing if an axis shrinks."""
    if maps.shape[2:] == tuple(size):
        return maps
    is_shrinking = any(new < old for new, old in zip(size, maps.shape[2:], strict=True))
    return F.interpolate(maps, tuple(size), mode="bilinear", antialias=is_shrinking)


def resize_slice_axis(maps: Tensor, slice_count: int) -> Tensor:
    """Resize (C, S, H, W) linearly to `slice_count` slices."""
    channel_count, _, height, width = maps.shape
    return resize_maps(maps.flatten(2)[None], (slice_count, height * width)).view(channel_count, -1, height, width)


def iterate_restored_bands(maps: Tensor, tile: Tile) -> Iterator[tuple[Region, Tensor]]:
    """Resize `maps` (C, s, h, w) from the network's grid to the core of `tile`, in bands of bounded size.

    Yields:
        A region of the scan, which is some rows of one slice, and the values (C, 1, rows, columns) in it.
    """
    slice_count, height, width = tile.region_shape
    slices, rows, columns = tile.locate_core(tile.region_shape)
    band_height = max(1, MAX_BAND_VALUE_COUNT // (len(maps) * width))
    is_banded = height > band_height and height >= maps.shape[2]
    row_starts = range(rows.start, rows.stop, band_height if is_banded else height)
    for slice_index in range(slices.start, slices.stop):
        plane = _interpolate_axis(maps, 1, slice_count, range(slice_index, slice_index + 1))[:, 0]
        scan_slice = tile.region[0].start + slice_index
        for start in row_starts:
            stop = min(start + row_starts.step, rows.stop)
            if is_banded:
                band = resize_maps(_interpolate_axis(plane, 1, height, range(start, stop))[None], (stop - start, width))
            else:
                band = resize_maps(plane[None], (height, width))[:, :, start:stop]
            scan_rows = slice(tile.region[1].start + start, tile.region[1].start + stop)
            yield (slice(scan_slice, scan_slice + 1), scan_rows, tile.core[2]), band[..., columns].transpose(0, 1)


def _interpolate_axis(maps: Tensor, dim: int, length: int, indices: range) -> Tensor:
    """Return the `indices` along `dim` of `maps` after a linear resizing of that axis to `length`."""
    source_length = maps.shape[dim]
    if source_length == length:
        return maps.narrow(dim, indices.start, len(indices))
    positions = (torch.tensor(indices, device=maps.device) + 0.5) * (source_length / length) - 0.5
    positions = positions.clamp(0, source_length - 1)
    lower_indices = positions.long()
    upper_indices = (lower_indices + 1).clamp(max=source_length - 1)
    weights = (positions - lower_indices).view(-1, *[1] * (maps.ndim - dim - 1))
    return maps.index_select(dim, lower_indices).lerp_(maps.index_select(dim, upper_indices), weights)


def resize_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize `labels` (S, H, W) to `shape`, as `resample_labels` does."""
    zooms = np.divide(labels.shape, shape)
    return resample_labels(labels, shape, zooms, (zooms - 1) / 2)


def resample_labels(
    labels: np.ndarray, shape: Sequence[int], steps: np.ndarray, offsets: np.ndarray, fill_value: int = IGNORE
) -> np.ndarray:
    """Return the array of `shape` whose index i along each axis is nearest to `offset + step * i` in `labels`.

    A labeled pixel that nearest-neighbor sampling would skip moves to its nearest pixel, if that is unlabeled.
    """
    for axis, (length, step, offset) in enumerate(zip(shape, steps, offsets, strict=True)):
        if (length, step, offset) == (labels.shape[axis], 1, 0):
            continue
        source = np.moveaxis(labels, axis, 0)
        source_indices = _round_indices(offset + step * np.arange(length))
        resampled = source[source_indices.clip(0, len(source) - 1)]
        resampled[(source_indices < 0) | (source_indices >= len(source))] = fill_value
        if abs(step) > 1 and labels.dtype == np.uint8:
            target_indices = _round_indices((np.arange(len(source)) - offset) / step)
            is_inside = (target_indices >= 0) & (target_indices < length)
            _fill_unlabeled_pixels(resampled, source, np.where(is_inside, target_indices, -1))
        labels = np.moveaxis(resampled, 0, axis)
    return np.ascontiguousarray(labels)


def _fill_unlabeled_pixels(target: np.ndarray, source: np.ndarray, target_indices: np.ndarray) -> None:
    """Copy each `source[i]`, in order, to the unlabeled pixels of `target[target_indices[i]]`, unless that is -1."""
    pending_indices = np.flatnonzero(target_indices >= 0)
    while len(pending_indices):
        indices, first_positions = np.unique(target_indices[pending_indices], return_index=True)
        values = target[indices]
        target[indices] = np.where(values == IGNORE, source[pending_indices[first_positions]], values)
        pending_indices = np.delete(pending_indices, first_positions)


def _round_indices(positions: np.ndarray) -> np.ndarray:
    """Round to the nearest integer, and ties upwards, despite floating-point errors."""
    return np.floor(positions + 0.5 + math.ulp(2.0**20)).astype(int)
