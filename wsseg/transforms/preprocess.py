"""From a scan to the network's input, one tile at a time. Training and prediction share it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from monai.transforms import Transform
from pydantic import NonNegativeInt, PositiveFloat

from wsseg.data.fingerprint import GRAY_OR_RGB_COUNTS
from wsseg.data.intensity import IntensityNormalization
from wsseg.errors import InputError
from wsseg.io import Scan, read_scan
from wsseg.transforms.normalize import OUTPUT_RANGE, ChannelNormalizer, ClippingNormalizer
from wsseg.transforms.scan_view import ResampledScanView, ScanView
from wsseg.transforms.tiles import Tile, choose_tile_strides, split_into_tiles

MAX_AREA_ZOOM = 100
MAX_SLICE_ZOOM = 100
MIN_GRID_LENGTH = 16


@dataclass
class Preprocessd(Transform):
    """Normalizes a scan's intensities, and resamples it to the network's grid.

    As a dictionary transform it reads `image`, a path or a `Scan`, and leaves `scan` and the whole `image`
    (channels, S, H, W). The trainer and the segmenter call `open_view`, and read one tile at a time.

    Args:
        channels: the channel count. Gray (1) and RGB (3) are converted to each other, unless `strict_channels` is true.
        size: the height and width of every slice.
        spacing: millimeters per pixel within a slice. For a scan that declares a spacing, it overrides `size`.
        percentiles: those of each scan that become 0 and 1, with clipping and in 8 bits. It overrides `normalization`.
        slice_axis: the axis of a volume's array that holds its slices. By default its geometry decides.
        scale: the zoom factor of a slice, if neither `spacing` nor `size` applies.
        normalization: one for each channel. Without it and `percentiles`, 8 and 16 bits keep their full range.
        spatial_dims: of the network. A 2D network takes a volume by slices.
        slice_spacing: millimeters between slices, for a 3D network.
        neighbors: the number of slices on each side that a 2D network takes as further channels.
    """

    channels: int
    size: Sequence[int] | None = None
    spacing: PositiveFloat | None = None
    percentiles: Sequence[float] | None = None
    slice_axis: int | None = None
    scale: PositiveFloat = 1.0
    normalization: Sequence[IntensityNormalization] | None = None
    strict_channels: bool = False
    spatial_dims: Literal[2, 3] = 2
    slice_spacing: PositiveFloat | None = None
    neighbors: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.neighbors and self.spatial_dims == 3:
            raise InputError(f"neighbors is {self.neighbors}, which needs a 2D network. Set spatial_dims to 2.")
        if self.size and len(self.size) != 2:
            raise InputError(f"size is {list(self.size)}. Set it to a slice's height and width, such as 256,256.")
        if self.normalization and len(self.normalization) != self.channels:
            # `channels` was overridden, to convert between gray and RGB.
            self.normalization = [self.normalization[0]] * self.channels

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scan = data["image"]
        if not isinstance(scan, Scan):
            scan = self.read(scan if isinstance(scan, Path) else Path(scan))
        view = self.open_view(scan)
        (tile,) = split_into_tiles(view.shape, view.grid_shape, view.grid_shape, margins=(0, 0, 0))
        return {**data, "scan": scan, "image": view.read_tile(tile)}

    @property
    def input_channel_count(self) -> int:
        """The number of channels that the network takes."""
        return self.channels * (2 * self.neighbors + 1)

    @property
    def value_range(self) -> Sequence[float]:
        """The bounds of the network's input, or none if they are unknown."""
        kinds = {normalization["kind"] for normalization in self.normalization or ()}
        return (0, 1) if self.percentiles or kinds <= {"full_range"} else OUTPUT_RANGE

    def read(self, path: Path) -> Scan:
        """Read the scan at `path`, with this transform's `slice_axis`."""
        return read_scan(path, slice_axis=self.slice_axis)

    def open_view(self, scan: Scan) -> ScanView:
        """Return `scan` as the network sees it, or raise `InputError` if its channels or its spacing do not fit."""
        self._validate_channel_count(scan)
        normalizer: ChannelNormalizer | ClippingNormalizer
        if self.normalization and not self.percentiles:
            normalizer = ChannelNormalizer.fit_scan(scan, self.normalization)
        else:
            normalizer = ClippingNormalizer.fit_scan(scan, self.channels, self.percentiles)
        return ResampledScanView(scan, self._compute_grid_shape(scan), normalizer, self.channels)

    def split_view(
        self, view: ScanView, margins: Sequence[int], max_pixel_count: int, batch_pixel_count: int
    ) -> list[Tile]:
        """Return the tiles of `view`.

        Args:
            margins: the context around a tile, along each of the network's spatial axes.
            max_pixel_count: of one input of the network. A slice that is resized to `size` is never split.
            batch_pixel_count: of the slices that one tile holds for a 2D network.
        """
        spatial_shape = view.grid_shape[-self.spatial_dims :]
        if self.size and spatial_shape == tuple(self.size):
            max_pixel_count = math.prod(self.size)
        strides = choose_tile_strides(spatial_shape, margins, max_pixel_count)
        if self.spatial_dims == 2:
            tile_shape = np.minimum(strides + np.multiply(margins, 2), spatial_shape)
            strides = [max(1, batch_pixel_count // int(tile_shape.prod())), *strides]
            margins = [self.neighbors, *margins]
        return split_into_tiles(view.shape, view.grid_shape, strides, margins)

    def _compute_grid_shape(self, scan: Scan) -> tuple[int, ...]:
        slice_count, *slice_shape = scan.shape
        if not (self.spacing and scan.spacing):
            return slice_count, *(self.size or (max(1, round(length * self.scale)) for length in slice_shape))
        grid_shape = [max(1, round(extent / self.spacing)) for extent in np.multiply(slice_shape, scan.spacing[1:])]
        is_too_small = max(grid_shape) < min(MIN_GRID_LENGTH, max(slice_shape) / 10)
        if is_too_small or math.prod(grid_shape) > MAX_AREA_ZOOM * math.prod(slice_shape):
            raise InputError(
                f"{scan.path} has pixels of {scan.spacing[1]:g} mm, but the model works at {self.spacing:g} mm. "
                "Check the spacing in its header."
            )
        if self.slice_spacing and self.spatial_dims == 3 and slice_count > 1:
            slice_zoom = scan.spacing[0] / self.slice_spacing
            if not 1 / MAX_SLICE_ZOOM <= slice_zoom <= MAX_SLICE_ZOOM:
                raise InputError(
                    f"{scan.path} has slices {scan.spacing[0]:g} mm apart, but the model works at "
                    f"{self.slice_spacing:g} mm. Check the spacing in its header."
                )
            slice_count = max(1, round(slice_count * slice_zoom))
        return slice_count, *grid_shape

    def _validate_channel_count(self, scan: Scan) -> None:
        is_convertible = self.channels in GRAY_OR_RGB_COUNTS and not self.strict_channels
        accepted_counts = GRAY_OR_RGB_COUNTS if is_convertible else (self.channels,)
        if scan.channel_count not in accepted_counts:
            raise InputError(
                f"{scan.path} has a channel count of {scan.channel_count}, but the model takes "
                f"{' or '.join(map(str, accepted_counts))}. Export it with the channels of the training images."
            )
