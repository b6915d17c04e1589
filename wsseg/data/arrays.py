"""Conversion between the arrays of the Python API and scans."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wsseg.data.fingerprint import GRAY_OR_RGB_COUNTS
from wsseg.data.labels import IGNORE
from wsseg.errors import InputError
from wsseg.io.formats import validate_pixels
from wsseg.io.formats.named_axes import MAX_COLOR_SAMPLE_COUNT
from wsseg.io.geometry import Geometry
from wsseg.io.scan import Scan, validate_size

ARRAY_DISPLAY_PATH = Path("the array")  # replaces the file path in error messages


def convert_array_to_scan(image: np.ndarray, spacing: Sequence[float] | None = None, channel_count: int = 1) -> Scan:
    """Return the scan of a 2D image (H, W) or (H, W, C), or of a volume (S, H, W) or (S, H, W, C).

    An array with three axes is a volume if its last axis is longer than 4, or if `spacing` has three values.

    Args:
        spacing: millimeters per pixel along each spatial axis.
        channel_count: of the model. Unless it is gray or RGB, the last axis must have this length.
    """
    is_gray_or_rgb = channel_count in GRAY_OR_RGB_COUNTS
    has_model_channels = image.ndim in (3, 4) and image.shape[-1] == channel_count
    is_gray_or_rgb_input = image.ndim in (2, 3) or image.shape[3:] in ((1,), (3,))
    if not has_model_channels and not (is_gray_or_rgb and is_gray_or_rgb_input):
        shapes = f"(H, W, {channel_count}) or (slices, H, W, {channel_count})"
        if channel_count == 1:
            shapes = "(H, W), (H, W, 3) or (slices, H, W)"
        raise InputError(f"image has shape {image.shape}. For this model, pass {shapes}.")
    validate_size(ARRAY_DISPLAY_PATH, image.shape)

    has_3d_spacing = spacing is not None and len(spacing) == 3
    if image.ndim == 3 and is_gray_or_rgb and (image.shape[2] > MAX_COLOR_SAMPLE_COUNT or has_3d_spacing):
        image = image[..., None]
    is_2d = image.ndim < 4
    pixels = np.atleast_3d(image)[None] if is_2d else image
    geometry = None if spacing is None else _build_geometry(spacing, spatial_dims=2 if is_2d else 3)
    has_alpha = is_gray_or_rgb and pixels.shape[-1] in (2, 4)
    return validate_pixels(Scan(ARRAY_DISPLAY_PATH, pixels, geometry, slice_axis=0, is_2d=is_2d, has_alpha=has_alpha))


def convert_slices_to_array(slices: np.ndarray, reference_image: Scan) -> np.ndarray:
    """Return `slices` (S, H, W, C) in the axis order of `reference_image`, without S if it is 2D or C if C is 1."""
    array = reference_image.reorient_from_slices(slices)
    if reference_image.is_2d:
        array = array[0]
    return array[..., 0] if array.shape[-1] == 1 else array


def convert_array_to_scribbles(scribbles: np.ndarray, image: Scan, class_count: int) -> np.ndarray:
    """Validate class indices that have the spatial shape of `image`, and return them as uint8 slices (S, H, W)."""
    volume_shape = image.pixels.shape[:3]
    expected_shape = volume_shape[1:] if image.is_2d else volume_shape
    if scribbles.shape != expected_shape or not np.isin(scribbles, [*range(class_count), IGNORE]).all():
        raise InputError(
            f"strokes should have shape {expected_shape}, "
            f"and hold class indices from 0 to {class_count - 1}, or {IGNORE} for unlabeled pixels."
        )
    if not (scribbles == IGNORE).any():
        raise InputError(f"Every pixel of strokes has a class. Use {IGNORE} for unlabeled pixels; 0 is background.")
    return image.reorient_to_slices(scribbles.astype(np.uint8).reshape(volume_shape))


def _build_geometry(spacing: Sequence[float], spatial_dims: int) -> Geometry:
    if len(spacing) != spatial_dims or not min(spacing) > 0:
        raise InputError(
            f"spacing is {spacing}. Pass a positive value in millimeters for each of the {spatial_dims} spatial axes."
        )
    slice_spacing = spacing[0] if spatial_dims == 3 else 1
    return Geometry.from_spacing((slice_spacing, spacing[-2], spacing[-1]))
