"""The unlabeled pixels that may train as background: those far from the foreground scribbles.

Some annotators scribble background only near the foreground. Then no loss penalizes a false positive anywhere else.
"""

import numpy as np
from scipy import ndimage

from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.data.labels.statistics import is_foreground

DISTANCE_PERCENTILE = 90  # of the distances from the background scribbles' pixels to the foreground scribbles
DISTANCE_FACTOR = 1.5  # times that percentile is the distance beyond which the prior applies
APPEARANCE_PERCENTILES = (2, 98)  # of the smoothed intensities under a class's scribbles
MAX_SIMILAR_SCRIBBLE_FRACTION = 0.05  # of the background scribbles
MAX_SIMILAR_PRIOR_FRACTION = 0.2
SIMILAR_MARGIN_PIXELS = 3


def compute_background_prior_mask(labels: np.ndarray, object_length: float = 0.0) -> np.ndarray:
    """Return where the unlabeled pixels of `labels` (S, H, W) are far from the foreground of their slice.

    Only slices with both foreground and background scribbles have such pixels: a background scribble alone may be a
    local correction of a prediction, which implies nothing about the rest of the slice. A pixel within
    `object_length` of a foreground scribble may belong to its object, however close the background scribbles are.
    """
    prior_mask = np.zeros(labels.shape, bool)
    for label_slice, prior_slice in zip(labels, prior_mask, strict=True):
        background_mask = label_slice == BACKGROUND
        foreground_mask = is_foreground(label_slice)
        if background_mask.any() and foreground_mask.any():
            distances = ndimage.distance_transform_edt(~foreground_mask)
            distance_threshold = DISTANCE_FACTOR * np.percentile(distances[background_mask], DISTANCE_PERCENTILE)
            prior_slice[:] = (label_slice == IGNORE) & (distances > max(distance_threshold, object_length))
    return prior_mask


def exclude_similar_regions(prior_mask: np.ndarray, labels: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return `prior_mask` without the regions whose intensities in `image` (S, H, W, C) are those of an object.

    Such a region is probably an object without a scribble. That holds only where intensity identifies the objects, so
    nothing is excluded if too much of the background scribbles or of the prior is similar.
    """
    slice_indices = np.flatnonzero(prior_mask.any((1, 2)))
    if not len(slice_indices):
        return prior_mask
    labels = labels[slice_indices]
    smoothed_image = ndimage.uniform_filter(image[slice_indices].astype(np.float32), 3, axes=(1, 2))
    is_similar = np.zeros(labels.shape, bool)
    for class_index in np.unique(labels[is_foreground(labels)]):
        lower, upper = np.percentile(smoothed_image[labels == class_index], APPEARANCE_PERCENTILES, axis=0)
        is_similar |= ((smoothed_image >= lower) & (smoothed_image <= upper)).all(-1)
        if is_similar[labels == BACKGROUND].mean() > MAX_SIMILAR_SCRIBBLE_FRACTION:
            return prior_mask
    if is_similar[prior_mask[slice_indices]].mean() > MAX_SIMILAR_PRIOR_FRACTION:
        return prior_mask
    regions = ndimage.minimum_filter(is_similar, 2, axes=(1, 2))  # single pixels are noise
    reduced_mask = prior_mask.copy()
    reduced_mask[slice_indices] &= ~ndimage.maximum_filter(regions, 2 * SIMILAR_MARGIN_PIXELS + 3, axes=(1, 2))
    return reduced_mask
