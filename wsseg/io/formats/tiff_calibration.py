"""The pixel size that a TIFF file declares: in OME-XML, ImageJ's or Aperio's description, or the resolution tags."""

import math
import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from wsseg.io.geometry import MILLIMETERS_PER_UNIT

RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}  # by the value of the tag ResolutionUnit
# Editors, cameras and libraries write these for any image, in inches or converted to centimeters.
DEFAULT_DOTS_PER_INCH = (1, 2.54, 25.4, 72, 75, 96, 100, 120, 144, 150, 180, 192, 200, 220, 240, 300, 350, 400, 600)
APERIO_PIXEL_SIZE_PATTERN = re.compile(r"\|\s*MPP\s*=\s*([^|]+)")  # in micrometers
DOTS_PER_INCH_TOLERANCE = 1e-3  # relative


@dataclass(frozen=True)
class Calibration:
    """The distances between columns, rows and slices, in `unit`. `slice_spacing` is None if it is not declared."""

    column_spacing: float
    row_spacing: float
    slice_spacing: float | None
    unit: str

    def convert_to_millimeters(self, distance: float) -> float:
        """Return `distance`, which is in `unit`, in millimeters."""
        return distance * MILLIMETERS_PER_UNIT[self.unit.casefold()]


def read_calibration(file: Any, page: Any) -> Calibration | None:
    """Return the calibration of `page` in the `TiffFile` `file`, or None if it declares none in a unit of length."""
    if file.is_ome:
        calibration = _read_ome_calibration(file.ome_metadata)
    elif "unit" in (file.imagej_metadata or {}):
        calibration = _read_imagej_calibration(file.imagej_metadata, page)
    elif match := APERIO_PIXEL_SIZE_PATTERN.search(page.description):
        pixel_size = match[1].replace(",", ".")  # scanners write the decimal separator of their locale
        calibration = _build_calibration([pixel_size, pixel_size, None], ["um"] * 3)
    else:
        calibration = _read_resolution_tags(page)
    return None if calibration is None or _is_default_resolution(calibration) else calibration


def _read_ome_calibration(xml: str) -> Calibration | None:
    try:
        pixels_element = ElementTree.fromstring(xml).find(".//{*}Pixels")
    except ElementTree.ParseError:  # tifffile then reads the pages without their metadata
        return None
    attributes = {} if pixels_element is None else pixels_element.attrib
    return _build_calibration(
        [attributes.get(f"PhysicalSize{axis}") for axis in "XYZ"],
        [attributes.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XYZ"],
    )


def _read_imagej_calibration(metadata: dict[str, Any], page: Any) -> Calibration | None:
    # ImageJ omits a spacing of 1, and the units of Y and Z if they equal that of X.
    units = [str(metadata.get(key, metadata["unit"])) for key in ("unit", "yunit", "zunit")]
    return _build_calibration([*_read_pixel_size(page), metadata.get("spacing", 1)], units)


def _read_resolution_tags(page: Any) -> Calibration | None:
    unit = RESOLUTION_UNITS.get(page.resolutionunit, "")
    return _build_calibration([*_read_pixel_size(page), None], [unit] * 3)


def _read_pixel_size(page: Any) -> list[float | None]:
    resolutions = [page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    return [
        resolution[1] / resolution[0] if isinstance(resolution, tuple) and resolution[0] else None
        for resolution in resolutions
    ]


def _build_calibration(distances: list[Any], units: list[str]) -> Calibration | None:
    """Return the calibration, in the unit of X, for the `distances` and `units` of X, Y and Z."""
    column_spacing, row_spacing, slice_spacing = (
        _convert_distance(distance, unit, units[0]) for distance, unit in zip(distances, units, strict=True)
    )
    if column_spacing is None or row_spacing is None:
        return None
    return Calibration(column_spacing, row_spacing, slice_spacing, units[0])


def _convert_distance(distance: Any, source_unit: str, target_unit: str) -> float | None:
    """Return `distance` in `target_unit`, or None if it is no finite, nonzero number or a unit is unknown."""
    try:
        scale = MILLIMETERS_PER_UNIT[source_unit.casefold()] / MILLIMETERS_PER_UNIT[target_unit.casefold()]
        converted_distance = abs(float(distance)) * scale
    except KeyError, TypeError, ValueError:
        return None
    return converted_distance if 0 < converted_distance < math.inf else None


def _is_default_resolution(calibration: Calibration) -> bool:
    millimeters_per_inch = MILLIMETERS_PER_UNIT["inch"]
    if calibration.convert_to_millimeters(1) not in (millimeters_per_inch, MILLIMETERS_PER_UNIT["cm"]):
        return False
    dots_per_inch = millimeters_per_inch / calibration.convert_to_millimeters(calibration.column_spacing)
    return any(math.isclose(dots_per_inch, value, rel_tol=DOTS_PER_INCH_TOLERANCE) for value in DEFAULT_DOTS_PER_INCH)
