"""Detecting inputs that are unlike the training images."""

import numpy as np
import pytest
from monai.transforms import ScaleIntensityd
from scipy import ndimage

from tests.transforms.scans import build_image, build_volume
from wsseg.inference.input_distribution import InputDistribution, ScanSummary
from wsseg.transforms import Preprocessd, StockPreprocessd

FULL_RANGE = Preprocessd(1)
PERCENTILES = Preprocessd(1, normalization=[{"kind": "percentiles", "lower": 0.5, "upper": 99.5}], spacing=1)


def generate_texture(seed, shape=(150, 170), sigma=1.5):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (128 + 30 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def describe_anomaly(preprocessing, training_scans, scan):
    *summaries, summary = (ScanSummary.from_view(preprocessing.open_view(scan)) for scan in [*training_scans, scan])
    return InputDistribution.fit_summaries(summaries).describe_anomaly(summary)


@pytest.mark.parametrize("case_count", [1, 2, 8])
@pytest.mark.parametrize(
    ("pixels", "expected_cause"),
    [
        (generate_texture(10), None),
        (generate_texture(11, (700, 500)), None),
        (generate_texture(12, sigma=8), "textures"),  # the same histogram at another scale
        (np.random.default_rng(0).permuted(generate_texture(13)), "textures"),
        (generate_texture(14).astype(np.uint16) * 16, "bit depth"),
        (np.full((150, 170), 128, np.uint8), "blank"),
    ],
)
def test_only_unlike_image_is_flagged_with_its_cause(case_count, pixels, expected_cause):
    training_scans = [build_image(generate_texture(seed)) for seed in range(case_count)]
    anomaly = describe_anomaly(FULL_RANGE, training_scans, build_image(pixels))
    assert expected_cause in anomaly if expected_cause else anomaly is None


def test_gray_image_is_flagged_by_color_model():
    training_scans = [build_image(generate_texture(seed)[..., None] // np.uint8([1, 2, 3])) for seed in range(6)]
    assert describe_anomaly(Preprocessd(3), training_scans[1:], training_scans[0]) is None
    assert describe_anomaly(Preprocessd(3), training_scans[1:], build_image(generate_texture(0) // 2))


@pytest.mark.parametrize(
    ("zoom", "value_factor", "pixel_size", "is_flagged"),
    [(1, 100, 1, False), (3, 1, 1 / 3, False), (1, 1, 1 / 3, True)],
    ids=["other-units", "finer-scan", "wrong-spacing"],
)
def test_volume_is_flagged_only_if_preprocessing_leaves_difference(zoom, value_factor, pixel_size, is_flagged):
    training_scans = [build_volume(generate_texture(seed, (4, 90, 90))) for seed in range(5)]
    slices = ndimage.zoom(generate_texture(9, (4, 90, 90)).astype(np.float32), (1, zoom, zoom)) * value_factor
    anomaly = describe_anomaly(PERCENTILES, training_scans, build_volume(slices, (1, pixel_size, pixel_size)))
    assert "0.333 mm instead of 1 mm" in anomaly if is_flagged else anomaly is None


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (1, 300)])
@pytest.mark.parametrize(
    "preprocessing",
    [Preprocessd(1, scale=0.3), Preprocessd(1, size=(64, 64)), StockPreprocessd(1, transform=ScaleIntensityd("image"))],
)
def test_tiny_image_has_finite_features(preprocessing, shape):
    view = preprocessing.open_view(build_image(np.random.default_rng(0).integers(255, size=shape, dtype=np.uint8)))
    assert np.isfinite(ScanSummary.from_view(view).features).all()
