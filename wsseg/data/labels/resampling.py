"""Moving labels from their own voxel grid to that of their image."""

import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine
from scipy import ndimage

from wsseg.data.labels import IGNORE
from wsseg.data.labels.grid_pair import GridPair

TIE_OFFSET_VOXELS = 1e-4  # rounds every position that is halfway between two voxels in the same direction


def resample_labels(labels: np.ndarray, grids: GridPair, fill_value: int) -> np.ndarray:
    """Return the nearest of `labels` for each image voxel, and `fill_value` outside the labels' grid.

    If `fill_value` is `IGNORE`, the labels are scribbles, and those that are thinner than an image voxel are kept too.
    """
    start_index = grids.find_start_index()
    if start_index is not None:
        reoriented_labels = orientations.apply_orientation(labels, grids.orientation)
        return _crop_and_pad(reoriented_labels, start_index, grids.image_shape, fill_value)
    image_to_label = np.linalg.inv(grids.label_to_image)
    image_to_label[:3, 3] += TIE_OFFSET_VOXELS
    resampled_labels = ndimage.affine_transform(
        labels, image_to_label, output_shape=tuple(grids.image_shape), order=0, mode="grid-constant", cval=fill_value
    )
    if fill_value == IGNORE:
        _add_skipped_scribbles(resampled_labels, labels, grids)
    return resampled_labels


def _crop_and_pad(labels: np.ndarray, start_index: np.ndarray, shape: np.ndarray, fill_value: int) -> np.ndarray:
    """Return an array of `shape` in which `labels` start at `start_index`, which may lie outside it."""
    starts = start_index.clip(0, shape)
    stops = (start_index + labels.shape).clip(0, shape)
    target_region = tuple(map(slice, starts, stops, strict=True))
    source_region = tuple(map(slice, starts - start_index, stops - start_index, strict=True))
    padded_labels = np.full(shape, fill_value, labels.dtype)
    padded_labels[target_region] = labels[source_region]
    return padded_labels


def _add_skipped_scribbles(resampled_labels: np.ndarray, labels: np.ndarray, grids: GridPair) -> None:
    """Give each unlabeled voxel of `resampled_labels` the scribble voxel closest to its center, if it contains any."""
    label_indices = np.argwhere(labels != IGNORE)
    label_indices = label_indices[grids.is_inside_image(label_indices)]
    positions = apply_affine(grids.label_to_image, label_indices)
    image_indices = np.floor(positions + 0.5 - TIE_OFFSET_VOXELS).astype(int)
    order = np.linalg.norm(positions - image_indices, axis=1).argsort(kind="stable")
    flat_indices = np.ravel_multi_index(tuple(image_indices[order].T), resampled_labels.shape, mode="clip")
    flat_indices, closest = np.unique(flat_indices, return_index=True)
    values = labels[tuple(label_indices[order[closest]].T)]
    is_unlabeled = resampled_labels.flat[flat_indices] == IGNORE
    resampled_labels.flat[flat_indices[is_unlabeled]] = values[is_unlabeled]
