"""Settings that follow from the training cases and the hardware, the same for every method.

docs/recipes.md has each rule and its reason.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from wsseg.data.fingerprint import GRAY_OR_RGB_COUNTS, CaseFingerprint, choose_channel_count
from wsseg.data.intensity import IntensityNormalization, choose_normalization
from wsseg.data.symmetry import find_one_sided_classes

type SpatialDims = Literal[2, 3]


class SizeLimits(NamedTuple):
    """The lengths that depend on the hardware, in pixels.

    Attributes:
        max_object_length: images with longer objects are shrunk.
        max_patch_length: the edge of a square with the largest area of a patch's slice.
        batch_length: the edge of a square with the pixel count of a batch.
    """

    max_object_length: int
    max_patch_length: int
    batch_length: int


CPU_LIMITS = SizeLimits(42, 192, 272)
GPU_LIMITS = SizeLimits(96, 384, 1536)
PATCH_MULTIPLES = (8, 16, 16)  # of the slices, rows and columns
MIN_PATCH_SIZE = (8, 32, 32)
PATCH_SHRINK_FACTOR = 0.98
MIN_CONTEXT_LENGTH = 64  # in pixels
CONTEXT_FACTOR = 1.4  # a patch's length over the foreground's
MIN_FOREGROUND_OBJECTS = 2  # the foreground's least length, in objects' lengths
MAX_PARTIAL_PATCH_FRACTION = 0.25  # objects that need more of the slice than this get the largest patch
BATCH_SIZE_RANGES = {2: (4, 16), 3: (2, 4)}
VOLUME_BATCH_FACTOR = 2  # a 3D batch has this many times the pixels of a 2D one
MAX_OBJECTS_PER_PATCH = 4.6  # along an axis
NEIGHBOR_COUNT = 2
MAX_NEIGHBOR_ANISOTROPY = 1.5
MIN_ENCODER_PATCH_LENGTH = 128  # in pixels; below it, the encoder's coarse feature maps have almost no extent
MAX_SPACING_RATIO = 8  # headers whose spacings differ more from the median cannot all be true


@dataclass(frozen=True)
class Plan:
    """The settings of the default recipe that depend on the data.

    Attributes:
        is_rgb: whether the channels are the colors of an 8-bit photograph.
        strict_channels: whether three channels are different measurements, which a gray image cannot replace.
        spacing: millimeters per pixel within a slice, for scans that declare a spacing.
        slice_spacing: millimeters between slices, for a 3D network.
        scale: the zoom factor for scans without a spacing.
        patch_size: (H, W), or (S, H, W) for a 3D network.
        flip_axes: as in `Augment`.
        neighbor_count: the slices on each side that a 2D network takes as further channels.
    """

    spatial_dims: SpatialDims
    channel_count: int
    is_rgb: bool
    strict_channels: bool
    intensity_normalization: Sequence[IntensityNormalization]
    spacing: float | None
    slice_spacing: float | None
    scale: float
    patch_size: Sequence[int]
    batch_size: int
    flip_axes: Sequence[int]
    neighbor_count: int = 0

    @property
    def has_large_objects(self) -> bool:
        """Whether the objects are so large that the images are shrunk."""
        return self.scale < 1

    @property
    def anisotropy(self) -> float:
        """The spacing between slices over the spacing within them."""
        return self.slice_spacing / self.spacing if self.slice_spacing and self.spacing else 1.0


def derive_plan(
    fingerprints: Sequence[CaseFingerprint],
    is_gpu: bool,
    spatial_dims: SpatialDims = 2,
    channel_names: Sequence[str] = (),
) -> Plan:
    """Return the plan for the training cases that have `fingerprints`."""
    limits = GPU_LIMITS if is_gpu else CPU_LIMITS
    median_spacing = _find_median_spacing(fingerprints)
    zooms = np.ones((len(fingerprints), 3))  # from each case's grid to the median spacing
    if median_spacing is not None:
        zooms = np.array([fingerprint.spacing for fingerprint in fingerprints]) / median_spacing
    object_length = _find_median_object_length(fingerprints, zooms) or limits.max_object_length
    scale = _round_significant(min(1.0, limits.max_object_length / object_length))
    grid_shapes = np.array([fingerprint.shape for fingerprint in fingerprints]) * zooms * [1, scale, scale]
    spacing = None if median_spacing is None else _round_significant(median_spacing[1] / scale)
    slice_spacing = None
    if spacing and median_spacing is not None and spatial_dims == 3:
        slice_spacing = _round_significant(max(median_spacing[0], spacing))
        grid_shapes[:, 0] *= median_spacing[0] / slice_spacing

    patch_size = _choose_patch_size(fingerprints, grid_shapes, object_length * scale, limits)
    batch_pixel_count = limits.batch_length**2
    if spatial_dims == 3:
        batch_pixel_count *= VOLUME_BATCH_FACTOR
        anisotropy = slice_spacing / spacing if slice_spacing and spacing else 1.0
        patch_size = _extend_patch_to_3d(patch_size, grid_shapes, anisotropy, batch_pixel_count)
    return Plan(
        spatial_dims=spatial_dims,
        **_choose_channel_fields(fingerprints, channel_names),
        spacing=spacing,
        slice_spacing=slice_spacing,
        scale=scale,
        patch_size=patch_size.tolist(),
        batch_size=int(np.clip(round(batch_pixel_count / patch_size.prod()), *BATCH_SIZE_RANGES[spatial_dims])),
        flip_axes=_choose_flip_axes(fingerprints),
        neighbor_count=_choose_neighbor_count(fingerprints, median_spacing, scale) if spatial_dims == 2 else 0,
    )


def find_encoder_obstacle(
    patch_size: Sequence[int], slice_count: int, channel_count: int, has_large_objects: bool
) -> str | None:
    """Return why a pretrained 2D encoder does not suit such images, or None if it does."""
    if len(patch_size) == 3 or slice_count > 1:
        return "a volume's many slices train a faster network"
    if channel_count not in GRAY_OR_RGB_COUNTS:
        return "the images are neither gray nor RGB"
    if not has_large_objects or min(patch_size) < MIN_ENCODER_PATCH_LENGTH:
        return "a pretrained encoder is too coarse for these objects or patches"
    return None


def _find_median_spacing(fingerprints: Sequence[CaseFingerprint]) -> np.ndarray | None:
    """Return the median spacing along (S, H, W), with square pixels, or None unless every case has a plausible one."""
    if not all(fingerprint.spacing for fingerprint in fingerprints):
        return None
    spacings = np.array([fingerprint.spacing for fingerprint in fingerprints])
    pixel_spacing = np.median(spacings[:, 1:].min(1))
    if np.abs(np.log(spacings[:, 1:] / pixel_spacing)).max() >= np.log(MAX_SPACING_RATIO):
        return None
    return np.array([np.median(spacings[:, 0]), pixel_spacing, pixel_spacing])


def _find_median_object_length(fingerprints: Sequence[CaseFingerprint], zooms: np.ndarray) -> float | None:
    object_lengths = [
        fingerprint.object_length * zoom[1:].mean()
        for fingerprint, zoom in zip(fingerprints, zooms, strict=True)
        if fingerprint.object_length
    ]
    return float(np.median(object_lengths)) if object_lengths else None


def _choose_patch_size(
    fingerprints: Sequence[CaseFingerprint], grid_shapes: np.ndarray, object_length: float, limits: SizeLimits
) -> np.ndarray:
    """Return (H, W) of a patch that shows the foreground with some context, and is no larger than a typical slice."""
    slice_shape = _round_patch_size(np.median(grid_shapes[:, 1:], axis=0))
    foreground_shapes = [
        np.subtract(fingerprint.foreground_box[2:], fingerprint.foreground_box[:2]) * grid_shape[1:]
        for fingerprint, grid_shape in zip(fingerprints, grid_shapes, strict=True)
        if fingerprint.foreground_box
    ]
    # Points and dabs have a small bounding box, however large their objects are.
    foreground_length = max(np.percentile(foreground_shapes or slice_shape, 90), MIN_FOREGROUND_OBJECTS * object_length)
    context_length = max(MIN_CONTEXT_LENGTH, CONTEXT_FACTOR * foreground_length)
    patch_size = _round_patch_size(np.minimum(slice_shape, context_length))
    if patch_size.prod() > MAX_PARTIAL_PATCH_FRACTION * slice_shape.prod():
        patch_size = slice_shape
    # Small objects all over a large image need only their own surroundings.
    max_length = np.clip(MAX_OBJECTS_PER_PATCH * object_length, MIN_CONTEXT_LENGTH, limits.max_patch_length)
    return _limit_pixel_count(patch_size, int(_round_patch_size(np.full(2, max_length)).prod()))


def _extend_patch_to_3d(
    patch_size: np.ndarray, grid_shapes: np.ndarray, anisotropy: float, batch_pixel_count: int
) -> np.ndarray:
    """Return (S, H, W) of a patch that is about as deep as it is wide, and of which a batch can hold two."""
    depth = min(np.median(grid_shapes[:, 0]), patch_size.max() / anisotropy)
    return _limit_pixel_count(np.array([depth, *patch_size]), batch_pixel_count // BATCH_SIZE_RANGES[3][0], anisotropy)


def _limit_pixel_count(patch_size: np.ndarray, max_pixel_count: int, anisotropy: float = 1.0) -> np.ndarray:
    """Return `patch_size` rounded, with its physically longest axes shortened until it has `max_pixel_count`."""
    pixel_lengths = np.array([anisotropy, 1, 1][-len(patch_size) :])
    max_length = (patch_size * pixel_lengths).max()
    while True:
        limited_size = _round_patch_size(np.minimum(patch_size, max_length / pixel_lengths))
        if limited_size.prod() <= max_pixel_count:
            return limited_size
        max_length *= PATCH_SHRINK_FACTOR


def _choose_channel_fields(fingerprints: Sequence[CaseFingerprint], channel_names: Sequence[str]) -> dict[str, Any]:
    channel_count = choose_channel_count(fingerprints)
    has_color_names = "".join(name[:1] for name in channel_names).casefold() in ("", "rgb")
    is_rgb = (
        channel_count == 3
        and has_color_names
        and all(case.is_uint8 and (case.shape[0] == 1 or case.is_time_series) for case in fingerprints)
    )
    normalization: list[IntensityNormalization] = [{"kind": "full_range"}] * channel_count
    if not is_rgb:
        names = channel_names if len(channel_names) == channel_count else [""] * channel_count
        normalization = [
            # A gray image among colored ones has one channel.
            choose_normalization(
                [case.channel_statistics[index % len(case.channel_statistics)] for case in fingerprints], name
            )
            for index, name in enumerate(names)
        ]
    return {
        "channel_count": channel_count,
        "is_rgb": is_rgb,
        "strict_channels": not is_rgb
        and all(len(case.channel_statistics) == 3 == channel_count for case in fingerprints),
        "intensity_normalization": normalization,
    }


def _choose_flip_axes(fingerprints: Sequence[CaseFingerprint]) -> list[int]:
    """Return both axes, or none if a class keeps to one side: the images then have a fixed orientation."""
    class_positions = [fingerprint.class_positions for fingerprint in fingerprints]
    return [] if any(find_one_sided_classes(class_positions, axis) for axis in (0, 1)) else [0, 1]


def _choose_neighbor_count(
    fingerprints: Sequence[CaseFingerprint], median_spacing: np.ndarray | None, scale: float
) -> int:
    """Return how many slices on each side add context: none unless slices are about as close as pixels."""
    is_volume = all(case.shape[0] > 2 * NEIGHBOR_COUNT and not case.is_time_series for case in fingerprints)
    if not is_volume or median_spacing is None:
        return 0
    return NEIGHBOR_COUNT if median_spacing[0] / median_spacing[1] * scale < MAX_NEIGHBOR_ANISOTROPY else 0


def _round_patch_size(patch_size: np.ndarray) -> np.ndarray:
    multiples = np.array(PATCH_MULTIPLES[-len(patch_size) :])
    return np.maximum(np.round(patch_size / multiples).astype(int) * multiples, MIN_PATCH_SIZE[-len(patch_size) :])


def _round_significant(value: float) -> float:
    return float(f"{value:.3g}")
