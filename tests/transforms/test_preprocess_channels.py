"""The channels and intensity scaling of `Preprocessd`."""

from pathlib import Path

import numpy as np
import pytest

from wsseg.errors import InputError
from wsseg.io import Scan
from wsseg.transforms import Preprocessd

RAMP = np.arange(256).reshape(16, 16)


def make_scan(channel_count, has_alpha=False):
    """Return a 2D image whose channel `index` is `RAMP * (index + 1)`."""
    pixels = RAMP[None, ..., None] * np.arange(1, channel_count + 1)
    return Scan(Path("a.tif"), pixels.astype(np.uint16), is_2d=True, has_alpha=has_alpha)


def preprocess_scan(preprocessing, scan):
    """Return the image (C, H, W) in 8 bits."""
    return (255 * preprocessing({"image": scan})["image"][:, 0].numpy()).round()


@pytest.mark.parametrize("channel_count", [2, 4, 5])
def test_preprocessd_scales_each_channel_by_its_own_percentiles(channel_count):
    image = preprocess_scan(Preprocessd(channel_count, percentiles=(0, 100)), make_scan(channel_count))
    assert np.array_equal(image, [RAMP] * channel_count)


def test_preprocessd_scales_rgb_jointly_and_drops_declared_alpha():
    image = preprocess_scan(Preprocessd(3, percentiles=(0, 100)), make_scan(4, has_alpha=True))
    assert image.max(axis=(1, 2)).tolist() == [85, 170, 255]


@pytest.mark.parametrize(("model_count", "image_count"), [(1, 2), (3, 2), (3, 4), (2, 1), (2, 3), (4, 3), (4, 5)])
def test_preprocessd_rejects_other_channel_count(model_count, image_count):
    with pytest.raises(InputError, match=rf"a\.tif has a channel count of {image_count}"):
        Preprocessd(model_count).open_view(make_scan(image_count))


def test_strict_channels_rejects_gray_image():
    with pytest.raises(InputError, match="the model takes 3"):
        Preprocessd(3, strict_channels=True).open_view(make_scan(1))
