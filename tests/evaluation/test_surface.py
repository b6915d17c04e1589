"""Surface metrics, against MONAI and MedPy."""

import numpy as np
import pytest
import torch
from medpy.metric import binary
from monai import metrics as monai_metrics
from scipy import ndimage

from wsseg.data import read_dataset
from wsseg.evaluation.surface import compute_surface_metrics

SEEDS = range(12)


def sample_masks(seed, spatial_dims):
    """Return two masks and an anisotropic spacing. Unsmoothed noise contains every configuration of a cell."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(8, 40 if spatial_dims == 2 else 20, spatial_dims)
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), seed % 3) for _ in range(2)]
    masks = [field > np.quantile(field, rng.uniform(0.3, 0.97)) for field in fields]
    return *masks, rng.uniform(0.3, 5, spatial_dims).tolist()


def compute_monai_metrics(predicted_mask, ground_truth_mask, spacing, tolerance):
    tensors = [torch.from_numpy(mask)[None, None] for mask in (predicted_mask, ground_truth_mask)]
    options = {"include_background": True, "spacing": spacing}
    metrics = {
        "hd95": monai_metrics.compute_hausdorff_distance(*tensors, percentile=95, **options),
        "hausdorff": monai_metrics.compute_hausdorff_distance(*tensors, **options),
        "mean_distance": monai_metrics.compute_average_surface_distance(*tensors, symmetric=True, **options),
        "surface_dice": monai_metrics.compute_surface_dice(*tensors, [tolerance], use_subvoxels=True, **options),
    }
    return {name: value.item() for name, value in metrics.items()}


def assert_metrics_match_monai(predicted_mask, ground_truth_mask, spacing, tolerance):
    metrics = compute_surface_metrics(predicted_mask, ground_truth_mask, spacing, tolerance)
    expected = compute_monai_metrics(predicted_mask, ground_truth_mask, spacing, tolerance)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("spatial_dims", [2, 3])
@pytest.mark.parametrize("tolerance", [0, 2, 4.5])
def test_surface_metrics_match_monai(spatial_dims, tolerance):
    for seed in SEEDS:
        assert_metrics_match_monai(*sample_masks(seed, spatial_dims), tolerance)


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_pooled_metrics_match_medpy(spatial_dims):
    for seed in SEEDS:
        arguments = sample_masks(seed, spatial_dims)
        metrics = compute_surface_metrics(*arguments, tolerance=2)
        assert metrics["hd95_pooled"] == pytest.approx(binary.hd95(*arguments))
        assert metrics["hausdorff"] == pytest.approx(binary.hd(*arguments))
        assert metrics["mean_distance"] == pytest.approx(binary.assd(*arguments))


@pytest.mark.parametrize("pixel_size", [0.4, float(np.float32(0.4))])
def test_surface_dice_includes_distance_equal_to_tolerance(pixel_size):
    mask = np.zeros((40, 40), bool)
    mask[3:30, 7:21] = True
    assert compute_surface_metrics(np.roll(mask, 5, 1), mask, [pixel_size] * 2, tolerance=2)["surface_dice"] == 1


def test_hd95_detects_distant_false_positive_that_pooling_hides():
    ground_truth_mask = np.zeros((40, 200), bool)
    ground_truth_mask[5:35, 5:35] = True
    predicted_mask = ground_truth_mask.copy()
    predicted_mask[20:23, 190:193] = True
    metrics = compute_surface_metrics(predicted_mask, ground_truth_mask, [1, 1], tolerance=2)
    assert metrics["hd95"] == 156
    assert metrics["hd95_pooled"] == 0


def test_surface_metrics_match_monai_on_real_masks(real_data_directory):
    cases = read_dataset(real_data_directory / "acdc").cases[:2]
    diastole, systole = (case.mask.read_labels(case.read_image()) for case in cases)
    spacing = cases[0].read_image().spacing
    for class_index in (1, 2, 3):
        assert_metrics_match_monai(diastole == class_index, systole == class_index, spacing, tolerance=2)
