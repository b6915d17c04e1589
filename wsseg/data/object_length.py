"""An estimate of the labeled objects' size, from the labels alone."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from wsseg.data.labels import BACKGROUND
from wsseg.data.labels.statistics import is_foreground

MAX_WINDOW_LENGTH = 4096  # in pixels; of a larger slice, only a window around a foreground label is examined
BAND_HEIGHT = 128
MAX_POINT_COUNT = 2000
CLEARANCE_PERCENTILE = 10
MAX_LENGTH_PER_CLEARANCE = 4


def estimate_object_length(labels: np.ndarray, is_dense: bool) -> float | None:
    """Return a typical object's length in pixels, in the slice of `labels` (S, H, W) that has the most foreground.

    A scribble is as long as its object, unless it is a short dab, or follows a thin structure. In both cases the
    clearance between the foreground and the nearest background scribbles is a better measure, and bounds the result.
    A thick brush leaves little clearance in a large object, so its radius adds to the upper bound.
    """
    band_starts = range(0, labels.shape[1], BAND_HEIGHT)
    row_counts = np.hstack(
        [is_foreground(labels[:, top : top + BAND_HEIGHT]).sum(2, dtype=np.int32) for top in band_starts]
    )
    if not row_counts.any():
        return None
    slice_index = row_counts.sum(1).argmax()
    row_index = row_counts[slice_index].argmax()
    column_index = is_foreground(labels[slice_index, row_index]).argmax()
    top, left = np.maximum(np.array([row_index, column_index]) - MAX_WINDOW_LENGTH // 2, 0)
    window = labels[slice_index, top : top + MAX_WINDOW_LENGTH, left : left + MAX_WINDOW_LENGTH]

    foreground_mask = is_foreground(window)
    cropped_mask = foreground_mask[ndimage.find_objects(foreground_mask.view(np.uint8))[0]]
    extent = _compute_median_extent(cropped_mask)
    if is_dense or not (window == BACKGROUND).any():
        return extent
    distances, _ = KDTree(_sample_points(foreground_mask)).query(_sample_points(window == BACKGROUND))
    clearance = np.percentile(distances, CLEARANCE_PERCENTILE)
    max_length = MAX_LENGTH_PER_CLEARANCE * (clearance + _estimate_brush_radius(cropped_mask))
    return float(np.clip(extent, clearance, max_length))


def _estimate_brush_radius(mask: np.ndarray) -> float:
    """Return the interior pixels of `mask` for each of its border pixels, which is 0 for thin lines."""
    interior_count = np.count_nonzero(ndimage.binary_erosion(mask))
    return interior_count / (np.count_nonzero(mask) - interior_count)


def _sample_points(mask: np.ndarray) -> np.ndarray:
    indices = np.flatnonzero(mask)
    return np.column_stack(np.divmod(indices[:: len(indices) // MAX_POINT_COUNT + 1], mask.shape[1]))


def _compute_median_extent(mask: np.ndarray) -> float:
    """Return the median over the pixels of `mask` of their connected component's longer bounding-box edge."""
    components, _ = ndimage.label(mask, np.ones((3, 3)))
    extents = np.array([max(span.stop - span.start for span in box) for box in ndimage.find_objects(components)])
    return float(np.median(extents[components[mask] - 1]))
