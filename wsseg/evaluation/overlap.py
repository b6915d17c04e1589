"""Overlap metrics between a predicted mask and the ground truth."""

import numpy as np

from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.io.blocks import iterate_blocks


def compute_overlap_metrics(
    prediction: np.ndarray, ground_truth: np.ndarray, class_count: int
) -> dict[str, np.ndarray]:
    """Return `dice`, `iou`, `volume_ratio`, `sensitivity` and `specificity`, each of shape (class_count,).

    Both arrays hold class indices, and pixels where `ground_truth` is `IGNORE` are excluded. A class that is in
    neither array has NaN for every metric. A class that is in only one has a Dice of 0.
    """
    prediction, ground_truth = np.atleast_3d(prediction, ground_truth)
    confusion_matrix = np.zeros((class_count, class_count), np.int64)
    for block in iterate_blocks(ground_truth.shape):
        confusion_matrix += _compute_confusion_matrix(prediction[block], ground_truth[block], class_count)
    true_positives = confusion_matrix.diagonal()
    predicted_sizes = confusion_matrix.sum(0)
    ground_truth_sizes = confusion_matrix.sum(1)
    size_sums = predicted_sizes + ground_truth_sizes
    false_positives = predicted_sizes - true_positives
    negative_counts = np.where(size_sums > 0, confusion_matrix.sum() - ground_truth_sizes, np.nan)
    with np.errstate(invalid="ignore"):
        return {
            "dice": 2 * true_positives / size_sums,
            "iou": true_positives / (size_sums - true_positives),
            "volume_ratio": predicted_sizes / np.where(ground_truth_sizes > 0, ground_truth_sizes, np.nan),
            "sensitivity": true_positives / ground_truth_sizes,
            "specificity": 1 - false_positives / negative_counts,
        }


def _compute_confusion_matrix(prediction: np.ndarray, ground_truth: np.ndarray, class_count: int) -> np.ndarray:
    # Most pixels are background in both arrays, and counting them is faster than indexing them.
    is_background = (ground_truth == BACKGROUND) & (prediction == BACKGROUND)
    is_indexed = ~is_background & (ground_truth != IGNORE)
    pair_indices = ground_truth[is_indexed].astype(np.intp) * class_count + prediction[is_indexed]
    confusion_matrix = np.bincount(pair_indices, minlength=class_count**2).reshape(class_count, class_count)
    confusion_matrix[BACKGROUND, BACKGROUND] = np.count_nonzero(is_background)
    return confusion_matrix
