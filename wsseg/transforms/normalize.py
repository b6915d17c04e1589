"""Scaling a scan's intensities to the range that a network takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wsseg.data.intensity import AIR_HU, AIR_RANGE_HU, IntensityNormalization
from wsseg.io import Scan

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
PERCENTILE_PIXEL_COUNT = 2_000_000  # the percentiles of a larger scan are taken from a regular subsample
OUTPUT_RANGE = (-1, 3)
TAIL_SCALE = 0.5  # beyond [0, 1], a distance d becomes TAIL_SCALE * log(1 + d / TAIL_SCALE)
MAX_8_BIT_VALUE = 255


@dataclass(frozen=True)
class ChannelNormalizer:
    """Scales each channel linearly to [0, 1] between its bounds, and logarithmically beyond, so nothing is clipped.

    Attributes:
        lower_bounds, upper_bounds: (C,), in the scan's units.
        minimums: (C,), the values that lower ones are raised to.
    """

    lower_bounds: Tensor
    upper_bounds: Tensor
    minimums: Tensor

    @classmethod
    def fit_scan(cls, scan: Scan, normalizations: Sequence[IntensityNormalization]) -> ChannelNormalizer:
        """Return the normalizer of `scan` for a network that takes one channel for each of `normalizations`."""
        overview = scan.read_overview(PERCENTILE_PIXEL_COUNT)
        if all(normalization["kind"] == "full_range" for normalization in normalizations):
            channels = [overview] * len(normalizations)  # one range for all, to keep the hue
        else:
            overview = _convert_channels(overview, len(normalizations))
            channels = [overview[..., index % overview.shape[-1]] for index in range(len(normalizations))]
        bounds = [_compute_bounds(*pair) for pair in zip(channels, normalizations, strict=True)]
        minimums = [AIR_HU if normalization["kind"] == "hounsfield" else -np.inf for normalization in normalizations]
        lower_bounds, upper_bounds = torch.tensor(bounds, dtype=torch.float32).T
        return cls(lower_bounds, upper_bounds, torch.tensor(minimums, dtype=torch.float32))

    def normalize_pixels(self, pixels: np.ndarray) -> Tensor:
        """Map `pixels` (H, W, C) to a tensor (channels, H, W)."""
        channel_count = len(self.minimums)
        # Channels come first, since a short last axis is slow to broadcast over.
        channels = np.moveaxis(_convert_channels(pixels, channel_count), -1, 0)
        values = torch.from_numpy(np.broadcast_to(channels, (channel_count, *pixels.shape[:2])).astype(np.float32, "C"))
        lower_bounds, upper_bounds, minimums = (
            tensor[:, None, None] for tensor in (self.lower_bounds, self.upper_bounds, self.minimums)
        )
        ranges = upper_bounds - lower_bounds
        values.clamp_(min=minimums).sub_(lower_bounds).div_(ranges.masked_fill(ranges == 0, 1))
        minimum, maximum = values.aminmax()
        if minimum < 0 or maximum > 1:
            excess = values - values.clamp(0, 1)
            values.clamp_(0, 1).add_(excess.abs().div_(TAIL_SCALE).log1p_().copysign_(excess), alpha=TAIL_SCALE)
            values.clamp_(*OUTPUT_RANGE)
        return values

    def quantize_image(self, image: Tensor) -> Tensor:
        """Return the resized `image` as the network takes it."""
        return image


@dataclass(frozen=True)
class ClippingNormalizer:
    """Clips to a scan's percentiles and rounds to 8 bits, as the papers do. The channels of RGB share one range.

    Attributes:
        offsets, scales: (1,) or (C,), from the scan's units to [0, 255].
    """

    channel_count: int
    offsets: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit_scan(cls, scan: Scan, channel_count: int, percentiles: Sequence[float] | None) -> ClippingNormalizer:
        """Without `percentiles`, 8 and 16 bits keep their full range."""
        if scan.is_slide:
            pixels = scan.read_overview(PERCENTILE_PIXEL_COUNT)
        else:  # stored runs depend on this stride, which `read_overview` rounds up
            stride = round(math.sqrt(math.prod(scan.shape) / PERCENTILE_PIXEL_COUNT)) or 1
            pixels = scan.read_region(np.s_[:, ::stride, ::stride])
        channel_sets = [pixels] if channel_count in (1, 3) else np.split(pixels, channel_count, axis=-1)
        bounds = [
            _compute_percentiles(values, percentiles) if percentiles else _get_full_range(values)
            for values in channel_sets
        ]
        offsets = np.array([lower for lower, _ in bounds], np.float32)
        scales = np.array([MAX_8_BIT_VALUE / (upper - lower or 1) for lower, upper in bounds], np.float32)
        return cls(channel_count, offsets, scales)

    def normalize_pixels(self, pixels: np.ndarray) -> Tensor:
        """Map `pixels` (H, W, C) to a tensor (C or channels, H, W) in [0, 255]."""
        values = pixels.astype(np.float32)
        values -= self.offsets
        values *= self.scales
        return torch.from_numpy(_convert_channels(values, self.channel_count)).clamp_(0, MAX_8_BIT_VALUE).movedim(-1, 0)

    def quantize_image(self, image: Tensor) -> Tensor:
        """Return the resized `image` as the network takes it."""
        return image.round_().div_(MAX_8_BIT_VALUE)


def _convert_channels(values: np.ndarray, channel_count: int) -> np.ndarray:
    """Convert RGB (..., 3) to gray if `channel_count` is 1."""
    return values @ LUMA_WEIGHTS[:, None] if values.shape[-1] > channel_count else values


def _compute_bounds(values: np.ndarray, normalization: IntensityNormalization) -> tuple[float, float]:
    if normalization["kind"] == "full_range":
        return _get_full_range(values)
    bounds = (normalization["lower"], normalization["upper"])
    if normalization["kind"] == "hounsfield":
        return bounds
    if normalization.get("ignores_padding") and values.min() <= AIR_RANGE_HU[1] < 0 < values.max():
        values = values[values > AIR_RANGE_HU[1]]
    return _compute_percentiles(values, bounds)


def _get_full_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range of an unsigned type of 8 or 16 bits, and for other types the range of `values`."""
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return 0, np.iinfo(values.dtype).max
    return float(values.min()), float(values.max())


def _compute_percentiles(values: np.ndarray, percentiles: Sequence[float]) -> tuple[float, float]:
    lower, upper = np.percentile(values, percentiles, method="nearest").tolist()
    return (lower, upper) if upper > lower else (float(values.min()), float(values.max()))
