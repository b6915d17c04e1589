"""Dividing a large array into blocks, so that the temporary arrays of a computation stay small."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

BLOCK_VALUE_COUNT = 2**24
ROW_COUNT_MULTIPLE = 512  # a multiple of the usual tile heights, so that a file's tile is decoded once
MAX_BLOCK_VALUE_COUNT = 2**27  # reached only by a slide with many channels

type Region = tuple[slice, slice, slice]  # of the slices (S, H, W)


def iterate_blocks(shape: Sequence[int]) -> Iterator[Region]:
    """Yield regions of about `BLOCK_VALUE_COUNT` values that partition an array (S, H, W, ...).

    They are whole slices or whole rows, in C order, unless they would exceed `MAX_BLOCK_VALUE_COUNT` values.
    """
    _, height, width = shape[:3]
    channel_count = math.prod(shape[3:])
    row_count = max(1, BLOCK_VALUE_COUNT // (width * channel_count))
    slice_count = max(1, row_count // height)
    if row_count < height:
        row_count = max(1, row_count // ROW_COUNT_MULTIPLE) * ROW_COUNT_MULTIPLE
    column_count = max(1, MAX_BLOCK_VALUE_COUNT // (min(row_count, height) * channel_count))
    yield from product(
        split_axis(shape[0], slice_count), split_axis(height, row_count), split_axis(width, column_count)
    )


def split_axis(axis_length: int, block_length: int) -> list[slice]:
    """Return consecutive slices of `block_length` that cover an axis. The last may be shorter."""
    return [slice(start, min(start + block_length, axis_length)) for start in range(0, axis_length, block_length)]
