import numpy as np
from sklearn.metrics import f1_score, jaccard_score, precision_score, recall_score

from wsseg.data.labels import IGNORE
from wsseg.evaluation import compute_overlap_metrics


def test_overlap_metrics_match_scikit_learn_on_labeled_pixels():
    prediction, ground_truth = np.random.default_rng(0).integers(20, size=(2, 3, 20, 20), dtype=np.uint8)
    ground_truth[0] = IGNORE
    metrics = compute_overlap_metrics(prediction, ground_truth, 20)
    true_labels = ground_truth[1:].ravel()
    predicted_labels = prediction[1:].ravel()
    np.testing.assert_allclose(metrics["dice"], f1_score(true_labels, predicted_labels, average=None))
    np.testing.assert_allclose(metrics["iou"], jaccard_score(true_labels, predicted_labels, average=None))
    np.testing.assert_allclose(metrics["sensitivity"], recall_score(true_labels, predicted_labels, average=None))
    recall, precision = (
        score(true_labels, predicted_labels, average=None) for score in (recall_score, precision_score)
    )
    np.testing.assert_allclose(metrics["volume_ratio"] * precision, recall)
    np.testing.assert_allclose(metrics["specificity"][3], recall_score(true_labels != 3, predicted_labels != 3))


def test_dice_is_zero_for_class_in_one_mask_and_nan_for_absent_class():
    metrics = compute_overlap_metrics(np.array([0, 1, 0]), np.array([0, 0, 2]), 4)
    np.testing.assert_equal(metrics["dice"], [0.5, 0, 0, np.nan])


def test_overlap_metrics_are_all_nan_for_absent_class():
    metrics = compute_overlap_metrics(np.array([0, 1, 0]), np.array([0, 1, 1]), 3)
    assert [name for name, values in metrics.items() if not np.isnan(values[2])] == []
