"""All metrics of one predicted mask."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import ndimage

from wsseg.data import Case
from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.evaluation.calibration import compute_calibration_error, compute_error_auroc
from wsseg.evaluation.overlap import compute_overlap_metrics
from wsseg.evaluation.surface import compute_surface_metrics
from wsseg.io import Scan
from wsseg.io.blocks import iterate_blocks

DEFAULT_TOLERANCE = 2.0
CUBIC_MM_PER_ML = 1e3
CALIBRATION_MARGIN_PIXELS = 3
MAX_CALIBRATION_PIXELS = 2**26  # of a slice; a larger one is subsampled for the calibration metrics
FIRST_VOXEL_BOX: tuple[slice, ...] = (slice(0, 1),) * 3


def compute_case_metrics(
    prediction: np.ndarray,
    ground_truth: np.ndarray,
    class_count: int,
    image: Scan,
    tolerance: float = DEFAULT_TOLERANCE,
    confidence: np.ndarray | None = None,
    uncertainty: np.ndarray | None = None,
) -> Iterator[dict[str, object]]:
    """Yield the metrics of each foreground class, in the order of the class indices. All arrays are (S, H, W).

    Args:
        prediction: class indices. `IGNORE` counts as background.
        ground_truth: class indices. Pixels that are `IGNORE` are excluded.
        image: the scan of these slices. Without a spacing, distances are in pixels and no volumes are computed.
        tolerance: of surface Dice, in the unit of the distances.
        confidence: the probability of each pixel's predicted class, as a float or in the range of an unsigned dtype.
            It adds `calibration_error`.
        uncertainty: any map that is higher where an error is more likely. It adds `error_auroc`.
    """
    if IGNORE in (prediction.max(), ground_truth.max()):
        prediction = prediction.copy(order="K")
        for block in iterate_blocks(prediction.shape):
            prediction[block][(prediction[block] == IGNORE) | (ground_truth[block] == IGNORE)] = BACKGROUND
    overlap_metrics = compute_overlap_metrics(prediction, ground_truth, class_count)
    spacing = image.spacing
    frame_axis = _get_frame_axis(image)
    for class_index in range(1, class_count):
        box = FIRST_VOXEL_BOX  # suffices for a class that is in neither array
        if not np.isnan(overlap_metrics["dice"][class_index]):
            box = _find_bounding_box(prediction, ground_truth, class_index)
        predicted_mask = np.equal(prediction[box], class_index, order="C")
        ground_truth_mask = np.equal(ground_truth[box], class_index, order="C")
        metrics = {name: values[class_index] for name, values in overlap_metrics.items()}
        if frame_axis is None:
            metrics |= compute_surface_metrics(predicted_mask, ground_truth_mask, spacing or (1, 1, 1), tolerance)
        else:
            metrics |= _average_over_frames(
                predicted_mask, ground_truth_mask, spacing or (1, 1, 1), tolerance, frame_axis
            )
        if spacing and frame_axis is None:
            metrics["volume_ml"] = _compute_volume_ml(predicted_mask, image)
            metrics["true_volume_ml"] = _compute_volume_ml(ground_truth_mask, image)
        if confidence is not None or uncertainty is not None:
            stride = math.ceil(math.sqrt(predicted_mask[0].size / MAX_CALIBRATION_PIXELS))
            grid = np.s_[:, ::stride, ::stride]
            region_mask = _select_calibration_region(predicted_mask)[grid] & (ground_truth[box][grid] != IGNORE)
            is_correct = (prediction[box][grid] == ground_truth[box][grid])[region_mask]
            if confidence is not None:
                probabilities = _convert_to_probabilities(confidence[box][grid][region_mask])
                metrics["calibration_error"] = compute_calibration_error(probabilities, is_correct)
            if uncertainty is not None:
                metrics["error_auroc"] = compute_error_auroc(uncertainty[box][grid][region_mask], is_correct)
        del predicted_mask, ground_truth_mask  # before those of the next class are allocated
        yield metrics | {"unit": "mm" if spacing else "pixels"}


def get_grouping_columns(case: Case) -> dict[str, object]:
    """Return the columns by which statistics group the metrics of `case`: `group` and, if it has one, `phase`."""
    return {"group": case.group} | ({"phase": case.phase} if case.phase else {})


def _get_frame_axis(image: Scan) -> int | None:
    """Return the axis of (S, H, W) that is not spatial: time, or S in a 2D image. Return None for a volume."""
    if image.is_time_series:
        return int(image.orientation[image.axes.index("t"), 0])
    return 0 if image.shape[0] == 1 else None


def _average_over_frames(
    predicted_mask: np.ndarray,
    ground_truth_mask: np.ndarray,
    spacing: Sequence[float],
    tolerance: float,
    frame_axis: int,
) -> dict[str, float]:
    """Return the mean of each 2D surface metric over the frames that have it, and the sum of `misses`."""
    frame_spacing = np.delete(spacing, frame_axis).tolist()
    frame_pairs = zip(
        np.unstack(predicted_mask, axis=frame_axis), np.unstack(ground_truth_mask, axis=frame_axis), strict=True
    )
    rows = [compute_surface_metrics(*frame_pair, frame_spacing, tolerance) for frame_pair in frame_pairs]
    if len(rows) == 1:
        return rows[0]
    frame_metrics = pd.DataFrame(rows)
    return frame_metrics.mean().to_dict() | {"misses": frame_metrics.misses.sum(min_count=1)}


def _select_calibration_region(predicted_mask: np.ndarray) -> np.ndarray:
    """Return `predicted_mask`, dilated within each slice by `CALIBRATION_MARGIN_PIXELS` to include missed borders.

    The whole image would be dominated by background. A region that depends on the ground truth would contain the
    incorrect background pixels without the correct ones of equal confidence, which biases both metrics.
    """
    window_length = 2 * CALIBRATION_MARGIN_PIXELS + 1
    return ndimage.maximum_filter(predicted_mask, (1, window_length, window_length), mode="constant")


def _convert_to_probabilities(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32) / np.iinfo(values.dtype).max if values.dtype.kind == "u" else values


def _compute_volume_ml(mask: np.ndarray, image: Scan) -> float:
    assert image.affine is not None
    voxel_volume = abs(np.linalg.det(image.affine[:3, :3]))  # less than the spacing's product if the grid is sheared
    return np.count_nonzero(mask) * voxel_volume / CUBIC_MM_PER_ML


def _find_bounding_box(prediction: np.ndarray, ground_truth: np.ndarray, class_index: int) -> tuple[slice, ...]:
    """Return a box that contains the pixels of `class_index` in both arrays (S, H, W), and its calibration region."""
    occupancies = [np.zeros(axis_length, bool) for axis_length in prediction.shape]
    for block in iterate_blocks(prediction.shape):
        mask = (prediction[block] == class_index) | (ground_truth[block] == class_index)
        projection = mask.any(0)
        occupancies[0][block[0]] |= mask.any((1, 2))
        occupancies[1][block[1]] |= projection.any(1)
        occupancies[2][block[2]] |= projection.any(0)
    margins = (0, CALIBRATION_MARGIN_PIXELS, CALIBRATION_MARGIN_PIXELS)
    box = []
    for occupancy, margin in zip(occupancies, margins, strict=True):
        indices = np.flatnonzero(occupancy)
        box.append(slice(max(indices[0] - margin, 0), indices[-1] + margin + 1))
    return tuple(box)
