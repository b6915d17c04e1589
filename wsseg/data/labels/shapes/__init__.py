"""Label files that hold vector shapes, each named after its class: LabelMe's JSON and QuPath's GeoJSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from wsseg.data.labels.regions import Region
from wsseg.data.labels.shapes import geojson, labelme
from wsseg.data.labels.tool_exports import format_export_error
from wsseg.errors import InputError
from wsseg.io.file_kinds import has_annotation_suffix
from wsseg.io.scan import MAX_SLIDE_PIXELS, MAX_VOXELS, Scan, validate_size

MAX_FILE_BYTES = 200_000_000


class ShapeFormat(Protocol):
    """The members of a format module. `content` is the parsed JSON, and a `ValueError` describes a fault in it."""

    def is_format(self, content: Any) -> bool:
        """Return whether `content` is in this format."""

    def list_class_names(self, content: Any) -> list[str]:
        """Return the class name of each shape."""

    def get_spatial_shape(self, content: Any, image: Scan) -> tuple[int, int, int]:
        """Return the (S, H, W) of the grid on which the shapes were drawn."""

    def rasterize_shapes(self, content: Any, spatial_shape: tuple[int, int, int]) -> Iterator[Region]:
        """Yield the region of each shape."""


FORMATS: tuple[ShapeFormat, ...] = (labelme, geojson)


def is_shape_file(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of JSON or GeoJSON."""
    return has_annotation_suffix(path) and not path.is_dir()


def read_class_names(path: Path) -> list[str]:
    """Return the class name of each shape in `path`."""
    with _open_shape_file(path) as (shape_format, content):
        return shape_format.list_class_names(content)


def read_regions(path: Path, image: Scan) -> tuple[list[Region], tuple[int, int, int]]:
    """Return the region of each shape in `path`, and the (S, H, W) of the grid that they are on."""
    with _open_shape_file(path) as (shape_format, content):
        spatial_shape = shape_format.get_spatial_shape(content, image)
        validate_size(path, spatial_shape, MAX_SLIDE_PIXELS if image.is_slide else MAX_VOXELS)
        return list(shape_format.rasterize_shapes(content, spatial_shape)), spatial_shape


@contextmanager
def _open_shape_file(path: Path) -> Iterator[tuple[ShapeFormat, Any]]:
    """Yield the format and the content of `path`. An exception that malformed content causes becomes `InputError`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES:,} bytes. Export it as a mask image.")
        content = json.loads(path.read_bytes())
        yield _select_format(path, content), content
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except KeyError as error:
        raise InputError(f"{path} lacks the key {error}. Export it again.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, OSError) as error:
        raise InputError(f"{path} cannot be read ({error}). Correct it, or export it again.") from error


def _select_format(path: Path, content: Any) -> ShapeFormat:
    for shape_format in FORMATS:
        if shape_format.is_format(content):
            return shape_format
    raise InputError(
        format_export_error(path)
        or f"{path} is neither LabelMe JSON nor GeoJSON. Export it as one, or as a mask image."
    )
