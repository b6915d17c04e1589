"""Distances between the surfaces of a predicted mask and the ground truth."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from wsseg.evaluation.surface_elements import extract_surface_elements
from wsseg.io import blocks

DISTANCE_METRICS = ["hd95", "hd95_pooled", "hausdorff", "mean_distance"]
SURFACE_METRICS = [*DISTANCE_METRICS, "surface_dice", "misses"]
KD_TREE_LEAF_SIZE = 64
MAX_DILATION_FOOTPRINT_SIZE = 125  # in voxels; for a larger neighborhood, a k-d tree is used instead
MAX_DILATED_VOXEL_COUNT = 2**26  # for a larger mask, too
RELATIVE_ROUNDING_ERROR = 1e-6  # of a spacing that a header stores as float32


@dataclass(frozen=True, eq=False)
class _SparseArray:
    """The ascending flat `indices` and the `values` of the nonzero elements of an array of `shape`."""

    shape: tuple[int, ...]
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def from_filter(cls, apply_filter: Callable[[np.ndarray], np.ndarray], mask: np.ndarray) -> Self:
        """Return `apply_filter(mask)`, computed in blocks along axis 0. The filter's radius must be at most 1."""
        indices = []
        values = []
        for span in blocks.split_axis(len(mask), max(1, blocks.BLOCK_VALUE_COUNT // mask[0].size)):
            start = max(0, span.start - 1)
            stop = span.stop - start if span.stop < len(mask) else None  # the result may be longer than `mask`
            block = apply_filter(mask[start : span.stop + 1])[span.start - start : stop]
            block_indices = np.flatnonzero(block > 0)
            indices.append(block_indices + span.start * block[0].size)
            values.append(block.take(block_indices))
        return cls((span.start + len(block), *block.shape[1:]), np.concatenate(indices), np.concatenate(values))

    def convert_to_mask(self) -> np.ndarray:
        mask = np.zeros(self.shape, bool)
        mask.put(self.indices, True)
        return mask


def compute_surface_metrics(
    predicted_mask: np.ndarray, ground_truth_mask: np.ndarray, spacing: Sequence[float], tolerance: float
) -> dict[str, float]:
    """Return `SURFACE_METRICS` for two boolean masks, (H, W) or (S, H, W).

    | Metric | Definition | Equals |
    | --- | --- | --- |
    | `hd95` | The larger of the two directions' 95th percentiles | MONAI |
    | `hd95_pooled` | The 95th percentile of both directions' distances together | MedPy |
    | `hausdorff` | The largest distance | MONAI, MedPy and the ACDC challenge |
    | `mean_distance` | The mean of both directions' distances together | MONAI with `symmetric=True`, and MedPy |
    | `surface_dice` | The fraction of both surfaces' area within `tolerance` | MONAI with `use_subvoxels=True` |

    If exactly one mask is empty, `misses` is 1, `surface_dice` is 0 and the distances are NaN. If both are empty,
    every value is NaN.

    Args:
        spacing: for each axis, in the unit of the distances.
        tolerance: the largest distance that surface Dice counts as a match.
    """
    undefined_metrics = dict.fromkeys(SURFACE_METRICS, np.nan)
    if not predicted_mask.any() and not ground_truth_mask.any():
        return undefined_metrics
    if not predicted_mask.any() or not ground_truth_mask.any():
        return undefined_metrics | {"surface_dice": 0.0, "misses": 1}
    predicted_boundary = _SparseArray.from_filter(_extract_boundary, predicted_mask)
    ground_truth_boundary = _SparseArray.from_filter(_extract_boundary, ground_truth_mask)
    forward_distances = _compute_nearest_distances(predicted_boundary, ground_truth_boundary, spacing)
    reverse_distances = _compute_nearest_distances(ground_truth_boundary, predicted_boundary, spacing)
    pooled_distances = np.concatenate([forward_distances, reverse_distances])
    return {
        "hd95": float(max(np.percentile(forward_distances, 95), np.percentile(reverse_distances, 95))),
        "hd95_pooled": float(np.percentile(pooled_distances, 95)),
        "hausdorff": float(pooled_distances.max()),
        "mean_distance": float(pooled_distances.mean()),
        "surface_dice": _compute_surface_dice(predicted_mask, ground_truth_mask, spacing, tolerance),
        "misses": 0,
    }


def _compute_surface_dice(
    predicted_mask: np.ndarray, ground_truth_mask: np.ndarray, spacing: Sequence[float], tolerance: float
) -> float:
    extract_areas = partial(extract_surface_elements, spacing=spacing)
    predicted_surface = _SparseArray.from_filter(extract_areas, predicted_mask)
    ground_truth_surface = _SparseArray.from_filter(extract_areas, ground_truth_mask)
    max_distance = tolerance * (1 + RELATIVE_ROUNDING_ERROR)
    is_matched = np.concatenate(
        [
            _is_within_distance(predicted_surface, ground_truth_surface, spacing, max_distance),
            _is_within_distance(ground_truth_surface, predicted_surface, spacing, max_distance),
        ]
    )
    areas = np.concatenate([predicted_surface.values, ground_truth_surface.values])
    return float(np.average(is_matched, weights=areas.astype(np.float64)))


def _is_within_distance(
    source: _SparseArray, target: _SparseArray, spacing: Sequence[float], max_distance: float
) -> np.ndarray:
    """Return whether each voxel of `source` is within `max_distance` of a voxel of `target`."""
    radii = np.floor(max_distance / np.asarray(spacing))
    if np.prod(2 * radii + 1) > MAX_DILATION_FOOTPRINT_SIZE or math.prod(source.shape) > MAX_DILATED_VOXEL_COUNT:
        return np.isfinite(_compute_nearest_distances(source, target, spacing, max_distance))
    offsets = np.moveaxis(np.indices([int(2 * radius + 1) for radius in radii]), 0, -1) - radii
    footprint = np.linalg.norm(offsets * spacing, axis=-1) <= max_distance
    dilated_mask = ndimage.binary_dilation(target.convert_to_mask(), footprint, mask=source.convert_to_mask())
    return dilated_mask.take(source.indices)


def _extract_boundary(mask: np.ndarray) -> np.ndarray:
    """Return the voxels of `mask` that share a face with a voxel outside it."""
    padded_mask = np.pad(mask, 1)
    interior_mask = mask.copy()
    for axis in range(mask.ndim):
        for shifted_slice in (slice(None, -2), slice(2, None)):
            neighbor_slices = [slice(1, -1)] * mask.ndim
            neighbor_slices[axis] = shifted_slice
            interior_mask &= padded_mask[tuple(neighbor_slices)]
    return mask & ~interior_mask


def _compute_nearest_distances(
    source: _SparseArray, target: _SparseArray, spacing: Sequence[float], max_distance: float = np.inf
) -> np.ndarray:
    """Return the distance from each voxel of `source` to the nearest voxel of `target`.

    A distance above `max_distance` is returned as infinity.
    """
    target_points = np.column_stack(np.unravel_index(target.indices, target.shape)) * spacing
    tree = KDTree(target_points, leafsize=KD_TREE_LEAF_SIZE, compact_nodes=False, balanced_tree=False)
    # A voxel that is in both has distance 0, and needs no query.
    is_outside_target = target.indices.take(target.indices.searchsorted(source.indices), mode="clip") != source.indices
    query_points = np.column_stack(np.unravel_index(source.indices[is_outside_target], source.shape)) * spacing
    distances = np.zeros(len(is_outside_target))
    distances[is_outside_target], _ = tree.query(query_points, distance_upper_bound=max_distance)
    return distances
