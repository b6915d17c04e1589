"""The distinct pixel values of a label file. Decoding these few, instead of every pixel, bounds time and memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from wsseg.errors import InputError
from wsseg.io.blocks import Region, iterate_blocks
from wsseg.io.lazy_pixels import LazyPixels
from wsseg.io.scan import Scan

MAX_VALUE_COUNT = 2**24  # the number of 8-bit colors
KEY_BYTES = 8


@dataclass(frozen=True, eq=False)
class DistinctPixels:
    """The distinct stored `values` (N, C) of `scan`, and their `pixel_counts` (N,)."""

    scan: Scan
    values: np.ndarray
    pixel_counts: np.ndarray

    @classmethod
    def from_scan(cls, scan: Scan) -> Self:
        """Count the values of `scan`, one block at a time."""
        values = np.empty((0, scan.pixels.shape[-1]), scan.pixels.dtype)
        pixel_counts = np.empty(0, np.int64)
        for _, run_values, run_lengths in _iterate_runs(_transpose_to_memory_order(scan.pixels)):
            values = np.concatenate([values, run_values])
            _, first_indices, indices = np.unique(_convert_to_keys(values), return_index=True, return_inverse=True)
            values = values[first_indices]
            pixel_counts = np.bincount(indices, np.concatenate([pixel_counts, run_lengths])).astype(np.int64)
            if len(values) > MAX_VALUE_COUNT:
                raise InputError(f"{scan.path} has more than {MAX_VALUE_COUNT:,} values, so it is not a label file.")
        return cls(scan, values, pixel_counts)

    def expand(self, lookup_table: np.ndarray, region: Region | None = None) -> np.ndarray:
        """Return an array (*spatial, ...) with `lookup_table[n]` at each pixel whose value is `values[n]`.

        Args:
            region: of `scan.pixels`. The default is all of them.
        """
        pixels = self.scan.pixels if region is None else self.scan.pixels[region]
        ordered_pixels = _transpose_to_memory_order(pixels)
        keys = _convert_to_keys(self.values)
        result = np.empty((*ordered_pixels.shape[:3], *lookup_table.shape[1:]), lookup_table.dtype)
        for block, run_values, run_lengths in _iterate_runs(ordered_pixels):
            entries = lookup_table[keys.searchsorted(_convert_to_keys(run_values))]
            result[block] = entries.repeat(run_lengths, axis=0).reshape(result[block].shape)
        return result if ordered_pixels is pixels else result.swapaxes(0, 2)


def _transpose_to_memory_order(pixels: np.ndarray | LazyPixels) -> np.ndarray | LazyPixels:
    """Return `pixels`, with the spatial axes reversed if they are in Fortran order, as those of volume formats are."""
    if isinstance(pixels, np.ndarray) and pixels.shape[0] > 1 and abs(pixels.strides[0]) < abs(pixels.strides[1]):
        return pixels.swapaxes(0, 2)
    return pixels


def _iterate_runs(pixels: np.ndarray | LazyPixels) -> Iterator[tuple[Region, np.ndarray, np.ndarray]]:
    """Yield each block of `pixels`, with the values (M, C) and the lengths (M,) of its runs of equal pixels."""
    for block in iterate_blocks(pixels.shape):
        flat_pixels = pixels[block].reshape(-1, pixels.shape[-1])
        is_start = np.zeros(len(flat_pixels), bool)
        is_start[0] = True
        for channel in flat_pixels.T:
            is_start[1:] |= channel[1:] != channel[:-1]
        starts = np.flatnonzero(is_start)
        yield block, flat_pixels[starts], np.diff(starts, append=len(flat_pixels))


def _convert_to_keys(values: np.ndarray) -> np.ndarray:
    """Return a sortable scalar for each of `values` (N, C). Integers sort much faster than rows."""
    if values.shape[1] == 1:
        return values[:, 0]
    # Adding 0 gives the native byte order, and turns -0.0 into 0.0.
    value_bytes = np.add(values, values.dtype.type(0), order="C").view(np.uint8)
    byte_count = value_bytes.shape[1]
    if byte_count > KEY_BYTES:
        return value_bytes.view(f"V{byte_count}")[:, 0]
    return np.pad(value_bytes, ((0, 0), (0, KEY_BYTES - byte_count))).view(np.uint64)[:, 0]
