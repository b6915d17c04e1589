"""Counting and summarizing a label map, without temporary arrays of its size."""

from itertools import pairwise

import numpy as np

from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.io.blocks import iterate_blocks


def count_label(labels: np.ndarray, label: int) -> int:
    """Return the number of pixels of `labels` (S, H, W) that equal `label`."""
    return sum(int(np.count_nonzero(labels[block] == label)) for block in iterate_blocks(labels.shape))


def count_slice_labels(labels: np.ndarray) -> np.ndarray:
    """Return the pixel counts (S, `IGNORE`) of each class index in each slice of `labels` (S, H, W)."""
    pixel_counts = np.zeros((len(labels), IGNORE), np.int64)
    for block in iterate_blocks(labels.shape):
        for slice_counts, label_slice in zip(pixel_counts[block[0]], labels[block], strict=True):
            slice_counts += np.bincount(label_slice[is_foreground(label_slice)], minlength=IGNORE)
            slice_counts[BACKGROUND] += np.count_nonzero(label_slice == BACKGROUND)
    return pixel_counts


def compute_foreground_box(labels: np.ndarray) -> list[float] | None:
    """Return (top, left, bottom, right) of the foreground in `labels` (S, H, W) as fractions of H and W, if any."""
    _, height, width = labels.shape
    row_mask = np.zeros(height, bool)
    column_mask = np.zeros(width, bool)
    for block in iterate_blocks(labels.shape):
        projection = is_foreground(labels[block]).any(0)
        row_mask[block[1]] |= projection.any(1)
        column_mask[block[2]] |= projection.any(0)
    rows = np.flatnonzero(row_mask) / height
    columns = np.flatnonzero(column_mask) / width
    return [rows[0], columns[0], rows[-1], columns[-1]] if len(rows) else None


def is_foreground(labels: np.ndarray) -> np.ndarray:
    """Return where `labels` has a class other than the background."""
    return (labels != BACKGROUND) & (labels != IGNORE)


def downsample_scribbles(label_slice: np.ndarray, spatial_shape: tuple[int, ...]) -> np.ndarray:
    """Return `label_slice` (H, W) at the smaller `spatial_shape`. A pixel has the lowest label that it covers.

    `IGNORE` is the highest, so thin scribbles are kept.
    """
    if label_slice.shape == spatial_shape:
        return label_slice
    row_edges, column_edges = (
        np.arange(length + 1) * source_length // length
        for source_length, length in zip(label_slice.shape, spatial_shape, strict=True)
    )
    return np.stack(
        [np.minimum.reduceat(label_slice[start:stop].min(0), column_edges[:-1]) for start, stop in pairwise(row_edges)]
    )
