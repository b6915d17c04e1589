"""Writing the mask or map of a slide, as a tiled and pyramidal OME-TIFF."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from wsseg.io.blocks import split_axis
from wsseg.io.formats.image_2d import quantize_map
from wsseg.io.formats.tiff_calibration import Calibration

TILE_LENGTH = 512
LEVEL_FACTOR = 4  # the downsampling from one level to the next
MAX_COARSEST_LENGTH = 2048  # levels are added until both axes are at most this long
MICROMETERS_PER_MILLIMETER = 1000
MILLIMETERS_PER_CENTIMETER = 10
BUFFER_BYTES = 2**24  # of the tiles that tifffile collects for its compression threads


def write_pyramid(
    path: Path, pixels: np.ndarray, calibration: Calibration | None, is_time_series: bool, marker: str
) -> None:
    """Write `pixels` (S, H, W, 1 or 3) tile by tile. Floats are scaled from [0, 1] to 8 bits.

    Coarse levels are subsampled, since averaging would invent labels.
    """
    import tifffile

    strides = [1]
    while max(pixels.shape[1:3]) / strides[-1] > MAX_COARSEST_LENGTH:
        strides.append(strides[-1] * LEVEL_FACTOR)
    is_rgb = pixels.shape[-1] == 3
    axes = ("T" if is_time_series else "Z") + ("YXS" if is_rgb else "YX")
    metadata = {"axes": axes, **_format_physical_sizes(calibration)}
    with tifffile.TiffWriter(path, ome=True, bigtiff=pixels.size * pixels.itemsize > 2**31) as writer:
        for stride in strides:
            level = pixels[:, ::stride, ::stride]
            writer.write(
                _iterate_tiles(level),
                shape=level.shape if is_rgb else level.shape[:3],
                dtype=np.uint8 if pixels.dtype.kind == "f" else pixels.dtype,
                photometric="rgb" if is_rgb else "minisblack",
                tile=(TILE_LENGTH, TILE_LENGTH),
                compression="zlib",
                compressionargs={"level": 1},
                buffersize=BUFFER_BYTES,
                software=marker,
                subifds=len(strides) - 1 if stride == 1 else None,
                subfiletype=0 if stride == 1 else 1,
                metadata=metadata if stride == 1 else None,
                **_format_resolution(calibration, stride),
            )


def _iterate_tiles(pixels: np.ndarray) -> Iterator[np.ndarray]:
    row_spans, column_spans = (split_axis(axis_length, TILE_LENGTH) for axis_length in pixels.shape[1:3])
    for slice_index, rows, columns in product(range(len(pixels)), row_spans, column_spans):
        yield np.ascontiguousarray(quantize_map(pixels[None, slice_index, rows, columns])[0])


def _format_physical_sizes(calibration: Calibration | None) -> dict[str, float]:
    """Return OME's attributes, in its default unit of micrometers."""
    if calibration is None:
        return {}
    distances = {"X": calibration.column_spacing, "Y": calibration.row_spacing, "Z": calibration.slice_spacing}
    micrometers_per_unit = calibration.convert_to_millimeters(MICROMETERS_PER_MILLIMETER)
    return {f"PhysicalSize{axis}": distance * micrometers_per_unit for axis, distance in distances.items() if distance}


def _format_resolution(calibration: Calibration | None, stride: int) -> dict[str, Any]:
    """Return the arguments for the resolution tags, which programs without OME support read."""
    if calibration is None:
        return {}
    resolution = tuple(
        MILLIMETERS_PER_CENTIMETER / calibration.convert_to_millimeters(distance * stride)
        for distance in (calibration.column_spacing, calibration.row_spacing)
    )
    return {"resolution": resolution, "resolutionunit": "centimeter"}
