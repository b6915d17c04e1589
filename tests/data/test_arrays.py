import numpy as np
import pytest

from wsseg.data.arrays import convert_array_to_scan
from wsseg.errors import InputError


@pytest.mark.parametrize(
    ("last_axis_length", "channel_count", "expected_shape"),
    [(4, 3, (1, 8, 9, 3)), (4, 4, (1, 8, 9, 4)), (2, 2, (1, 8, 9, 2)), (5, 5, (1, 8, 9, 5)), (5, 1, (8, 9, 5, 1))],
)
def test_convert_array_to_scan_keeps_all_channels_of_the_model(last_axis_length, channel_count, expected_shape):
    scan = convert_array_to_scan(np.zeros((8, 9, last_axis_length)), channel_count=channel_count)
    assert scan.get_channels().shape == expected_shape


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4, 64])
def test_convert_array_to_scan_takes_volume_with_channels(channel_count):
    volume = np.random.default_rng(0).random((3, 8, 9, channel_count))
    scan = convert_array_to_scan(volume, (5, 2, 1), channel_count)
    assert np.array_equal(scan.get_channels(), volume)
    assert (scan.shape, scan.spacing, scan.is_2d) == ((3, 8, 9), (5, 2, 1), False)


@pytest.mark.parametrize("shape", [(8, 9), (5, 8, 9), (8, 9, 4), (5, 3, 8, 9), (1, 3, 8, 9, 5)])
def test_convert_array_to_scan_names_expected_shapes(shape):
    with pytest.raises(InputError, match=r"pass \(H, W, 5\) or \(slices, H, W, 5\)"):
        convert_array_to_scan(np.zeros(shape), channel_count=5)
