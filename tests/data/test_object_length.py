import numpy as np
import pytest

from wsseg.data.labels import IGNORE
from wsseg.data.object_length import estimate_object_length


def draw_line_scribbles(line_length, clearance, axis_length=400):
    """Return a foreground line, between two background lines of the same length at the distance `clearance`."""
    labels = np.full((2, axis_length, axis_length), IGNORE, np.uint8)
    row = axis_length - 200
    labels[1, row, -line_length:] = 1
    labels[1, [row - clearance, row + clearance], -line_length:] = 0
    return labels


@pytest.mark.parametrize(
    ("line_length", "clearance", "expected_length"),
    [(60, 30, 60), (300, 4, 16), (1, 90, 90)],
    ids=["line", "thin", "point"],
)
def test_clearance_bounds_scribble_length(line_length, clearance, expected_length):
    assert estimate_object_length(draw_line_scribbles(line_length, clearance), is_dense=False) == expected_length


def test_length_does_not_depend_on_image_size():
    assert estimate_object_length(draw_line_scribbles(60, 30, axis_length=5000), is_dense=False) == 60


def test_dense_mask_has_its_components_length():
    labels = np.zeros((1, 99, 99), np.uint8)
    labels[0, 10:40, 10:30] = 1
    assert estimate_object_length(labels, is_dense=True) == 30


def test_labels_without_foreground_have_no_length():
    assert estimate_object_length(np.zeros((1, 9, 9), np.uint8), is_dense=False) is None


def test_thick_brush_gives_length_of_thin_line():
    rows, columns = np.indices((200, 200))
    distances = np.hypot(rows - 100, columns - 100)
    labels = np.select([distances < 50, distances > 54], [1, 0], IGNORE).astype(np.uint8)[None]
    labels[0, distances > 60] = IGNORE
    assert estimate_object_length(labels, is_dense=False) == 99
