"""The mDice and mIoU of the polyp literature. Both differ from the hard `dice` and `iou` of `overlap`."""

import numpy as np

THRESHOLD_COUNT = 256
DEFSEG_IOU_THRESHOLD = 0.5
EPSILON = 1e-8


def compute_polyp_metrics(probability: np.ndarray, ground_truth_mask: np.ndarray) -> dict[str, float]:
    """Return the metrics of a foreground `probability` map against a boolean mask of the same shape.

    The map is min-max normalized to [0, 1]. PraNet averages Dice and IoU over 256 thresholds. WS-DefSegNet uses soft
    Dice, and IoU at the threshold 0.5.
    """
    probability = probability.astype(np.result_type(probability, np.float32), copy=False)  # float16 sums overflow
    normalized_probability = (probability - probability.min()) / (np.ptp(probability) + EPSILON)
    # For each pixel, the largest k such that it is at least k / 255.
    threshold_indices = (normalized_probability * (THRESHOLD_COUNT - 1)).astype(np.intp)
    predicted_sizes = _count_positives(threshold_indices.ravel())
    true_positives = _count_positives(threshold_indices[ground_truth_mask])
    ground_truth_size = ground_truth_mask.sum()
    size_sums = predicted_sizes + ground_truth_size

    soft_intersection = normalized_probability[ground_truth_mask].sum()
    soft_size_sum = normalized_probability.sum() + ground_truth_size
    predicted_mask = normalized_probability >= DEFSEG_IOU_THRESHOLD
    intersection_size = (predicted_mask & ground_truth_mask).sum()
    union_size = (predicted_mask | ground_truth_mask).sum()
    return {
        "pranet_dice": float(np.mean(2 * true_positives / np.maximum(size_sums, 1))),
        "pranet_iou": float(np.mean(true_positives / np.maximum(size_sums - true_positives, 1))),
        "defseg_dice": float(2 * soft_intersection / max(soft_size_sum, 1)),
        "defseg_iou": float(intersection_size / max(union_size, 1)),
    }


def _count_positives(threshold_indices: np.ndarray) -> np.ndarray:
    """Return the number of pixels at or above each threshold, in descending order of threshold."""
    return np.bincount(threshold_indices, minlength=THRESHOLD_COUNT)[::-1].cumsum()
