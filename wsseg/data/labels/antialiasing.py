"""Undeclared pixel values. Those from antialiasing or JPEG compression are assigned a label; the rest are errors."""

from itertools import combinations

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from wsseg.data.labels import IGNORE
from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.data.labels.values import UNDECLARED, convert_to_label_value, pack_channels
from wsseg.errors import InputError
from wsseg.io.blocks import iterate_blocks
from wsseg.io.scan import Scan

# Distances between pixel values, which are Euclidean over the channels:
MIN_VALUE_SEPARATION = 8  # between closer declared values, such as 0, 1 and 2, a blend cannot be recognized
MAX_JPEG_ERROR = 48
LOSSY_BLEND_TOLERANCE = 2 * MAX_JPEG_ERROR
LOSSLESS_BLEND_TOLERANCE = 4

RADIUS_PIXELS = 2  # of the neighborhood from which an undeclared pixel takes its label
MAX_OUTLIER_PIXEL_COUNT = 8
MAX_REPORTED_VALUE_COUNT = 5

DECLARATION_ADVICE = "Add it to `classes` or `unlabelled` in dataset.yaml, or correct the file."
FRACTION_ADVICE = "Save the labels as integers, and resample them only with nearest-neighbor interpolation."
INSTANCE_ADVICE = (
    "If the masks number the objects of one class, as Cellpose's do, add `instances: true` to dataset.yaml."
)


def decode_antialiased_labels(
    distinct_pixels: DistinctPixels,
    distinct_values: np.ndarray,
    lookup_table: np.ndarray,
    declared_values: np.ndarray,
    declared_labels: np.ndarray,
    is_dense: bool,
) -> np.ndarray:
    """Return the labels (S, H, W) of a file with undeclared values, or raise `InputError`.

    A large file is decoded in blocks, each with the adjacent rows as neighborhood.

    Args:
        distinct_values: (M, C), what each of `distinct_pixels` stands for, with C of 1 or 3.
        lookup_table: (M,), the label of each of `distinct_pixels`, or `UNDECLARED`.
        declared_values: (N, C).
        declared_labels: (N,), the class index or `IGNORE` for each of `declared_values`.
        is_dense: whether the file is a dense mask, whose undeclared values may number the instances of a class.
    """
    scan = distinct_pixels.scan
    labels = np.empty(scan.pixels.shape[:3], np.uint8)
    for slices, rows, columns in iterate_blocks(labels.shape):
        first_row = max(0, rows.start - RADIUS_PIXELS)
        window = np.s_[slices, first_row : rows.stop + RADIUS_PIXELS, columns]
        inner_rows = np.s_[:, rows.start - first_row : rows.stop - first_row]
        window_labels = distinct_pixels.expand(lookup_table, window)
        undeclared_mask = np.zeros(window_labels.shape, bool)
        undeclared_mask[inner_rows] = window_labels[inner_rows] == UNDECLARED
        if undeclared_mask.any():
            pixels = distinct_pixels.expand(distinct_values, window)
            _resolve_undeclared_pixels(
                scan, pixels, window_labels, undeclared_mask, declared_values, declared_labels, is_dense
            )
        labels[slices, rows, columns] = window_labels[inner_rows]
    return labels


def _resolve_undeclared_pixels(
    scan: Scan,
    pixels: np.ndarray,
    labels: np.ndarray,
    undeclared_mask: np.ndarray,
    declared_values: np.ndarray,
    declared_labels: np.ndarray,
    is_dense: bool,
) -> None:
    """Assign each undeclared pixel the label in its neighborhood whose value is nearest, or raise `InputError`.

    The restriction to the neighborhood keeps an edge between 0 and 255 from becoming a class whose value is 128.

    Args:
        pixels: (S, H, W, C), with C of 1 or 3.
        labels: (S, H, W), modified in place.
        undeclared_mask: (S, H, W), true where `pixels` equals none of `declared_values`.
    """
    undeclared_pixels = pixels[undeclared_mask].astype(np.float32)
    _, first_indices, value_indices, pixel_counts = np.unique(
        pack_channels(undeclared_pixels), return_index=True, return_inverse=True, return_counts=True
    )
    undeclared_values = undeclared_pixels[first_indices]
    value_tree = KDTree(declared_values)
    separations = value_tree.query(declared_values, k=[2])[0][:, 0]  # from each declared value to the nearest other
    has_close_values = separations.min() < MIN_VALUE_SEPARATION
    if scan.is_lossy and has_close_values:
        raise InputError(
            f"{scan.path} has lossy compression, which does not preserve class values that differ by less than "
            f"{MIN_VALUE_SEPARATION}. Save it as PNG."
        )

    # A value within the compression error of a declared value takes its label, regardless of the neighborhood.
    distances, nearest_indices = value_tree.query(undeclared_values)
    noise_tolerance = np.minimum(MAX_JPEG_ERROR, separations[nearest_indices] / 3) if scan.is_lossy else 0
    is_noise = distances <= noise_tolerance
    labels[undeclared_mask] = np.where(is_noise, declared_labels[nearest_indices], UNDECLARED)[value_indices]
    resolved_labels, has_labeled_neighbor = _find_nearest_neighbor_labels(
        labels, undeclared_mask, undeclared_pixels, declared_values, declared_labels
    )

    # Antialiasing gives many values with few pixels each, all adjacent to labeled pixels and between declared values.
    # An undeclared class gives one value with many pixels, or pixels without a labeled neighbor.
    isolated_counts = np.bincount(value_indices, ~has_labeled_neighbor & ~is_noise[value_indices])
    is_isolated = isolated_counts > max(pixel_counts[~is_noise].sum() / 4, MAX_OUTLIER_PIXEL_COUNT)
    is_frequent = pixel_counts > MAX_OUTLIER_PIXEL_COUNT + len(undeclared_pixels) / 20
    blend_tolerance = LOSSY_BLEND_TOLERANCE if scan.is_lossy else LOSSLESS_BLEND_TOLERANCE
    is_blend = _is_between_declared_values(undeclared_values, declared_values, blend_tolerance)
    is_invalid = ~is_noise
    if scan.is_2d and not has_close_values:  # no other file can be antialiased
        is_region = is_isolated | (~is_blend & ((isolated_counts > 0) | is_frequent))
        if is_dense and not scan.is_lossy:
            uniform_counts = np.bincount(value_indices, _find_uniform_blocks(pixels)[undeclared_mask])
            is_region |= uniform_counts > np.maximum(pixel_counts / 2, MAX_OUTLIER_PIXEL_COUNT)
        is_invalid &= is_region

    has_integer_values = pixels.shape[-1] == 1 and bool((undeclared_values % 1 == 0).all())
    instance_advice = f" {INSTANCE_ADVICE}" if is_dense and has_integer_values else ""

    has_many_values = len(undeclared_values) > 2 * len(declared_values) + 16
    if has_many_values and isolated_counts.sum() > labels.size / 3:
        raise InputError(
            f"{scan.path} has {len(undeclared_values)} undeclared values, so it probably includes the image. "
            f"Save only the {'mask' if is_dense else 'scribbles'}, on a uniform or transparent layer.{instance_advice}"
        )
    max_invalid_pixel_count = labels.size / 2000 if scan.is_lossy else 0
    if pixel_counts[is_invalid].sum() > max_invalid_pixel_count:
        value_list = _format_most_frequent_values(undeclared_values[is_invalid], pixel_counts[is_invalid])
        advice = FRACTION_ADVICE if (undeclared_values[is_invalid] % 1).any() else DECLARATION_ADVICE
        raise InputError(f"{scan.path} holds {value_list}, which no class declares. {advice}{instance_advice}")
    labels[undeclared_mask] = resolved_labels


def _find_uniform_blocks(pixels: np.ndarray) -> np.ndarray:
    """Return where a pixel of `pixels` (S, H, W, C) equals its left and upper neighbors, unlike on a soft edge."""
    packed_pixels = pack_channels(pixels)
    return (packed_pixels == np.roll(packed_pixels, 1, axis=1)) & (packed_pixels == np.roll(packed_pixels, 1, axis=2))


def _find_nearest_neighbor_labels(
    labels: np.ndarray,
    undeclared_mask: np.ndarray,
    undeclared_pixels: np.ndarray,
    declared_values: np.ndarray,
    declared_labels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `undeclared_pixels`, a label and whether a pixel within `RADIUS_PIXELS` has a class.

    A pixel that is `UNDECLARED` in `labels` gets the neighboring label whose value is nearest, or `IGNORE` if it has
    no neighbor. Any other pixel keeps its label.
    """
    current_labels = labels[undeclared_mask]
    is_unresolved = current_labels == UNDECLARED
    nearest_labels = np.where(is_unresolved, IGNORE, current_labels)
    min_distances = np.where(is_unresolved, np.inf, 0)
    has_labeled_neighbor = np.zeros(len(undeclared_pixels), bool)
    window_length = 2 * RADIUS_PIXELS + 1
    for value, label in zip(declared_values, declared_labels, strict=True):
        label_mask = labels == label
        if not label_mask.any():
            continue
        is_adjacent = ndimage.maximum_filter(label_mask, (1, window_length, window_length))[undeclared_mask]
        distances = np.where(is_adjacent, np.linalg.norm(undeclared_pixels - value, axis=1), np.inf)
        nearest_labels[distances < min_distances] = label
        min_distances = np.minimum(min_distances, distances)
        if label != IGNORE:
            has_labeled_neighbor |= is_adjacent
    return nearest_labels, has_labeled_neighbor


def _is_between_declared_values(values: np.ndarray, declared_values: np.ndarray, tolerance: float) -> np.ndarray:
    """Return whether each of `values` (M, C) is within `tolerance` of a line segment between two `declared_values`."""
    is_between = np.zeros(len(values), bool)
    for start, end in combinations(declared_values, 2):
        direction = end - start
        projections = ((values - start) @ direction / (direction @ direction)).clip(0, 1)
        is_between |= np.linalg.norm(values - start - projections[:, None] * direction, axis=1) <= tolerance
    return is_between


def _format_most_frequent_values(values: np.ndarray, pixel_counts: np.ndarray) -> str:
    indices = pixel_counts.argsort()[::-1][:MAX_REPORTED_VALUE_COUNT]
    return ", ".join(str(convert_to_label_value(value)) for value in values[indices].tolist())
