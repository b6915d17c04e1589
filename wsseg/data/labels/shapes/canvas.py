"""The part of a slice that one shape covers. Drawing only there keeps the time independent of the image's size."""

import reprlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image, ImageDraw

from wsseg.data.labels.regions import Window

MAX_MARGIN_FACTOR = 2  # how far a point may lie outside the image, in multiples of the image's longer axis


def parse_points(coordinates: Any) -> np.ndarray:
    """Return a list of positions as (N, 2), with x before y. A third coordinate is dropped."""
    points = np.array(coordinates, float)
    if points.ndim != 2 or points.shape[1] < 2 or not np.isfinite(points).all():
        raise ValueError(f"the points {reprlib.repr(coordinates)} are not a list of finite [x, y]")
    return points[:, :2]


def compute_bounding_box(points: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the past-the-end (x, y) of the pixels around `points` (N, 2), within a slice's size."""
    size = np.array([width, height])
    minimum = points.min(0)
    maximum = points.max(0)
    is_outside = (maximum < 0).any() or (minimum > size).any()
    if is_outside or np.maximum(-minimum, maximum - size).max() > MAX_MARGIN_FACTOR * size.max():
        raise ValueError(f"a shape from {minimum.tolist()} to {maximum.tolist()} exceeds the {width}×{height} image")
    return minimum.clip(0, size - 1).astype(int), maximum.clip(0, size - 1).astype(int) + 1


@dataclass(frozen=True, eq=False)
class Canvas:
    """A bilevel image whose top left pixel is at `origin` (x, y) in its slice."""

    image: Image.Image
    origin: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray, height: int, width: int) -> Self:
        """Return an empty canvas for the bounding box of `points` (N, 2), clipped to a slice of the given size."""
        origin, stop = compute_bounding_box(points, height, width)
        return cls(Image.new("1", tuple((stop - origin).tolist())), origin)

    def convert_points(self, points: np.ndarray) -> list[float]:
        """Return `points` (N, 2) relative to `origin`, as the flat list that `ImageDraw` takes."""
        return (points - self.origin).ravel().tolist()

    def draw_points(self, points: np.ndarray) -> None:
        """Set the pixel that contains each of `points`."""
        ImageDraw.Draw(self.image).point(self.convert_points(points), fill=1)

    def draw_line(self, points: np.ndarray) -> None:
        """Draw a polyline one pixel wide. The files store no width, and a wider line could leave a thin object."""
        ImageDraw.Draw(self.image).line(self.convert_points(points), fill=1)
        self.draw_points(points)

    def get_mask(self, slice_index: int = 0) -> tuple[Window, np.ndarray]:
        """Return the window of the pixels that are set, and their mask (1, h, w)."""
        box = self.image.getbbox() or (0, 0, 1, 1)
        left, top, right, bottom = np.add(box, np.tile(self.origin, 2)).tolist()
        window = np.s_[slice_index : slice_index + 1, top:bottom, left:right]
        return window, np.asarray(self.image.crop(box).convert("L"))[None] > 0
