from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

from tests.slide_files import lower_thresholds
from wsseg.data.labels import IGNORE
from wsseg.evaluation import surface
from wsseg.evaluation.case_metrics import compute_case_metrics
from wsseg.io import Scan
from wsseg.io.geometry import Geometry


def compute_binary_metrics(predicted_mask, ground_truth_mask, geometry=None, is_time_series=False, **maps):
    """Return the metrics of class 1 for arrays (S, H, W) in the stored axis order of a scan with `geometry`."""
    image = Scan(Path("a"), ground_truth_mask[..., None], geometry, is_time_series=is_time_series)
    masks = [image.reorient_to_slices(mask.astype(np.uint8)) for mask in (predicted_mask, ground_truth_mask)]
    (metrics,) = compute_case_metrics(*masks, 2, image, **maps)
    return metrics


def sample_calibrated_prediction(border_width):
    """Return the probability (1, H, W) of a disc with a blurred border, and a ground truth that is drawn from it."""
    radii = np.hypot(*np.indices((600, 600)) - 300)[None]
    probability = expit((200 - radii) / border_width)
    return probability, np.random.default_rng(0).random(radii.shape) < probability


def test_case_metrics_exclude_predictions_on_unlabeled_pixels():
    metrics = compute_binary_metrics(np.array([[[1, 1, 0, 0, 1]]]), np.array([[[1, 1, 0, 0, IGNORE]]]))
    assert metrics["dice"] == 1
    assert metrics["mean_distance"] == 0


@pytest.mark.parametrize("axis", range(3))
def test_case_metrics_scale_distance_by_spacing_of_each_axis(axis):
    spacing = (1.5, 8.0, 0.5)
    mask = np.zeros((4, 4, 4), np.uint8)
    mask[0, 0, 0] = 1
    metrics = compute_binary_metrics(np.roll(mask, 2, axis), mask, Geometry.from_spacing(spacing))
    assert metrics["mean_distance"] == pytest.approx(2 * spacing[axis])


def test_case_metrics_count_false_positive_class_as_miss():
    metrics = compute_binary_metrics(np.array([[[0, 1]]]), np.zeros((1, 1, 2)))
    assert metrics["misses"] == 1
    assert np.isnan(metrics["mean_distance"])


def test_volume_is_unchanged_by_shear():
    affine = np.diag([0.5, 0.5, 4, 1])
    affine[1, 2] = 2
    mask = np.ones((10, 10, 10))
    assert compute_binary_metrics(mask, mask, Geometry(affine))["volume_ml"] == pytest.approx(1)


def test_volume_without_spacing_has_distances_in_pixels_and_no_volume():
    mask = np.ones((3, 4, 5))
    metrics = compute_binary_metrics(mask, mask, Geometry(np.eye(4), has_spacing=False))
    assert metrics["unit"] == "pixels"
    assert "volume_ml" not in metrics


@pytest.mark.parametrize("is_time_last", [False, True], ids=["TIFF", "DICOM"])
def test_time_series_has_no_volume_and_no_distance_across_frames(is_time_last):
    """The object moves 10 pixels a frame, and the prediction is one frame late."""
    ground_truth_mask = np.zeros((3, 8, 40), np.uint8)
    for frame_index in range(3):
        ground_truth_mask[frame_index, 4, 10 * frame_index] = 1
    predicted_mask = np.roll(ground_truth_mask, 1, axis=0)
    predicted_mask[0] = 0
    geometry = Geometry.from_spacing((1, 0.2, 0.2))
    if is_time_last:
        geometry = Geometry(np.diag([-0.2, -0.2, 1, 1]), has_orientation=False)
        predicted_mask = predicted_mask.T
        ground_truth_mask = ground_truth_mask.T
    metrics = compute_binary_metrics(predicted_mask, ground_truth_mask, geometry, is_time_series=True)
    assert metrics["hd95"] == pytest.approx(2)
    assert metrics["misses"] == 1
    assert "volume_ml" not in metrics


@pytest.mark.parametrize("border_width", [2, 10, 40])
def test_calibration_error_of_calibrated_model_is_below_one_percent(border_width):
    probability, ground_truth_mask = sample_calibrated_prediction(border_width)
    confidence = np.maximum(probability, 1 - probability)
    metrics = compute_binary_metrics(probability > 0.5, ground_truth_mask, confidence=confidence)
    assert metrics["calibration_error"] < 0.01


def test_calibration_error_includes_confidently_missed_border():
    ground_truth_mask = np.zeros((1, 30, 30))
    ground_truth_mask[0, 9:21, 9:21] = 1
    predicted_mask = np.zeros((1, 30, 30))
    predicted_mask[0, 10:20, 10:20] = 1
    metrics = compute_binary_metrics(predicted_mask, ground_truth_mask, confidence=np.ones((1, 30, 30)))
    assert metrics["calibration_error"] == pytest.approx((12**2 - 10**2) / 16**2)


def test_error_auroc_is_at_chance_level_if_errors_are_independent_of_uncertainty():
    predicted_mask = np.zeros((1, 400, 400), bool)
    predicted_mask[0, :, ::4] = True
    is_incorrect = np.random.default_rng(0).random(predicted_mask.shape) < 0.2
    metrics = compute_binary_metrics(predicted_mask, predicted_mask ^ is_incorrect, uncertainty=1.0 - predicted_mask)
    assert metrics["error_auroc"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("shape", [(1, 150, 110), (9, 40, 50)])
@pytest.mark.parametrize("seed", range(3))
def test_metrics_do_not_depend_on_block_size(tmp_path, monkeypatch, shape, seed):
    generator = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(generator.normal(size=(2, *shape)), (0, 2, 4, 4))
    prediction, ground_truth = np.digitize(noise, np.quantile(noise, [0.5, 0.8])).astype(np.uint8)
    ground_truth[:, -9:, :9] = IGNORE
    confidence = generator.integers(0, 256, shape, np.uint8)
    image = Scan(tmp_path, prediction[..., None])
    expected_rows = list(compute_case_metrics(prediction, ground_truth, 3, image, 2, confidence / 255, confidence))
    lower_thresholds(monkeypatch)
    monkeypatch.setattr(surface, "MAX_DILATED_VOXEL_COUNT", 0)
    rows = compute_case_metrics(prediction, ground_truth, 3, image, 2, confidence, confidence)
    assert list(rows) == [pytest.approx(row, abs=1e-3) for row in expected_rows]
