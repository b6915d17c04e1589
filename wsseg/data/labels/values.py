"""The raw pixel values of a label file: integers or colors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.errors import InputError

LabelValue = int | str  # an integer pixel value, or a color such as "#ff0000"
TRANSPARENT = "transparent"
UNDECLARED = 254  # the temporary label, during decoding, of a pixel whose value is not declared
MAX_UINT8 = 255
MAX_UINT16 = 65535
INTEGER_TOLERANCE_RANGE = (0.02, 0.25)  # of the distance within which a floating-point pixel is rounded to an integer
MIN_OPACITY_FRACTION = 0.05  # of the translucent pixels, from which an alpha value is a brush's opacity
MAX_DISTINCT_VALUE_COUNT = 1000


def convert_to_rgb(value: LabelValue) -> tuple[int, ...]:
    """Return the (red, green, blue) components of a color. An integer is a gray value."""
    return tuple(bytes.fromhex(value[1:])) if isinstance(value, str) else (value,) * 3


def convert_to_label_value(pixel: Sequence[float]) -> LabelValue:
    """Return "#rrggbb" if the channels of `pixel` differ, and otherwise an integer, or a string if it is fractional."""
    if len(set(pixel)) > 1:
        return "#{:02x}{:02x}{:02x}".format(*map(int, pixel))
    return int(pixel[0]) if float(pixel[0]).is_integer() else f"{pixel[0]:g}"


def has_color_values(values: Iterable[LabelValue]) -> bool:
    """Return whether any of `values` is a color."""
    return any(isinstance(value, str) for value in values)


def pack_channels(pixels: np.ndarray) -> np.ndarray:
    """Return one number for each pixel of `pixels` (..., 1 or 3). Three channels are packed as 0xRRGGBB."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    return (
        pixels[..., 0].astype(np.int32) << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2].astype(np.int32)
    )


def get_label_pixels(
    distinct_pixels: DistinctPixels, declared_values: Sequence[LabelValue] = (), apply_palette: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return what each distinct value of a label file stands for (N, C), and whether it is transparent (N,).

    C is 3 if the file is in color, and otherwise 1.

    Args:
        declared_values: the encoding's values. They determine whether a palette image yields its indices or its colors.
        apply_palette: yield the colors of a palette image in any case.
    """
    scan = replace(distinct_pixels.scan, pixels=distinct_pixels.values[None, None])
    pixel_counts = distinct_pixels.pixel_counts
    pixels = scan.get_channels()[0, 0]
    if pixels.shape[-1] > 1:
        if all(np.array_equal(pixels[..., 0], pixels[..., index]) for index in range(1, pixels.shape[-1])):
            pixels = pixels[..., :1]
        elif pixels.shape[-1] != 3:
            raise InputError(
                f"{scan.path} has {pixels.shape[-1]} channels, but labels are one value or one RGB color per pixel. "
                "Save it with one channel, or save each channel as a mask named after its class."
            )
        if _has_16_bit_colors(pixels, declared_values):
            pixels = (pixels >> 8).astype(np.uint8)
    transparency_mask = np.zeros(len(pixels), bool)
    if scan.has_alpha or scan.palette is not None:
        transparency_mask = _find_transparent_pixels(pixels, scan.get_colors()[0, 0, :, -1], pixel_counts)
    if scan.palette is not None and not (apply_palette or has_color_values(declared_values)):
        opaque_pixels = pixels[~transparency_mask]
        if _has_labels_in_palette_indices(distinct_pixels, opaque_pixels, declared_values):
            pixels = distinct_pixels.values
    if pixels.dtype.kind == "f":
        pixels = _round_near_integers(pixels)
    return pixels, transparency_mask


def count_values(distinct_pixels: DistinctPixels, apply_palette: bool = False) -> Counter[LabelValue]:
    """Return the pixel counts of the `MAX_DISTINCT_VALUE_COUNT` most frequent values, and of `TRANSPARENT`.

    Args:
        apply_palette: count the colors of a palette image, even if its indices could be the labels.
    """
    pixels, transparency_mask = get_label_pixels(distinct_pixels, apply_palette=apply_palette)
    opaque_pixels = pixels[~transparency_mask]
    _, first_indices, indices = np.unique(pack_channels(opaque_pixels), return_index=True, return_inverse=True)
    counts = np.bincount(indices, distinct_pixels.pixel_counts[~transparency_mask]).astype(np.int64)
    pixel_counts: Counter[LabelValue] = Counter()
    for index in counts.argsort()[::-1][:MAX_DISTINCT_VALUE_COUNT]:
        value = convert_to_label_value(opaque_pixels[first_indices[index]].tolist())
        pixel_counts[value] = int(counts[index])
    if transparency_mask.any():
        pixel_counts[TRANSPARENT] = int(distinct_pixels.pixel_counts[transparency_mask].sum())
    return pixel_counts


def _find_transparent_pixels(pixels: np.ndarray, alpha: np.ndarray, pixel_counts: np.ndarray) -> np.ndarray:
    """Return where `alpha` is at most half of the brush's opacity, which may differ between the colors of `pixels`."""
    transparency_mask = alpha <= alpha.max() / 2
    translucency_mask = transparency_mask & (alpha > 0)
    translucent_values, indices = np.unique(alpha[translucency_mask], return_inverse=True)
    translucent_counts = np.bincount(indices, pixel_counts[translucency_mask])
    brush_opacities = translucent_values[translucent_counts > MIN_OPACITY_FRACTION * translucent_counts.sum()]
    if not len(brush_opacities):
        return transparency_mask

    # The soft edge of an opaque brush also has frequent alpha values, but they are not the maximum of its color.
    visible_mask = alpha > 0
    visible_alpha = alpha[visible_mask]
    colors, color_indices = np.unique(pack_channels(pixels[visible_mask]), return_inverse=True)
    max_alpha = np.zeros(len(colors), alpha.dtype)
    np.maximum.at(max_alpha, color_indices, visible_alpha)
    opacities = np.where(np.isin(max_alpha, brush_opacities), max_alpha, alpha.max())
    transparency_mask[visible_mask] = visible_alpha <= opacities[color_indices] / 2
    return transparency_mask


def _has_16_bit_colors(pixels: np.ndarray, declared_values: Sequence[LabelValue]) -> bool:
    """Return whether an RGB file's samples span 16 bits, as opposed to storing class values or 8-bit colors."""
    if pixels.dtype != np.uint16 or pixels.max() <= MAX_UINT8:
        return False
    if pixels.shape[-1] == 3 or has_color_values(declared_values):
        return True
    if any(isinstance(value, int) and value > MAX_UINT8 for value in declared_values):
        return False
    return bool(pixels.max() == MAX_UINT16 or not (pixels % (MAX_UINT16 // MAX_UINT8)).any())


def _round_near_integers(pixels: np.ndarray) -> np.ndarray:
    """Round the values within one 8-bit step of an integer. A NIfTI header's slope turns 1 into 1.004, for example."""
    tolerance = np.clip(np.ptp(pixels) / MAX_UINT8, *INTEGER_TOLERANCE_RANGE)
    rounded_pixels = pixels.round()
    return np.where(np.abs(pixels - rounded_pixels) <= tolerance, rounded_pixels, pixels)


def _has_labels_in_palette_indices(
    palette_indices: DistinctPixels, opaque_pixels: np.ndarray, declared_values: Sequence[LabelValue]
) -> bool:
    """Return whether a palette image stores its labels as indices, with colors that are only for display.

    An image editor may instead store a grayscale label image as a palette. The gray values are then the labels.
    """
    is_gray = opaque_pixels.shape[-1] == 1
    if not declared_values:
        return not is_gray
    if is_gray and np.isin(opaque_pixels, declared_values).all():
        return False
    is_declared = np.isin(palette_indices.values[:, 0], declared_values)
    return bool(np.average(is_declared, weights=palette_indices.pixel_counts) > 0.5)
