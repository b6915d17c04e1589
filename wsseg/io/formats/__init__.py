"""Reading and writing scans in any registered format.

To add a format, write a module in this package with the members of `ScanFormat`, and list it in `FORMATS`.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats import dicom, hdf5, image_2d, itk, nifti, tiff
from wsseg.io.formats.channel_files import ChannelFiles, read_channel_files
from wsseg.io.formats.named_axes import validate_channel_count
from wsseg.io.formats.unsupported import UNSUPPORTED_FORMATS, ZARR_METADATA_NAMES, ZARR_SUFFIX
from wsseg.io.provenance import OutputKind, format_marker, parse_marker
from wsseg.io.scan import Scan


class ScanFormat(Protocol):
    """The members of a format module. mypy checks each module in `FORMATS` against them."""

    @property
    def SUFFIXES(self) -> tuple[str, ...]:
        """The format's file suffixes, in lower case and with the leading dot."""

    def read_scan(self, path: Path, key: str) -> Scan:
        """Read `path`, after `validate_size` on its header. `key` selects the array of a file that has several.

        An exception other than `InputError` is reported as a damaged file.
        """

    def get_output_suffix(self, reference_image: Scan) -> str:
        """Return the suffix of the file that `write_pixels` writes for a scan that this module has read."""

    def write_pixels(self, path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
        """Write `pixels` (*spatial, C), in the axis order of `reference_image.pixels`, with that scan's geometry.

        Nothing else of the reference's header is copied. `marker` is stored in a text field, unless it is empty.
        """

    def read_marker(self, path: Path) -> str:
        """Return the text field in which `write_pixels` stores its marker, or "". It decodes no pixels."""


FORMATS: tuple[ScanFormat, ...] = (image_2d, tiff, nifti, itk, dicom, hdf5)

SUFFIX_TO_FORMAT = {suffix: scan_format for scan_format in FORMATS for suffix in scan_format.SUFFIXES}
READABLE_SUFFIXES = ", ".join(SUFFIX_TO_FORMAT)
# Image formats without a module. Discovery includes such files, so that they are reported instead of skipped.
UNSUPPORTED_SUFFIXES = tuple(UNSUPPORTED_FORMATS)
RECOGNIZED_SUFFIXES = frozenset([*SUFFIX_TO_FORMAT, *UNSUPPORTED_SUFFIXES])


def get_format_suffix(path: Path) -> str:
    """Return the longest registered or unsupported suffix of `path` in lower case, or "" if it has none."""
    name = path.name.lower()
    suffixes = (name[index:] for index, character in enumerate(name) if character == ".")
    return next((suffix for suffix in suffixes if suffix in RECOGNIZED_SUFFIXES), "")


def read_scan(path: Path, key: str = "image", slice_axis: int | None = None) -> Scan:
    """Read a 2D image, a volume, a DICOM series' directory or `ChannelFiles`, or raise `InputError`.

    Args:
        key: "image", "label" or "scribble". It names the array in a file that has several, and the last two are read
            as their stored values, without an inverting lookup table.
        slice_axis: the axis of a volume's array that indexes its slices. By default it follows from the geometry.
    """
    if isinstance(path, ChannelFiles):
        return validate_pixels(read_channel_files(path, lambda channel_path: read_scan(channel_path, key, slice_axis)))
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        scan = select_format(path).read_scan(path, key)
    except InputError:
        raise
    except Exception as error:  # each decoder raises different exception types for a damaged file
        reason = str(error).strip().rsplit("\n", 1)[-1]
        raise InputError(f"{path} cannot be read ({reason}). Copy or export it again.") from error
    validate_pixels(scan)
    return scan if scan.is_2d or slice_axis is None else replace(scan, slice_axis=slice_axis)


def validate_pixels(scan: Scan) -> Scan:
    """Return `scan`, or raise `InputError` if its values are not finite and real, or it has too many channels."""
    pixels = scan.pixels
    if pixels.dtype.kind not in "buif" or not pixels.size:
        raise InputError(f"{scan.path} is empty or has the dtype {pixels.dtype}. Export it as integers or floats.")
    validate_channel_count(scan.path, pixels.shape[-1])
    if pixels.dtype.kind == "f" and isinstance(pixels, np.ndarray) and not _is_finite(pixels):
        raise InputError(f"{scan.path} holds NaN or infinite values. Replace them, for example with 0.")
    return scan


def find_output_kind(path: Path) -> OutputKind | None:
    """Return what `path` contains if wsseg wrote it, and None for any other file, or one that was edited since."""
    try:
        marker = select_format(path).read_marker(path)
        kind = parse_marker(marker)
        return kind if kind and marker == format_marker(kind, read_scan(path, "label").pixels) else None
    except Exception:  # a file that cannot be read, with any decoder's exception, is not a complete output
        return None


def select_format(path: Path) -> ScanFormat:
    """Return the format module that reads `path`, or raise `InputError`."""
    suffix = get_format_suffix(path)
    if suffix in SUFFIX_TO_FORMAT:
        return SUFFIX_TO_FORMAT[suffix]
    if not suffix and any((path / name).exists() for name in ZARR_METADATA_NAMES):
        suffix = ZARR_SUFFIX
    if suffix in UNSUPPORTED_FORMATS:
        description, advice = UNSUPPORTED_FORMATS[suffix]
        raise InputError(f"{path} is in a format that wsseg does not read ({description}). {advice}")
    if path.is_dir() or dicom.is_dicom(path):
        return dicom
    raise InputError(f"{path} has an unknown format. Use one of {READABLE_SUFFIXES}.")


def _is_finite(values: np.ndarray) -> bool:
    """Return whether all `values` are finite, without a temporary array. NaN propagates to both extremes."""
    return math.isfinite(values.min()) and math.isfinite(values.max())
