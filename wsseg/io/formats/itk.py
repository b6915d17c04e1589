"""NRRD, 3D Slicer segmentations and MetaImage, through SimpleITK."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import voxel_sizes

from wsseg.errors import InputError
from wsseg.io.formats.itk_files import NRRD_SUFFIXES, open_ascii_path, read_header_fields, write_image
from wsseg.io.formats.named_axes import validate_volume_axes
from wsseg.io.formats.slicer_segments import flatten_segments, format_segment_metadata, parse_segments
from wsseg.io.geometry import LPS_TO_RAS, MILLIMETERS_PER_UNIT, Geometry, compute_directions, is_identity_affine
from wsseg.io.scan import LABEL_KEYS, Scan, validate_size

SUFFIXES = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
MARKER_KEY = "wsseg"
# The fields of NRRD and of MetaImage, as `read_header_fields` names them.
SPACING_FIELDS = {"spacedirections", "spacings", "elementspacing", "elementsize"}
ORIENTATION_FIELDS = {"spacedirections", "transformmatrix", "rotation", "orientation", "offset", "position", "origin"}
UNIT_FIELDS = ("spaceunits", "units", "distanceunits")
SPATIAL_KINDS = {"domain", "space", "time", "???", "none"}  # of NRRD's axes
UNDECLARED_UNITS = ("", "?", "???")
SLICER_GEOMETRY_TOLERANCE = 1e-4  # relative


class ItkGeometry(NamedTuple):
    """An ITK image's geometry in LPS coordinates, for 2 or 3 axes.

    Attributes:
        direction: (axis count, axis count), with a column for each axis.
        units: the header's unit for each coordinate. If it declares none, they are millimeters.
    """

    origin: np.ndarray
    spacing: np.ndarray
    direction: np.ndarray
    units: Sequence[str] = ()

    def compute_affine(self) -> np.ndarray:
        """Return the RAS affine (4, 4), in the header's units."""
        axis_count = len(self.origin)
        lps_affine = np.eye(4)
        lps_affine[:axis_count, :axis_count] = self.direction * self.spacing
        lps_affine[:axis_count, 3] = self.origin
        return LPS_TO_RAS @ lps_affine


class _ImageBuffer:
    """Gives NumPy the pixels of a `SimpleITK.Image` without a copy. The array keeps this object, and so the image."""

    def __init__(self, image: Any) -> None:
        import SimpleITK as sitk

        self.image = image
        self.__array_interface__ = sitk.GetArrayViewFromImage(image).__array_interface__


def read_scan(path: Path, key: str) -> Scan:
    """Read the file as (X, Y, Z, C), where C is a pixel's components or a fourth axis. The header is an `ItkGeometry`.

    Where the segments of a 3D Slicer segmentation overlap, the smallest is kept, or none if `key` is "scribble".
    """
    fields = read_header_fields(path)
    _validate_channel_kind(path, fields)
    with open_ascii_path(path) as ascii_path:
        reader = _read_header(ascii_path)
        shape = (*reader.GetSize(), reader.GetNumberOfComponents())
        validate_size(path, shape)
        spatial_axes = _select_spatial_axes(reader.GetSize(), has_orientation=not ORIENTATION_FIELDS.isdisjoint(fields))
        channel_axes = [axis for axis in range(reader.GetDimension()) if axis not in spatial_axes]
        spatial_shape = (*(shape[axis] for axis in spatial_axes), 1, 1)[:3]
        segments = parse_segments(path, {name: reader.GetMetaData(name) for name in reader.GetMetaDataKeys()})
        volume_count = math.prod(shape[axis] for axis in channel_axes)
        if segments is None:  # a segmentation has a component for each layer of overlapping segments
            validate_volume_axes(path, (*spatial_shape, volume_count, shape[-1]), key)
        array = np.asarray(_ImageBuffer(reader.Execute()))

    # ITK's arrays have the axes in reverse order, followed by the components.
    stored_pixels = np.moveaxis(array.reshape(*shape[-2::-1], shape[-1]).T, 0, -1)
    pixels = stored_pixels.transpose(*spatial_axes, *channel_axes, -1).reshape(*spatial_shape, -1)
    header = _get_itk_geometry(reader, spatial_axes)._replace(units=_parse_units(fields, len(spatial_axes)))
    geometry = _build_geometry(header, fields)
    if key in LABEL_KEYS:
        geometry = geometry.discard_identity_spacing()
    scan = Scan(path, pixels, geometry, header, has_alpha="RGBA" in fields.get("kinds", ""))
    if segments is None:
        return scan
    segment_numbers = flatten_segments(pixels, segments, is_dense=key != "scribble")
    return replace(scan, pixels=segment_numbers, segments=[(segment.name, segment.value) for segment in segments])


def get_output_suffix(reference_image: Scan) -> str:
    """Return the suffix of `reference_image`."""
    return reference_image.path.suffix.lower()


def write_pixels(path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
    """Write `pixels` (X, Y, Z, 1) with the geometry and units of `reference_image`."""
    header = reference_image.header
    array = pixels[..., 0].T.astype(np.float32 if pixels.dtype == np.float16 else pixels.dtype, copy=False)
    image = _build_image(array[0] if len(header.origin) == 2 else array, header, {MARKER_KEY: marker})
    write_image(image, path, _format_unit_line(path, header.units))


def read_marker(path: Path) -> str:
    """Return the header's field `MARKER_KEY`."""
    with open_ascii_path(path) as ascii_path:
        reader = _read_header(ascii_path)
    return reader.GetMetaData(MARKER_KEY) if reader.HasMetaDataKey(MARKER_KEY) else ""


def write_slicer_labels(
    path: Path, slices: np.ndarray, reference_image: Scan, segment_names: Sequence[str] = (), marker: str = ""
) -> None:
    """Write labels (S, H, W) with the geometry that 3D Slicer gives `reference_image`, which may have any format.

    Args:
        segment_names: if not empty, the file is a segmentation in which the value `n` is `segment_names[n - 1]`.
    """
    metadata = format_segment_metadata(slices, segment_names) if segment_names else {}
    array = reference_image.reorient_from_slices(slices)
    write_image(_build_slicer_image(array, reference_image, metadata | {MARKER_KEY: marker}), path)


def write_slicer_image(path: Path, scan: Scan) -> None:
    """Write the channels of `scan`, which may have any format, with the geometry that `write_slicer_labels` uses."""
    channels = scan.get_channels()
    dtype = {"b1": "u1", "f2": "f4"}.get(channels.dtype.str[1:], channels.dtype.str[1:])  # in native byte order
    array = channels[..., 0] if channels.shape[-1] == 1 else channels
    write_image(_build_slicer_image(array.astype(dtype, copy=False), scan, {}), path)


def has_slicer_geometry(scan: Scan) -> bool:
    """Return whether ITK, and so 3D Slicer, reads the file of `scan` on the voxel grid of `write_slicer_labels`."""
    try:
        with open_ascii_path(scan.path) as ascii_path:
            reader = _read_header(ascii_path)
    except RuntimeError:
        return False
    axis_count = reader.GetDimension()
    shape = scan.pixels.shape[:3] if scan.axes.startswith("x") else scan.pixels.shape[2::-1]
    if axis_count > 3 or (*reader.GetSize(), 1)[:3] != shape:
        return False
    affine = _get_itk_geometry(reader, range(axis_count)).compute_affine()
    tolerance = SLICER_GEOMETRY_TOLERANCE * voxel_sizes(affine).min()
    return np.allclose(affine, _get_slicer_affine(scan), rtol=SLICER_GEOMETRY_TOLERANCE, atol=tolerance)


def _read_header(file: str) -> Any:
    """Return a `SimpleITK.ImageFileReader` that has read the header of `file`, and no pixels."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(file)
    reader.ReadImageInformation()
    return reader


def _validate_channel_kind(path: Path, fields: Mapping[str, str]) -> None:
    """Raise `InputError` if a NRRD axis has no direction, and a kind that makes ITK take it for a spatial one."""
    directions = re.findall(r"none|\(.*?\)", fields.get("spacedirections", ""))
    if "none" in directions and set(fields.get("kinds", "").lower().split()) <= SPATIAL_KINDS:
        kinds = " ".join("list" if direction == "none" else "domain" for direction in directions)
        raise InputError(f"{path} does not declare its channel axis. Save it with the header field `kinds: {kinds}`.")


def _select_spatial_axes(shape: Sequence[int], has_orientation: bool) -> list[int]:
    """Return the indices of at most three axes, by leaving out axes of length 1 from the last, and then the channels.

    Channels are the last axis. In a bare array, as pynrrd saves it, they are the first if that is shorter.
    """
    axes = list(range(len(shape)))
    for axis in reversed(range(len(shape))):
        if len(axes) > 3 and shape[axis] == 1:
            axes.remove(axis)
    return axes[-3:] if not has_orientation and shape[axes[0]] < shape[axes[-1]] else axes[:3]


def _get_itk_geometry(reader: Any, axes: Sequence[int]) -> ItkGeometry:
    direction = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))[:, axes]
    coordinates = np.sort(np.argsort(-np.linalg.norm(direction, axis=1))[: len(axes)])  # those that `axes` span
    origin = np.take(reader.GetOrigin(), coordinates)
    return ItkGeometry(origin, np.take(reader.GetSpacing(), axes), direction[coordinates])


def _parse_units(fields: Mapping[str, str], axis_count: int) -> list[str]:
    """Return the declared unit of each coordinate, or []. NRRD quotes one for each axis, and MetaImage has one."""
    for text in filter(None, map(fields.get, UNIT_FIELDS)):
        names = re.findall(r'"([^"]*)"', text) or text.split()
        units = [name for name in names if name not in UNDECLARED_UNITS]
        if units:
            return (units + units[-1:] * axis_count)[:axis_count]
    return []


def _format_unit_line(path: Path, units: Sequence[str]) -> str:
    """Return the header line that declares `units`, if they are lengths. Other text is not copied."""
    if not units or not all(unit.casefold() in MILLIMETERS_PER_UNIT for unit in units):
        return ""
    if path.suffix.lower() in NRRD_SUFFIXES:
        return "space units: " + " ".join(f'"{unit}"' for unit in units)
    return f"DistanceUnits = {units[0]}"


def _build_geometry(header: ItkGeometry, fields: Mapping[str, str]) -> Geometry:
    factors = [MILLIMETERS_PER_UNIT.get(unit.casefold()) for unit in header.units]
    to_millimeters = np.ones(4)
    to_millimeters[: len(factors)] = [factor or 1 for factor in factors]
    affine = header.compute_affine()
    return Geometry(
        np.diag(to_millimeters) @ affine,
        has_orientation=not ORIENTATION_FIELDS.isdisjoint(fields),
        has_spacing=not SPACING_FIELDS.isdisjoint(fields) and all(factors),
        millimeters_per_unit=float(to_millimeters[0]),
        is_identity=is_identity_affine(affine),
    )


def _get_slicer_affine(scan: Scan) -> np.ndarray:
    """Return the RAS affine of the indices (x, y, z) of `scan`."""
    affine = (scan.geometry or Geometry.from_spacing((1, 1, 1))).get_itk_affine()
    return affine if scan.axes.startswith("x") else affine[:, [2, 1, 0, 3]]


def _build_slicer_image(array: np.ndarray, scan: Scan, metadata: Mapping[str, str]) -> Any:
    """Return `array`, whose first three axes are those of `scan.pixels`, as a 3D `SimpleITK.Image`."""
    lps_affine = LPS_TO_RAS @ _get_slicer_affine(scan)
    geometry = ItkGeometry(lps_affine[:3, 3], voxel_sizes(lps_affine), compute_directions(lps_affine))
    return _build_image(array.swapaxes(0, 2) if scan.axes.startswith("x") else array, geometry, metadata)


def _build_image(array: np.ndarray, geometry: ItkGeometry, metadata: Mapping[str, str]) -> Any:
    """Return `array` ([Z,] Y, X[, C]) as a `SimpleITK.Image`, with the fields of `metadata` that are not empty."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(array, isVector=array.ndim > len(geometry.origin))
    image.SetOrigin(geometry.origin.tolist())
    image.SetSpacing(geometry.spacing.tolist())
    image.SetDirection(geometry.direction.ravel().tolist())
    for key, value in metadata.items():
        if value:
            image.SetMetaData(key, value)
    return image
