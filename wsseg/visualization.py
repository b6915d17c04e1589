"""Rendering slices, label overlays and montages as 8-bit RGB images."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib import colormaps, ft2font, get_data_path
from matplotlib.colors import hsv_to_rgb
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from wsseg.data.fingerprint import GRAY_OR_RGB_COUNTS
from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.data.labels.statistics import downsample_scribbles
from wsseg.io.blocks import iterate_blocks
from wsseg.io.scan import Scan

# tab20's dark colors, then its light ones. Background is blue, and class 1 is green, which contrasts with tissue.
TAB20_INDICES = np.r_[0, 4, 2, 6:20:2, 1:20:2]
DISTINCT_COLORS = (np.array(colormaps["tab20"](TAB20_INDICES))[:, :3] * 255).astype(np.uint8)
CLASS_COLORS = DISTINCT_COLORS[np.arange(256) % len(DISTINCT_COLORS)]
CONTRAST_PERCENTILES = (0.5, 99.5)
MASK_ALPHA = 128
FIRST_CHANNEL_HUE = 5 / 6  # magenta, so that the second of two channels is green
MAX_SLIDE_VALUE_COUNT = 3 * 4096**2  # of the overview that shows a slide, counting at least three channels
MAX_CONTRAST_VALUE_COUNT = 2**22  # of the subsample from which the percentiles are computed

TILE_PIXELS = 256
TILE_SOURCE_PIXEL_COUNT = 1024**2  # suffices for an image that is then resized to a tile
TEXT_LINE_PIXELS = 18
MARGIN_PIXELS = 2
FONT_PIXELS = 12
MIN_COLUMN_COUNT = 2
MAX_TEXT_LENGTH = 80  # in characters; more never fit the width of a tile
DEFAULT_FONT_PATH = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def convert_slice_to_rgb(image: np.ndarray) -> np.ndarray:
    """Return an 8-bit slice (C, H, W) as (H, W, 3). Unless it is gray or RGB, each channel gets a hue."""
    channel_count = len(image)
    if channel_count in GRAY_OR_RGB_COUNTS:
        pixels = np.moveaxis(image, 0, -1)
        return pixels if channel_count == 3 else pixels.repeat(3, axis=-1)
    composite = np.zeros((*image.shape[1:], 3), np.uint8)
    for channel_index, channel in enumerate(image):
        hue = (FIRST_CHANNEL_HUE + channel_index / channel_count) % 1
        color_table = (np.arange(256)[:, None] * hsv_to_rgb((hue, 1, 1))).round().astype(np.uint8)
        composite = np.maximum(composite, color_table[channel])
    return composite


def render_slice(scan: Scan, index: int, max_pixel_count: int | None = None) -> np.ndarray:
    """Return slice `index` as (h, w, 3), with all of its channels. `convert_slice_to_uint8` determines its size."""
    return convert_slice_to_rgb(convert_slice_to_uint8(scan, index, max_pixel_count))


def convert_slice_to_uint8(scan: Scan, index: int, max_pixel_count: int | None = None) -> np.ndarray:
    """Return slice `index` as (C, h, w), with `CONTRAST_PERCENTILES` at 0 and 255.

    An 8-bit gray or RGB 2D image is unchanged. Three channels that are 2D or 8-bit count as RGB, and share their
    percentiles. Other channels, such as MRI sequences, have their own.

    Args:
        max_pixel_count: a larger slice is subsampled. By default only a slide is, to `MAX_SLIDE_VALUE_COUNT` values.
    """
    if max_pixel_count is None:
        max_pixel_count = (
            MAX_SLIDE_VALUE_COUNT // max(3, scan.channel_count) if scan.is_slide else math.prod(scan.shape)
        )
    pixels = scan.read_overview(max_pixel_count, np.s_[index : index + 1])
    is_gray_or_rgb = scan.channel_count in GRAY_OR_RGB_COUNTS
    is_uint8 = pixels.dtype == np.uint8
    if not (is_gray_or_rgb and scan.is_2d and is_uint8):
        pixels = _stretch_contrast(pixels, is_per_channel=not (is_gray_or_rgb and (scan.is_2d or is_uint8)))
    return np.moveaxis(pixels[0], -1, 0)


def _stretch_contrast(pixels: np.ndarray, is_per_channel: bool) -> np.ndarray:
    """Return `pixels` (1, H, W, C) in 8 bits, with `CONTRAST_PERCENTILES` at 0 and 255."""
    stride = math.ceil(math.sqrt(pixels.size / MAX_CONTRAST_VALUE_COUNT))
    sampled_pixels = pixels[0, ::stride, ::stride].astype(np.float32)
    lower_bounds, upper_bounds = np.percentile(
        sampled_pixels, CONTRAST_PERCENTILES, axis=(0, 1) if is_per_channel else None
    )
    scales = 255 / np.where(upper_bounds > lower_bounds, upper_bounds - lower_bounds, 1)
    stretched_pixels = np.empty(pixels.shape, np.uint8)
    for block in iterate_blocks(pixels.shape):
        values = (pixels[block] - lower_bounds) * scales
        stretched_pixels[block] = values.clip(0, 255, out=values)
    return stretched_pixels


def subsample_slice(values: np.ndarray, spatial_shape: tuple[int, ...]) -> np.ndarray:
    """Return the labels or map `values` (H, W) at the smaller `spatial_shape`, by nearest neighbor."""
    if values.shape == spatial_shape:
        return values
    rows, columns = (
        (2 * np.arange(length) + 1) * source_length // (2 * length)
        for source_length, length in zip(values.shape, spatial_shape, strict=True)
    )
    return values[np.ix_(rows, columns)]


def sample_uniform_subset[T](items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced items, starting with the first."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def overlay_scribbles(rgb_image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `rgb_image` (h, w, 3) with the class colors of the scribbles `labels` (H, W), which may be larger.

    The scribbles are dilated, so that they remain visible in a tile of a montage.
    """
    labels = downsample_scribbles(labels, rgb_image.shape[:2])
    dilated_labels = ndimage.minimum_filter(labels, 1 + max(labels.shape) // TILE_PIXELS)
    labels = np.where(labels == IGNORE, dilated_labels, labels)
    return np.where((labels != IGNORE)[..., None], CLASS_COLORS[labels], rgb_image)


def overlay_mask(rgb_image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `rgb_image` (h, w, 3) blended with the foreground colors of the uint8 `labels` (H, W), of any size."""
    labels = subsample_slice(labels, rgb_image.shape[:2])
    alpha_table = [0 if index in (BACKGROUND, IGNORE) else MASK_ALPHA for index in range(256)]
    overlay = np.empty(rgb_image.shape, np.uint8)
    for _, rows, columns in iterate_blocks((1, *overlay.shape)):
        label_image = Image.fromarray(labels[rows, columns])
        alpha = label_image.point(alpha_table)
        label_image.putpalette(CLASS_COLORS.tobytes())
        composite = Image.composite(label_image.convert("RGB"), Image.fromarray(rgb_image[rows, columns]), alpha)
        overlay[rows, columns] = np.asarray(composite)
    return overlay


def render_heatmap(values: np.ndarray) -> np.ndarray:
    """Return `values` (H, W) in [0, 1] as colors (H, W, 3) from black to yellow."""
    return colormaps["inferno"](values, bytes=True)[..., :3]


def render_tile_grid(
    tiles: Sequence[tuple[str, np.ndarray]], column_count: int, class_names: Sequence[str]
) -> Image.Image:
    """Return the montage of `tiles`, wrapped into rows of `column_count`."""
    rows = [tiles[start : start + column_count] for start in range(0, len(tiles), column_count)]
    return render_montage(rows, class_names)


def render_montage(rows: Sequence[Sequence[tuple[str, np.ndarray]]], class_names: Sequence[str]) -> Image.Image:
    """Return rows of tiles, each a caption and an RGB image (H, W, 3), above a legend of the class colors."""
    column_count = max(MIN_COLUMN_COUNT, *map(len, rows))
    row_height = TEXT_LINE_PIXELS + TILE_PIXELS
    legend_top = len(rows) * row_height + 2 * MARGIN_PIXELS
    legend_height = TEXT_LINE_PIXELS * math.ceil(len(class_names) / column_count)
    montage = Image.new("RGB", (column_count * TILE_PIXELS, legend_top + legend_height + MARGIN_PIXELS), "white")
    draw = ImageDraw.Draw(montage)

    for row_index, row in enumerate(rows):
        for column_index, (caption, rgb_image) in enumerate(row):
            left = column_index * TILE_PIXELS + MARGIN_PIXELS
            top = row_index * row_height
            montage.paste(_resize_to_tile(rgb_image), (left, top + TEXT_LINE_PIXELS))
            _draw_text(draw, (left, top + MARGIN_PIXELS), caption, TILE_PIXELS - 2 * MARGIN_PIXELS)

    for class_index, class_name in enumerate(class_names):
        row_index, column_index = divmod(class_index, column_count)
        left = column_index * TILE_PIXELS + MARGIN_PIXELS
        top = legend_top + row_index * TEXT_LINE_PIXELS
        draw.rectangle((left, top, left + FONT_PIXELS, top + FONT_PIXELS), tuple(CLASS_COLORS[class_index]))
        _draw_text(draw, (left + TEXT_LINE_PIXELS, top), class_name, TILE_PIXELS - TEXT_LINE_PIXELS - 2 * MARGIN_PIXELS)
    return montage


def _draw_text(draw: ImageDraw.ImageDraw, position: tuple[int, int], text: str, max_width: int) -> None:
    """Draw `text` in a font that has its glyphs, or else transliterated, with its middle elided to fit `max_width`."""
    text = unicodedata.normalize("NFC", text)  # macOS decomposes the accented letters of file names
    font_path = next((path for path in _list_font_paths() if set(map(ord, text)) <= _read_code_points(path)), None)
    if font_path is None:
        font_path = DEFAULT_FONT_PATH
        text = "".join(map(_transliterate_character, text))
    font = ImageFont.truetype(font_path, FONT_PIXELS)
    elided_text = text
    kept_length = min(len(text), MAX_TEXT_LENGTH) // 2
    while font.getlength(elided_text) > max_width:
        kept_length -= 1
        elided_text = f"{text[:kept_length]}…{text[-kept_length:]}"
    draw.text(position, elided_text, "black", font)


def _list_font_paths() -> Iterator[str]:
    """Yield the font that matplotlib ships, and then the installed fonts, which are searched only on demand."""
    yield DEFAULT_FONT_PATH
    yield from _find_system_fonts()


@cache
def _find_system_fonts() -> list[str]:
    """Return the installed fonts, regular sans-serif ones first. LastResort, whose glyphs are boxes, is omitted."""
    from matplotlib.font_manager import findSystemFonts  # its first import indexes all fonts

    font_paths = [path for path in findSystemFonts() if "lastresort" not in path.lower()]
    return sorted(font_paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path))


@cache
def _read_code_points(font_path: str) -> frozenset[int]:
    """Return the code points that a font has glyphs for, or none if it is damaged or cannot be scaled."""
    try:
        ImageFont.truetype(font_path, FONT_PIXELS)
        return frozenset(ft2font.FT2Font(font_path).get_charmap())
    except OSError, RuntimeError:
        return frozenset()


def _transliterate_character(character: str) -> str:
    """Return `character` if the default font has it, or else its spelling in ASCII, such as pinyin."""
    if ord(character) in _read_code_points(DEFAULT_FONT_PATH):
        return character
    from anyascii import anyascii

    return anyascii(character) or f"<{ord(character):X}>"


def _resize_to_tile(rgb_image: np.ndarray) -> Image.Image:
    height, width = rgb_image.shape[:2]
    scale = (TILE_PIXELS - 2 * MARGIN_PIXELS) / max(height, width)
    size = [max(1, round(axis_length * scale)) for axis_length in (width, height)]
    return Image.fromarray(rgb_image).resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)
