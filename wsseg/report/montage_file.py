"""The PNG file in which `wsseg check` shows the scribbles."""

from pathlib import Path

import numpy as np
from PIL import Image

from wsseg.errors import InputError
from wsseg.io import Scan
from wsseg.io.formats import image_2d
from wsseg.io.overwrite import OverwritePolicy
from wsseg.io.provenance import OutputKind, format_marker

# Montages of earlier releases have no marker. They are recognized by this name and layout (in pixels).
UNMARKED_FILE_NAME = "wsseg-check.png"
UNMARKED_TILE_WIDTH = 256
UNMARKED_ROW_HEIGHT = 274
UNMARKED_LEGEND_LINE_HEIGHT = 18
UNMARKED_PADDING_HEIGHT = 6
UNMARKED_MAX_ROW_COUNT = 4


def validate_montage_path(path: Path) -> None:
    """Raise `InputError` if `path` exists and is not an earlier montage."""
    POLICY.validate_target(path)


def write_montage(montage: Image.Image, path: Path) -> None:
    """Write `montage` as a marked PNG file, whatever the suffix of `path`. It replaces only an earlier montage."""
    pixels = np.asarray(montage)[None]
    marker = format_marker(OutputKind.MONTAGE, pixels)
    with POLICY.write_output(path) as temporary_path:
        image_2d.write_pixels(temporary_path, pixels, Scan(path, pixels, is_2d=True), marker)


def _is_montage(path: Path) -> bool:
    try:
        marker = image_2d.read_marker(path)
        pixels = image_2d.read_scan(path, "image").pixels[0]
    except InputError, OSError, ValueError, Image.DecompressionBombError:
        return False
    if marker:
        return marker == format_marker(OutputKind.MONTAGE, pixels)
    return path.name == UNMARKED_FILE_NAME and _has_unmarked_layout(pixels)


def _has_unmarked_layout(pixels: np.ndarray) -> bool:
    """Return whether `pixels` (H, W, C) have the size of rows of tiles above a legend, and white margins."""
    height, width, _ = pixels.shape
    legend_heights = [
        height - UNMARKED_PADDING_HEIGHT - row_count * UNMARKED_ROW_HEIGHT
        for row_count in range(1, UNMARKED_MAX_ROW_COUNT + 1)
    ]
    has_legend = any(
        legend_height > 0 and legend_height % UNMARKED_LEGEND_LINE_HEIGHT == 0 for legend_height in legend_heights
    )
    has_white_margins = bool((pixels[0] == 255).all() and (pixels[-1] == 255).all() and (pixels[:, 0] == 255).all())
    return width % UNMARKED_TILE_WIDTH == 0 and has_legend and has_white_margins


POLICY = OverwritePolicy("montage (--sheet)", _is_montage)
