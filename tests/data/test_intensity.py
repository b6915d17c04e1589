from pathlib import Path

import numpy as np
import pytest

from wsseg.data.intensity import choose_normalization, compute_channel_statistics
from wsseg.data.labels import IGNORE
from wsseg.io import Scan

SHAPE = (4, 64, 64)
LESION_BOX = np.s_[:, 28:36, 28:36]
BODY_BOX = np.s_[:, 12:52, 12:52]


def build_volume(outside_value, body_value=40, lesion_value=70, noise_std=5):
    values = np.full(SHAPE, float(outside_value))
    values[BODY_BOX] = body_value
    values[LESION_BOX] = lesion_value
    return (values + np.random.default_rng(0).normal(0, noise_std, SHAPE)).round()


def choose_volume_normalization(values):
    labels = np.full(SHAPE, IGNORE, np.uint8)
    labels[LESION_BOX] = 1
    (statistics,) = compute_channel_statistics(Scan(Path("volume"), values[..., None]), labels)
    return choose_normalization([statistics])


@pytest.mark.parametrize("outside_value", [-1000, -1024, -3024, -100], ids=["air", "offset air", "padding", "fat"])
def test_ct_gets_a_window_around_the_foreground(outside_value):
    values = build_volume(outside_value).clip(min=outside_value)
    normalization = choose_volume_normalization(values.astype(np.int16))
    assert normalization["kind"] == "hounsfield"
    assert (normalization["lower"], normalization["upper"]) == pytest.approx((55, 85), abs=2)


@pytest.mark.parametrize("factor", [0.001, 1, 100])
@pytest.mark.parametrize("noise_std", [0, 10])
def test_mri_gets_percentiles_in_any_unit(factor, noise_std):
    values = factor * build_volume(0, body_value=300, lesion_value=500, noise_std=noise_std)
    assert choose_volume_normalization(values)["kind"] == "percentiles"


def test_standardized_values_get_percentiles():
    values = build_volume(0, body_value=300, lesion_value=500)
    assert choose_volume_normalization((values - values.mean()) / values.std())["kind"] == "percentiles"


def test_window_gives_a_faint_lesion_high_contrast():
    normalization = choose_volume_normalization(build_volume(-1000, body_value=32, lesion_value=24, noise_std=2))
    assert (32 - 24) / (normalization["upper"] - normalization["lower"]) > 1 / 3
