import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from wsseg.evaluation.calibration import compute_calibration_error, compute_error_auroc


def sample_predictions(overconfidence):
    """Return `confidence` and `is_correct` of pixels whose accuracy is `confidence - overconfidence`."""
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 200_000).round(2)
    return confidence, rng.random(len(confidence)) < confidence - overconfidence


@pytest.mark.parametrize("overconfidence", [0, 0.2])
def test_calibration_error_equals_overconfidence(overconfidence):
    assert compute_calibration_error(*sample_predictions(overconfidence)) == pytest.approx(overconfidence, abs=0.005)


def test_calibration_error_includes_confidence_of_one():
    assert compute_calibration_error(np.array([0.6, 1.0]), np.array([True, False])) == pytest.approx(0.7)


@pytest.mark.parametrize(("confidence", "expected_error"), [([0.67, 0.73], 0.2), ([0.66, 0.67], (0.34 + 0.67) / 2)])
def test_calibration_error_pools_confidences_in_15_bins(confidence, expected_error):
    """One bin is [10/15, 11/15)."""
    assert compute_calibration_error(np.array(confidence), np.array([True, False])) == pytest.approx(expected_error)


def test_error_auroc_matches_scikit_learn():
    confidence, is_correct = sample_predictions(overconfidence=0)
    assert compute_error_auroc(1 - confidence, is_correct) == pytest.approx(roc_auc_score(~is_correct, 1 - confidence))


def test_error_auroc_is_nan_without_errors():
    assert np.isnan(compute_error_auroc(np.array([0.6, 1.0]), np.array([True, True])))
