"""GeoJSON as QuPath exports it: in pixels from the image's top left corner, so pixel centers are at 0.5."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from wsseg.data.labels.regions import Region, Window
from wsseg.data.labels.shapes.canvas import Canvas, compute_bounding_box, parse_points
from wsseg.io.blocks import iterate_blocks
from wsseg.io.scan import Scan


def is_format(content: Any) -> bool:
    """Return whether `content` is a feature collection, a feature or a list of features."""
    objects = content if isinstance(content, list) else [content]
    return all(isinstance(item, dict) and item.get("type") in ("Feature", "FeatureCollection") for item in objects)


def list_class_names(content: Any) -> list[str]:
    """Return the classification of each feature."""
    return [_get_class_name(feature) for feature in _iterate_features(content)]


def get_spatial_shape(content: Any, image: Scan) -> tuple[int, int, int]:
    """Return the shape of `image`, since GeoJSON declares none."""
    if not image.is_2d and image.geometry and image.geometry.has_orientation:
        raise ValueError("GeoJSON has no geometry in patient space, so it labels only 2D images and image stacks")
    return image.shape


def rasterize_shapes(content: Any, spatial_shape: tuple[int, int, int]) -> Iterator[Region]:
    """Yield a region for each part of each feature."""
    slice_count, height, width = spatial_shape
    for feature in _iterate_features(content):
        class_name = _get_class_name(feature)
        plane = feature["geometry"].get("plane", {})
        slice_index = int(plane.get("z") or plane.get("t") or 0)
        if not 0 <= slice_index < slice_count:
            raise ValueError(f"a feature is on the plane {plane}, but the image's slice count is {slice_count}")
        for geometry_type, coordinates in _iterate_parts(feature["geometry"]):
            yield Region.from_masks(class_name, _draw_part(geometry_type, coordinates, slice_index, height, width))


def _iterate_features(content: Any) -> Iterator[Any]:
    for item in content if isinstance(content, list) else [content]:
        features = item["features"] if item["type"] == "FeatureCollection" else [item]
        yield from (feature for feature in features if feature["geometry"] is not None)


def _get_class_name(feature: Any) -> str:
    """Return the feature's classification, or else its name. A derived class is named as in QuPath: `Tumor: Core`."""
    properties = feature.get("properties") or {}
    classification = properties.get("classification")
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", ()))
    class_name = classification or properties.get("name")
    if not class_name:
        raise ValueError("a feature has no classification; in QuPath, set the class of every annotation")
    return str(class_name)


def _iterate_parts(geometry: Any) -> Iterator[tuple[str, Any]]:
    """Yield the type and the coordinates of each point, line string and polygon in `geometry`."""
    geometry_type = geometry["type"]
    if geometry_type == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _iterate_parts(member)
    elif geometry_type.startswith("Multi"):
        for coordinates in geometry["coordinates"]:
            yield geometry_type.removeprefix("Multi"), coordinates
    elif geometry["coordinates"]:
        yield geometry_type, geometry["coordinates"]


def _draw_part(
    geometry_type: str, coordinates: Any, slice_index: int, height: int, width: int
) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield the window and the mask of each block of a part's bounding box, which may be as large as a slide."""
    if geometry_type not in ("Point", "LineString", "Polygon"):
        raise ValueError(f"the geometry type {geometry_type!r} is unknown")
    point_lists = {"Point": [[coordinates]], "LineString": [coordinates], "Polygon": coordinates}[geometry_type]
    paths = [parse_points(points) for points in point_lists]
    origin, stop = compute_bounding_box(np.concatenate(paths), height, width)
    for _, rows, columns in iterate_blocks((1, *(stop - origin)[::-1].tolist())):
        block_origin = origin + np.array([columns.start, rows.start])
        block_height = rows.stop - rows.start
        block_width = columns.stop - columns.start
        if geometry_type == "Polygon":
            mask = _fill_rings([ring - block_origin for ring in paths], block_height, block_width)
            left, top = block_origin.tolist()
            yield np.s_[slice_index : slice_index + 1, top : top + block_height, left : left + block_width], mask[None]
        else:
            canvas = Canvas(Image.new("1", (block_width, block_height)), block_origin)
            canvas.draw_line(np.trunc(paths[0]))  # Pillow would round up the points above a block
            yield canvas.get_mask(slice_index)


def _fill_rings(rings: list[np.ndarray], height: int, width: int) -> np.ndarray:
    """Return whether each pixel's center is inside an odd number of `rings`, which leaves a polygon's holes empty.

    Pillow also fills the pixels that an outline touches, and scikit-image tests every pixel against every edge.
    """
    starts = np.concatenate(rings) - 0.5
    ends = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings]) - 0.5
    row_ranges = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0)).clip(0, height).astype(int).T
    crossings = np.zeros((height, width + 1), bool)
    for index in np.flatnonzero(row_ranges[:, 0] < row_ranges[:, 1]):
        start = starts[index]
        end = ends[index]
        rows = np.arange(*row_ranges[index])
        columns = start[0] + (rows - start[1]) * (end[0] - start[0]) / (end[1] - start[1])
        crossings[rows, np.ceil(columns).clip(0, width).astype(int)] ^= True
    return np.logical_xor.accumulate(crossings, axis=1)[:, :width]
