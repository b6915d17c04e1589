"""Decoding a region of a TIFF series from only the tiles or strips that it touches."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats import named_axes
from wsseg.io.lazy_pixels import LazyPixels

MAX_SEGMENT_BYTES = 2**27  # of one decoded tile or strip
CACHE_BYTES = 2**26  # of decoded segments for each level, since adjacent and overlapping regions share them
SEGMENT_ROW_COUNT = 64  # of the strips into which an uncompressed page is divided


def is_readable_by_region(series: Any) -> bool:
    """Return whether each page of `series` is a 2D image that is uncompressed or has small tiles or strips."""
    page = series.keyframe
    has_small_segments = math.prod(page.chunks) * page.dtype.itemsize <= MAX_SEGMENT_BYTES
    has_plain_pages = page.imagedepth == 1 and not series.is_truncated and series.axes.endswith(page.axes)
    return has_plain_pages and series.transform is None and (has_small_segments or _is_raw(page))


def open_series(path: Path, series: Any, axes: str, convert_pixels: Callable[[np.ndarray], np.ndarray]) -> LazyPixels:
    """Return the pixels of `series`, which has `axes`, with its pyramid. They stay readable after the file is closed.

    Args:
        convert_pixels: is applied to each decoded region (s, h, w, C), and keeps its shape.
    """
    levels = [level for level in series.levels[1:] if level.axes == series.axes and is_readable_by_region(level)]
    coarse_levels = [_open_level(path, level, axes, convert_pixels) for level in levels]
    return _open_level(path, series, axes, convert_pixels, coarse_levels)


def _open_level(
    path: Path,
    series: Any,
    axes: str,
    convert_pixels: Callable[[np.ndarray], np.ndarray],
    coarse_levels: Sequence[LazyPixels] = (),
) -> LazyPixels:
    page_axis_count = len(series.keyframe.axes)
    page_indices = np.arange(len(series)).reshape(*series.shape[:-page_axis_count], 1, 1)
    page_indices = named_axes.convert_to_scan_axes(page_indices, axes[:-page_axis_count] + "YX")[:, 0, 0]
    pages = [_Page(path, page) for page in series]
    plane_count, _, height, width, sample_count = series.keyframe.shaped  # a plane has one sample of each pixel
    channel_count = page_indices.shape[1] * plane_count * sample_count
    dtype = series.dtype
    segment_height, segment_width = pages[0].segment_shape
    segment_bytes = segment_height * segment_width * sample_count * dtype.itemsize
    read_segment = lru_cache(max(1, CACHE_BYTES // segment_bytes))(_Page.read_segment)

    def decode(slices: range, rows: range, columns: range) -> np.ndarray:
        shape = (len(slices), len(rows), len(columns))
        pixels = np.empty((*shape, page_indices.shape[1], plane_count, sample_count), dtype)
        column_overlaps = list(_iterate_overlaps(columns, segment_width))
        for tile_row, source_rows, target_rows in _iterate_overlaps(rows, segment_height):
            for index, page_index, plane in np.ndindex(len(slices), page_indices.shape[1], plane_count):
                page = pages[page_indices[slices[index], page_index]]
                for tile_column, source_columns, target_columns in column_overlaps:
                    segment = read_segment(page, plane, tile_row, tile_column)
                    pixels[index, target_rows, target_columns, page_index, plane] = segment[source_rows, source_columns]
        return convert_pixels(pixels.reshape(*shape, channel_count))

    converted_dtype = decode(range(0), range(0), range(0)).dtype
    return LazyPixels((len(page_indices), height, width, channel_count), converted_dtype, decode, coarse_levels)


class _Page:
    """The tiles or strips of one page. No file stays open, so threads and forked processes can share it."""

    def __init__(self, scan_path: Path, page: Any) -> None:
        keyframe = page.keyframe
        self._scan_path = scan_path
        self._path = Path(page.parent.filehandle.path)  # an OME-TIFF may have its pages in several files
        self._offsets = page.dataoffsets
        self._byte_counts = page.databytecounts
        self._plane_count, _, self._height, self._width, self._sample_count = keyframe.shaped
        self._dtype = keyframe.dtype
        self._decode = partial(keyframe.decode, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader)
        self._raw_dtype = self._dtype.newbyteorder(page.parent.byteorder) if _is_raw(page) else None
        if keyframe.is_tiled:
            self.segment_shape = (keyframe.tilelength, keyframe.tilewidth)
        else:
            self.segment_shape = (SEGMENT_ROW_COUNT if _is_raw(page) else keyframe.rowsperstrip, self._width)
        if np.add(self._offsets, self._byte_counts).max() > self._path.stat().st_size:
            raise InputError(f"{scan_path} cannot be read (it is truncated). Copy or export it again.")

    def read_segment(self, plane: int, tile_row: int, tile_column: int) -> np.ndarray:
        """Return a tile or strip (h, w, samples), or raise `InputError`."""
        try:
            if self._raw_dtype is None:
                segment = self._decode_segment(plane, tile_row, tile_column)
            else:
                segment = self._read_raw_rows(plane, tile_row * SEGMENT_ROW_COUNT)
        except Exception as error:  # each codec raises different exception types for damaged data
            raise InputError(f"{self._scan_path} cannot be read ({error}). Copy or export it again.") from error
        if segment.dtype.kind == "f" and not np.isfinite(segment).all():
            raise InputError(f"{self._scan_path} holds NaN or infinite values. Replace them, for example with 0.")
        return segment

    def _decode_segment(self, plane: int, tile_row: int, tile_column: int) -> np.ndarray:
        grid_shape = (math.ceil(self._height / self.segment_shape[0]), math.ceil(self._width / self.segment_shape[1]))
        index = (plane * grid_shape[0] + tile_row) * grid_shape[1] + tile_column
        if not (self._offsets[index] and self._byte_counts[index]):  # a sparse file omits its empty tiles
            return np.broadcast_to(np.zeros((), self._dtype), (*self.segment_shape, self._sample_count))
        with self._path.open("rb") as file:
            file.seek(self._offsets[index])
            content = file.read(self._byte_counts[index])
        return self._decode(content, index)[0][0]

    def _read_raw_rows(self, plane: int, first_row: int) -> np.ndarray:
        row_length = self._width * self._sample_count
        row_count = min(SEGMENT_ROW_COUNT, self._height - first_row)
        offset = self._offsets[0] + (plane * self._height + first_row) * row_length * self._dtype.itemsize
        values = np.fromfile(self._path, self._raw_dtype, row_count * row_length, offset=offset)
        return values.reshape(row_count, self._width, self._sample_count)


def _is_raw(page: Any) -> bool:
    """Return whether the file holds the bytes of the page's array, as one strip of any size may."""
    offsets = np.array(page.dataoffsets)
    is_contiguous = np.array_equal(offsets[1:], (offsets + page.databytecounts)[:-1])
    return page.keyframe.is_final and not page.keyframe.is_tiled and is_contiguous


def _iterate_overlaps(indices: range, segment_length: int) -> Iterator[tuple[int, slice, slice]]:
    """Yield each segment along an axis that has some of `indices`, and their spans in it and in `indices`."""
    position = 0
    while position < len(indices):
        segment_index, start = divmod(indices[position], segment_length)
        count = min(len(range(start, segment_length, indices.step)), len(indices) - position)
        stop = start + (count - 1) * indices.step + 1
        yield segment_index, slice(start, stop, indices.step), slice(position, position + count)
        position += count
