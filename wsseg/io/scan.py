"""A 2D image or a volume as read from a file, and its view as a stack of 2D slices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import orientations
from nibabel.affines import voxel_sizes

from wsseg.errors import InputError
from wsseg.io.blocks import Region
from wsseg.io.geometry import Geometry, is_sheared
from wsseg.io.lazy_pixels import LazyPixels

LABEL_KEYS = ("label", "scribble")  # the values of `read_scan`'s `key` for a dense mask and for scribbles
MAX_PIXELS = 80_000_000  # per 2D image
MAX_SLIDE_PIXELS = 1_600_000_000  # per TIFF that is read by region; its labels are in memory, at one byte each
MAX_VOXELS = 300_000_000  # per volume, summed over its channels
MIN_SLICE_SPACING_RATIO = 1.5  # the largest spacing over the median, from which that axis is the slice axis
IDENTITY_ORIENTATION = np.array([[0, 1], [1, 1], [2, 1]])


@dataclass(frozen=True, eq=False)
class Scan:
    """The pixels and geometry of one file.

    Attributes:
        pixels: (*spatial, C), with three spatial axes in the file's order, which `axes` names. A 2D image is
            (1, H, W, C). Those of a large TIFF stay in the file, so read image data with `read_region`.
        geometry: of the three spatial axes, if the file declares any.
        header: what the format module needs to write another file with the same geometry.
        palette: the RGBA colors (256, 4) that `pixels` index, for an indexed image.
        is_lossy: whether the file's compression changes values.
        segments: the name and stored value of each segment of a 3D Slicer segmentation. `pixels` number them from 1.
        slice_axis: the axis of `pixels` that indexes the slices, if the user set it.
        is_2d: whether the source is a 2D image or a video frame, as opposed to a volume, even of one slice.
        has_alpha: whether the file declares the last channel to be opacity. Otherwise every channel is data.
        is_time_series: whether the slices are frames in time, as in a cine loop, which has no volume.
        exif_orientation: the EXIF orientation, from 1 to 8, that the reader has applied to `pixels`. 1 is upright.
        is_slide: whether the file is a TIFF that is pyramidal or read by region, whose masks are tiled TIFF files.
    """

    path: Path
    pixels: np.ndarray | LazyPixels
    geometry: Geometry | None = None
    header: Any = None
    palette: np.ndarray | None = None
    is_lossy: bool = False
    segments: list[tuple[str, int]] | None = None
    slice_axis: int | None = None
    is_2d: bool = False
    has_alpha: bool = False
    is_time_series: bool = False
    exif_orientation: int = 1
    is_slide: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.pixels, LazyPixels) and not np.array_equal(self.orientation, IDENTITY_ORIENTATION):
            raise InputError(
                f"{self.path} is read by region, so slice_axis must be 0, not {self.slice_axis}. "
                "Remove `slice_axis` from dataset.yaml."
            )

    @property
    def axes(self) -> str:
        """A letter for each axis of `pixels`: "xyzc" for volume formats and DICOM, and "zyxc" for raster formats.

        x, y and z are the file's columns, rows and slices, whichever anatomical directions they have, and c is the
        channel. A time series has t in place of z.
        """
        axes = "zyxc"
        if self.geometry and not self.is_2d and (self.geometry.has_orientation or self.geometry.affine[0, 0]):
            axes = "xyzc"
        return axes.replace("z", "t") if self.is_time_series else axes

    @property
    def affine(self) -> np.ndarray | None:
        """The affine of `geometry`, if there is one."""
        return self.geometry.affine if self.geometry else None

    @cached_property
    def orientation(self) -> np.ndarray:
        """A nibabel orientation (3, 2): each stored axis's index in (slice, row, column), and -1 if it is flipped.

        It depends on the anatomical directions, so the same volume has the same slices in any stored axis order.
        """
        orientation = IDENTITY_ORIENTATION.copy()
        slice_axis = self.slice_axis
        if self.affine is not None:
            stored_orientation = orientations.io_orientation(self.affine)
            orientation = orientations.ornt_transform(stored_orientation, orientations.axcodes2ornt("SPL")).astype(int)
            # An axis of length 1 is the slice axis, whatever its spacing.
            spacing = np.where(np.equal(self.pixels.shape[:3], 1), np.inf, voxel_sizes(self.affine))
            if slice_axis is None and spacing.max() >= MIN_SLICE_SPACING_RATIO * np.median(spacing):
                slice_axis = int(spacing.argmax())
        if slice_axis is not None:
            # Move `slice_axis` to index 0, and keep the order of the other two axes.
            orientation[orientation[:, 0] < orientation[slice_axis, 0], 0] += 1
            orientation[slice_axis, 0] = 0
        return orientation

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of slices, rows and columns: (S, H, W)."""
        slice_count, height, width = (self.pixels.shape[axis] for axis in self.orientation[:, 0].argsort())
        return slice_count, height, width

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """Millimeters between slices, rows and columns, or None if the file declares none.

        The distance between sheared slices is measured along their normal, so the product is the volume of a voxel.
        """
        if self.geometry is None or not self.geometry.has_spacing:
            return None
        steps = self.geometry.affine[:3, self.orientation[:, 0].argsort()]
        spacing = np.linalg.norm(steps, axis=0)
        if is_sheared(self.geometry.affine):
            spacing[0] = abs(np.linalg.det(steps)) / (spacing[1] * spacing[2])
        return tuple(spacing.tolist())

    @property
    def channel_count(self) -> int:
        """The number of channels that `get_channels` returns."""
        return 3 if self.palette is not None else self.pixels.shape[-1] - self.has_alpha

    def get_colors(self) -> np.ndarray:
        """Return `pixels`, or for an indexed image their RGBA colors (*spatial, 4)."""
        return np.asarray(self.pixels) if self.palette is None else self.palette[self.pixels[..., 0]]

    def get_channels(self) -> np.ndarray:
        """Return all of the image data (*spatial, C): `pixels` with a palette applied, and without alpha."""
        if isinstance(self.pixels, LazyPixels):
            validate_size(self.path, self.pixels.shape)
        return self._select_channels(np.asarray(self.pixels))

    def read_region(self, region: Region, max_downsampling: float = 1.0) -> np.ndarray:
        """Return the image data (s, h, w, C) in `region` of the slices (S, H, W). It may be a view of `pixels`.

        Args:
            max_downsampling: permits a pyramidal file to return the same extent from a coarser level, with up to this
                many times fewer rows and columns.
        """
        if isinstance(self.pixels, LazyPixels):
            return self._select_channels(self.pixels.read_downsampled(region, max_downsampling))
        return self._select_channels(self.reorient_to_slices(self.pixels)[region])

    def read_overview(self, max_pixel_count: int, slices: slice = np.s_[:]) -> np.ndarray:
        """Return a regular subsample (s, h, w, C) of the image data, with at most about `max_pixel_count` pixels.

        Args:
            slices: the slices to include. Only rows and columns are subsampled.
        """
        slice_count = len(range(self.shape[0])[slices])

        def compute_stride(shape: Sequence[int]) -> int:
            return math.ceil(math.sqrt(slice_count * shape[1] * shape[2] / max_pixel_count))

        stride = compute_stride(self.shape)
        if not isinstance(self.pixels, LazyPixels):
            return self.read_region(np.s_[slices, ::stride, ::stride])
        level = self.pixels.select_level(stride)
        stride = compute_stride(level.shape)
        return self._select_channels(level[slices, ::stride, ::stride])

    def reorient_to_slices(self, array: np.ndarray) -> np.ndarray:
        """Return a view (S, H, W, ...) of `array`, whose first three axes are those of `pixels`."""
        return orientations.apply_orientation(array, self.orientation)

    def reorient_from_slices(self, array: np.ndarray) -> np.ndarray:
        """Return a view of `array` (S, H, W, ...) in the axis order of `pixels`."""
        axes = self.orientation[:, 0].argsort()
        return orientations.apply_orientation(array, np.column_stack([axes, self.orientation[axes, 1]]))

    def _select_channels(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[..., : self.channel_count] if self.palette is None else self.palette[:, :3][pixels[..., 0]]


def validate_size(path: Path, shape: Sequence[int], max_value_count: int = MAX_VOXELS) -> None:
    """Raise `InputError` if `shape` has more than `max_value_count` elements. Call it before decoding any pixels."""
    if math.prod(int(axis_length) for axis_length in shape) > max_value_count:
        shape_text = "×".join(str(axis_length) for axis_length in shape if axis_length != 1)
        raise InputError(
            f"{path} is {shape_text}, which exceeds the limit of {max_value_count:,} values. Crop it or split it."
        )
