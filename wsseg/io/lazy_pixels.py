"""Pixels that stay in their file, and are decoded by region."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wsseg.io.blocks import Region


@dataclass(frozen=True, eq=False)
class LazyPixels:
    """An array (S, H, W, C). Indexing it with three slices decodes that region; any other use decodes all of it.

    Attributes:
        decode: returns the pixels (s, h, w, C) of the given slice, row and column indices.
        coarse_levels: the other levels of a pyramid, from fine to coarse.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    decode: Callable[[range, range, range], np.ndarray]
    coarse_levels: Sequence[LazyPixels] = ()

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple) and len(key) == 3 and all(isinstance(item, slice) for item in key):
            return self.decode(*(range(length)[item] for item, length in zip(key, self.shape, strict=False)))
        return np.asarray(self)[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :, :], dtype)

    def read_downsampled(self, region: Region, max_downsampling: float) -> np.ndarray:
        """Return the extent of `region` from the coarsest level that is downsampled by at most `max_downsampling`.

        Each edge is rounded to the nearest pixel edge of that level. The steps of `region` apply at that level.
        """
        level = self.select_level(max_downsampling)
        if level is self:
            return self[region]
        row_factor, column_factor = self._get_downsampling_factors(level)
        rows = _scale_span(region[1], self.shape[1], level.shape[1], row_factor)
        columns = _scale_span(region[2], self.shape[2], level.shape[2], column_factor)
        return level[region[0], rows, columns]

    def select_level(self, max_downsampling: float) -> LazyPixels:
        """Return the coarsest level that is downsampled by at most `max_downsampling`."""
        levels = (
            level for level in self.coarse_levels if max(self._get_downsampling_factors(level)) <= max_downsampling
        )
        return [self, *levels][-1]

    def _get_downsampling_factors(self, level: LazyPixels) -> list[float]:
        """Return the factors of rows and columns. They are an integer if the size of `level` is a rounded quotient."""
        lengths = np.array(self.shape[1:3])
        factors = lengths / level.shape[1:3]
        integer_factor = round(factors[lengths.argmax()])
        is_rounded_quotient = (np.abs(lengths / integer_factor - level.shape[1:3]) < 1).all()
        return [integer_factor] * 2 if is_rounded_quotient else factors.tolist()


def _scale_span(span: slice, axis_length: int, level_length: int, factor: float) -> slice:
    """Return the pixels of a level, at least one, that cover `span` of the full resolution."""
    start, stop, step = span.indices(axis_length)
    level_start = min(round(start / factor), level_length - 1)
    return slice(level_start, max(round(stop / factor), level_start + 1), step)
