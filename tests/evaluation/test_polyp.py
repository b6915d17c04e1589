import numpy as np
import pytest
from sklearn.metrics import f1_score, jaccard_score

from wsseg.evaluation import compute_polyp_metrics


def test_polyp_metrics_match_their_definitions():
    rng = np.random.default_rng(0)
    ground_truth_mask = rng.random((30, 30)) < 0.3
    probability = 0.2 + 0.2 * ground_truth_mask + 0.3 * rng.random(ground_truth_mask.shape)
    normalized_values = ((probability - probability.min()) / np.ptp(probability)).ravel()
    true_labels = ground_truth_mask.ravel()
    predicted_masks = [normalized_values >= threshold for threshold in np.linspace(0, 1, 256)]
    expected = {
        "pranet_dice": np.mean([f1_score(true_labels, mask) for mask in predicted_masks]),
        "pranet_iou": np.mean([jaccard_score(true_labels, mask) for mask in predicted_masks]),
        "defseg_dice": 2 * (normalized_values * true_labels).sum() / (normalized_values.sum() + true_labels.sum()),
        "defseg_iou": jaccard_score(true_labels, normalized_values >= 0.5),
    }
    assert compute_polyp_metrics(probability, ground_truth_mask) == pytest.approx(expected, abs=1e-4)
