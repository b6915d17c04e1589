"""A scan's mask and maps, reduced from the probabilities of one tile at a time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from wsseg.errors import InputError
from wsseg.inference.inferers import entropy
from wsseg.inference.temperature import apply_temperature
from wsseg.io import Scan
from wsseg.io.blocks import Region
from wsseg.transforms.resize import iterate_restored_bands
from wsseg.transforms.tiles import Tile

# The normalized entropy, and the probability of the predicted class, which are calibrated; or a class index, for the
# network's own probability of that class.
type MapName = Literal["uncertainty", "confidence"] | int

MAX_FLOAT32_MAP_PIXEL_COUNT = 2**25  # a larger map is held in float16
MAX_CONFIDENCE_LEVEL = 255


@dataclass(frozen=True)
class Prediction:
    """One scan's segmentation. The arrays are (S, H, W), on the slices of `scan`.

    Attributes:
        mask: class indices.
        maps: those that were requested, from 0 to 1.
        case_uncertainty: the expected Dice loss, as in `SoftDiceStatistics`, or 1 if there is an `anomaly`.
        expected_dice: (classes,), as in `SoftDiceStatistics`.
        anomaly: how `scan` differs from the training images, if it is out of their distribution.
    """

    scan: Scan
    mask: np.ndarray
    maps: dict[MapName, np.ndarray]
    case_uncertainty: float
    expected_dice: np.ndarray
    anomaly: str | None


class SoftDiceStatistics:
    """Sums for the soft Dice of probabilities and their own argmax, which estimates a case's Dice without labels."""

    def __init__(self, class_count: int) -> None:
        # In float64, since float32 accumulates an error of several percent over millions of voxels.
        self._predicted_sizes = np.zeros(class_count)
        self._intersections = np.zeros(class_count)
        self._probability_sums = np.zeros(class_count)
        self._max_probabilities = np.zeros(class_count)

    def add_probabilities(self, probabilities: Tensor) -> None:
        """Add the pixels of `probabilities` (classes, S, H, W)."""
        class_count = len(probabilities)
        for plane in probabilities.unbind(1):
            values = plane.flatten(1)
            confidence, class_indices = _find_maxima(values)
            self._predicted_sizes += np.bincount(class_indices, minlength=class_count)
            self._intersections += np.bincount(class_indices, confidence, minlength=class_count)
            self._probability_sums += values.sum(1).cpu().numpy()
            self._max_probabilities = np.maximum(self._max_probabilities, values.amax(1).cpu().numpy())

    def compute_expected_dice(self) -> np.ndarray:
        """Return the soft Dice of each class, which is 0 for one that is not predicted."""
        return 2 * self._intersections / np.maximum(self._predicted_sizes + self._probability_sums, 1)

    def compute_expected_dice_loss(self) -> float:
        """Return the mean over the foreground classes. A class that is not predicted has its maximum probability."""
        losses = np.where(self._predicted_sizes > 0, 1 - self.compute_expected_dice(), self._max_probabilities)
        return float(losses[1:].mean())


class TileReducer:
    """Collects `mask`, `maps` and `statistics` for a grid of `shape` (S, H, W), and keeps no probabilities.

    Args:
        temperature: as in `apply_temperature`. `mask` and `confidence_levels` do not depend on it.
        has_confidence_levels: also collect `confidence_levels`, the probability of each pixel's class in 8 bits.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        class_count: int,
        map_names: Collection[MapName],
        temperature: float = 1.0,
        has_confidence_levels: bool = False,
    ) -> None:
        self._temperature = temperature
        self.mask = np.empty(shape, np.uint8)
        self.confidence_levels = np.empty(shape, np.uint8) if has_confidence_levels else None
        map_dtype = np.float32 if self.mask.size <= MAX_FLOAT32_MAP_PIXEL_COUNT else np.float16
        self.maps = {name: np.empty(shape, map_dtype) for name in map_names}
        self.statistics = SoftDiceStatistics(class_count)

    def add_tile(self, probabilities: Tensor, tile: Tile) -> None:
        """Fill the core of `tile` from its `probabilities` (classes, s, h, w) on the network's grid."""
        calibrated_probabilities = apply_temperature(probabilities, self._temperature)
        self._add_mask(probabilities, calibrated_probabilities, tile)
        core_probabilities = calibrated_probabilities[:, *tile.locate_core(probabilities.shape[1:])]
        if core_probabilities.numel():
            self.statistics.add_probabilities(core_probabilities)
        for name in self.maps.keys() - {"confidence"}:
            values = probabilities[name, None] if isinstance(name, int) else entropy(calibrated_probabilities[None])
            for region, band in iterate_restored_bands(values, tile):
                self.maps[name][region] = band[0].cpu().numpy()

    def _add_mask(self, probabilities: Tensor, calibrated_probabilities: Tensor, tile: Tile) -> None:
        # A pixel's most probable class has at least the mean probability, so the other classes need no resizing.
        is_candidate = probabilities.amax((1, 2, 3)) >= 0.999 / len(probabilities)
        class_indices = np.flatnonzero(is_candidate.cpu()).astype(np.uint8)
        if not len(class_indices):  # `amax` propagates NaN
            raise InputError("The network's output is not finite. Train again, with a lower learning rate.")
        # Bands are resized only as they are requested.
        calibrated_bands = _iterate_class_bands(calibrated_probabilities, is_candidate, tile)
        for region, band in _iterate_class_bands(probabilities, is_candidate, tile):
            confidence, positions = _find_maxima(band)
            self.mask[region] = class_indices.take(positions)
            if self.confidence_levels is not None:
                self.confidence_levels[region] = np.rint(confidence * MAX_CONFIDENCE_LEVEL)
            if "confidence" in self.maps:
                _, calibrated_band = next(calibrated_bands)
                calibrated_confidence = np.take_along_axis(calibrated_band.cpu().numpy(), positions[None], axis=0)[0]
                self.maps["confidence"][region] = np.minimum(calibrated_confidence, 1)


def _iterate_class_bands(probabilities: Tensor, is_selected: Tensor, tile: Tile) -> Iterator[tuple[Region, Tensor]]:
    yield from iterate_restored_bands(probabilities if is_selected.all() else probabilities[is_selected], tile)


def _find_maxima(values: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return `values.max(0)` as arrays, for at most 255 classes. On a CPU, this is four times as fast."""
    if not values.is_cpu:
        maximum = values.max(0)
        return maximum.values.cpu().numpy(), maximum.indices.cpu().numpy()
    array = values.numpy()
    maxima = array.max(0)
    ranks = (array == maxima).view(np.uint8)
    ranks *= np.arange(len(array), 0, -1, dtype=np.uint8).reshape(-1, *[1] * maxima.ndim)  # the first index wins a tie
    return maxima, len(array) - ranks.max(0)
