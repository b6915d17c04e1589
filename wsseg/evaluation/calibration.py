"""Metrics of how well confidence and uncertainty predict a model's errors."""

import numpy as np

BIN_COUNT = 15


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over `BIN_COUNT` confidence bins of equal width, or NaN for no pixels.

    Args:
        confidence: (N,), the probability of each pixel's predicted class.
        is_correct: (N,), boolean.
    """
    pixel_count = len(is_correct)
    if pixel_count == 0:
        return np.nan
    bin_indices = np.minimum((confidence * BIN_COUNT).astype(np.intp), BIN_COUNT - 1)
    bin_errors = np.bincount(bin_indices, weights=confidence - is_correct)
    return float(np.abs(bin_errors).sum() / pixel_count)


def compute_error_auroc(uncertainty: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the probability that an incorrect pixel has a higher `uncertainty` than a correct one.

    Both arguments have shape (N,). Chance level is 0.5. The result is NaN if all pixels are correct, or none is.
    """
    error_count = np.count_nonzero(~is_correct)
    correct_count = np.count_nonzero(is_correct)
    if error_count == 0 or correct_count == 0:
        return np.nan
    correct_uncertainties = np.sort(uncertainty[is_correct])
    error_uncertainties = uncertainty[~is_correct]
    lower_counts = correct_uncertainties.searchsorted(error_uncertainties, "left")
    lower_or_tied_counts = correct_uncertainties.searchsorted(error_uncertainties, "right")
    return float((lower_counts + lower_or_tied_counts).mean() / (2 * correct_count))  # a tie counts as one half
