"""The statistics of a scan's intensities, and the normalization that follows from them for each channel."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

import numpy as np

from wsseg.data.labels.statistics import is_foreground
from wsseg.io.scan import Scan

PERCENTILES = (0.5, 99.5)
FOREGROUND_PERCENTILES = (5, 95)  # so that a scribble's slip into fat or bone does not widen a CT's window
STATISTICS_PIXEL_COUNT = 200_000
MAX_STATISTICS_SLICE_COUNT = 16
MAX_CT_SLICE_PIXELS = 2**22
AIR_HU = -1000  # anything lower is padding or noise, and counts as air
AIR_RANGE_HU = (-1100, -900)
SPARSE_RANGE_HU = (-500, -300)  # between lung and fat, where a CT has few voxels
FAT_RANGE_HU = (-200, -30)
SOFT_TISSUE_RANGE_HU = (-200, 200)
MIN_TISSUE_FRACTION = 0.02
WINDOW_MARGIN_FRACTION = 0.25  # of the foreground's intensity range, on each side
MIN_WINDOW_WIDTH_HU = 20


class IntensityNormalization(TypedDict):
    """How one channel is scaled, so that `lower` becomes 0 and `upper` becomes 1.

    Attributes:
        kind: "hounsfield" has its bounds in Hounsfield units, and "percentiles" in percentiles of each scan.
            "full_range" takes the range of an unsigned 8-bit or 16-bit type, and has no bounds.
        ignores_padding: exclude a CT's air and padding from the percentiles. The training images had neither.
    """

    kind: Literal["hounsfield", "percentiles", "full_range"]
    lower: NotRequired[float]
    upper: NotRequired[float]
    ignores_padding: NotRequired[bool]


class ChannelStatistics(TypedDict):
    """The statistics of one channel of one case.

    Attributes:
        foreground_range: the `FOREGROUND_PERCENTILES` of the pixels with a foreground label, if the case could be a CT.
    """

    resembles_ct: bool
    has_negative_values: bool
    foreground_range: list[float] | None


def compute_channel_statistics(scan: Scan, labels: np.ndarray) -> list[ChannelStatistics]:
    """Return the statistics of each channel of `scan`, whose `labels` are (S, H, W)."""
    if scan.pixels.dtype == np.uint8 or np.prod(scan.shape[1:]) > MAX_CT_SLICE_PIXELS:
        return [{"resembles_ct": False, "has_negative_values": False, "foreground_range": None}] * scan.channel_count
    values = scan.read_overview(STATISTICS_PIXEL_COUNT).reshape(-1, scan.channel_count)
    foreground_values = _collect_foreground_values(scan, labels)
    return [
        {
            "resembles_ct": _resembles_ct(channel),
            "has_negative_values": bool(channel.min() < 0),
            "foreground_range": np.percentile(foreground, FOREGROUND_PERCENTILES).tolist() if len(foreground) else None,
        }
        for channel, foreground in zip(values.T, foreground_values.T, strict=True)
    ]


def choose_normalization(statistics: Sequence[ChannelStatistics], channel_name: str = "") -> IntensityNormalization:
    """Return one channel's normalization, from its `statistics` in each training case and the name that it declares."""
    foreground_ranges = [case["foreground_range"] for case in statistics if case["foreground_range"]]
    is_ct = channel_name.casefold() == "ct" or np.mean([case["resembles_ct"] for case in statistics]) >= 0.5
    if not (is_ct and foreground_ranges):
        ignores_padding = not any(case["has_negative_values"] for case in statistics)
        return {
            "kind": "percentiles",
            "lower": PERCENTILES[0],
            "upper": PERCENTILES[1],
            "ignores_padding": ignores_padding,
        }
    lower_bounds, upper_bounds = np.maximum(foreground_ranges, AIR_HU).T
    lower = np.percentile(lower_bounds, 10)
    upper = np.percentile(upper_bounds, 90)
    half_width = max((0.5 + WINDOW_MARGIN_FRACTION) * (upper - lower), MIN_WINDOW_WIDTH_HU / 2)
    center = (lower + upper) / 2
    return {"kind": "hounsfield", "lower": round(center - half_width), "upper": round(center + half_width)}


def _collect_foreground_values(scan: Scan, labels: np.ndarray) -> np.ndarray:
    """Return the values (N, C) of the foreground labels in some evenly spaced slices."""
    values = [np.empty((0, scan.channel_count))]
    slice_indices = [index for index, label_slice in enumerate(labels) if is_foreground(label_slice).any()]
    for index in slice_indices[:: len(slice_indices) // MAX_STATISTICS_SLICE_COUNT + 1]:
        values.append(scan.read_region(np.s_[index : index + 1, :, :])[0][is_foreground(labels[index])])
    return np.concatenate(values)


def _resembles_ct(values: np.ndarray) -> bool:
    """Return whether `values` have soft tissue in Hounsfield units, beside either air or fat."""

    def compute_fraction(bounds: tuple[int, int]) -> float:
        return float(np.mean((values >= bounds[0]) & (values <= bounds[1])))

    padding_fraction = float(np.mean(values == values.min())) if values.min() < AIR_RANGE_HU[0] else 0.0
    air_fraction = compute_fraction(AIR_RANGE_HU) + padding_fraction
    if air_fraction > max(MIN_TISSUE_FRACTION, 2 * compute_fraction(SPARSE_RANGE_HU)):
        return compute_fraction(SOFT_TISSUE_RANGE_HU) > MIN_TISSUE_FRACTION
    is_integer = np.array_equal(values, np.round(values))
    return (
        is_integer
        and compute_fraction(FAT_RANGE_HU) > MIN_TISSUE_FRACTION
        and compute_fraction(SOFT_TISSUE_RANGE_HU) > 0.5
    )
