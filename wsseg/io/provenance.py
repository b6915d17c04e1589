"""The marker by which wsseg recognizes its own outputs. It is stored inside each file, so it moves with the file."""

import re
import zlib
from enum import StrEnum

import numpy as np

from wsseg.io.blocks import iterate_blocks
from wsseg.io.lazy_pixels import LazyPixels

MARKER_PATTERN = re.compile(r"wsseg ([a-z-]+) [0-9a-f]{8}")
HISTOGRAM_BIN_COUNT = 2**16
CHUNK_VALUE_COUNT = 2**22  # `bincount` copies its input to 64 bits


class OutputKind(StrEnum):
    """What an output contains."""

    PREDICTION = "prediction"
    MAP = "map"  # of uncertainty or confidence
    OVERLAY = "overlay"
    MONTAGE = "montage"  # of `wsseg check`
    SIMULATED_SCRIBBLES = "simulated-scribbles"
    EXPORT = "export"


def format_marker(kind: OutputKind, pixels: np.ndarray | LazyPixels) -> str:
    """Return the marker of an output with `pixels` (*spatial, C), at most 80 ASCII characters.

    It has a checksum of the histogram, which editing changes, and a format's axis order or dtype does not.
    """
    histogram = np.zeros(HISTOGRAM_BIN_COUNT, "<i8")
    for block in iterate_blocks(pixels.shape):
        values = pixels[block].ravel(order="K")
        for chunk in np.array_split(values, values.size // CHUNK_VALUE_COUNT + 1):
            counts = np.bincount(_convert_to_bins(chunk, kind))
            histogram[: len(counts)] += counts
    return format_content_marker(kind, np.trim_zeros(histogram, "b").tobytes())


def format_content_marker(kind: OutputKind, content: bytes) -> str:
    """Return a marker with the checksum of `content`, for an output that has no pixels."""
    return f"wsseg {kind} {zlib.crc32(content):08x}"


def parse_marker(text: str) -> OutputKind | None:
    """Return the kind that the marker `text` names, or None if `text` is no marker."""
    match = MARKER_PATTERN.fullmatch(text)
    return OutputKind(match[1]) if match and match[1] in OutputKind else None


def _convert_to_bins(values: np.ndarray, kind: OutputKind) -> np.ndarray:
    if values.dtype in (np.uint8, np.uint16):
        return values
    scale = 255 if kind == OutputKind.MAP else 1  # a map in [0, 1] has 8 bits once it is written as PNG
    return (values.astype(np.float32) * scale).round().clip(0, HISTOGRAM_BIN_COUNT - 1).astype(np.uint16)
