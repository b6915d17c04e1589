"""LabelMe's JSON. Areas are drawn with Pillow, outline included, as LabelMe's own converter draws them."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from wsseg.data.labels.regions import Region
from wsseg.data.labels.shapes.canvas import Canvas, parse_points
from wsseg.io.scan import Scan


def is_format(content: Any) -> bool:
    """Return whether `content` has LabelMe's list of shapes."""
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def list_class_names(content: Any) -> list[str]:
    """Return the `label` of each shape."""
    return [_get_class_name(shape) for shape in content["shapes"]]


def get_spatial_shape(content: Any, image: Scan) -> tuple[int, int, int]:
    """Return the image size that the file declares. Early versions of LabelMe declare none."""
    if content.get("imageHeight") and content.get("imageWidth"):
        return 1, int(content["imageHeight"]), int(content["imageWidth"])
    return 1, *image.shape[1:]


def rasterize_shapes(content: Any, spatial_shape: tuple[int, int, int]) -> Iterator[Region]:
    """Yield the region of each shape."""
    for shape in content["shapes"]:
        points = parse_points(shape["points"])
        shape_type = shape.get("shape_type") or "polygon"
        if shape_type == "circle":
            points = _compute_circle_corners(points)
        canvas = Canvas.from_points(points, *spatial_shape[1:])
        draw = ImageDraw.Draw(canvas.image)
        corners = canvas.convert_points(np.array([points.min(0), points.max(0)]))
        match shape_type:
            case "point" | "points":
                canvas.draw_points(points)
            case "line" | "linestrip":
                canvas.draw_line(points)
            case "polygon" | "oriented_rectangle":
                draw.polygon(canvas.convert_points(points), fill=1, outline=1)
            case "rectangle":
                draw.rectangle(corners, fill=1, outline=1)
            case "circle":
                draw.ellipse(corners, fill=1, outline=1)
            case "mask":
                _paste_mask(canvas, shape["mask"], points)
            case _:
                raise ValueError(f"the shape_type {shape_type!r} is unknown")
        yield Region.from_masks(_get_class_name(shape), [canvas.get_mask()])


def _get_class_name(shape: Any) -> str:
    if shape["label"] in (None, ""):
        raise ValueError("a shape has no label")
    return str(shape["label"])


def _compute_circle_corners(points: np.ndarray) -> np.ndarray:
    """Return the corners of the bounding box of a circle, whose `points` are its center and one on its outline."""
    center, outline_point = points
    radius = np.linalg.norm(outline_point - center)
    return np.array([center - radius, center + radius])


def _paste_mask(canvas: Canvas, encoded_png: str, corners: np.ndarray) -> None:
    """Draw a base64 PNG that fills the box between `corners`, both of which are inside it."""
    box_size = np.ptp(corners, axis=0) + 1
    with Image.open(io.BytesIO(base64.b64decode(encoded_png))) as mask_image:
        if not np.allclose(mask_image.size, box_size, atol=2):  # LabelMe truncates the corners to integers
            raise ValueError(f"a mask of size {mask_image.size} does not fill its box of size {box_size.tolist()}")
        mask = np.asarray(mask_image.convert("L")) > 0
    offset = corners.min(0).astype(int) - canvas.origin
    canvas.image.paste(Image.fromarray(mask), tuple(offset.tolist()))
