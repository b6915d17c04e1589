import numpy as np
import pytest

from wsseg.data.labels import IGNORE
from wsseg.data.symmetry import compute_class_positions, find_one_sided_classes

CASE_COUNT = 20


def draw_dabs(*centers):
    """Return labels with a dab of class i + 1 at `centers[i]`, which are fractions of the axes."""
    labels = np.full((2, 100, 200), IGNORE, np.uint8)
    for class_index, center in enumerate(centers, start=1):
        row, column = (np.multiply(center, labels.shape[1:])).astype(int)
        labels[1, row - 2 : row + 2, column - 2 : column + 2] = class_index
    return labels


def find_sides(draw_case):
    rng = np.random.default_rng(0)
    cases = [compute_class_positions(draw_case(rng)) for _ in range(CASE_COUNT)]
    return [find_one_sided_classes(cases, axis) for axis in (0, 1)]


def test_class_positions_equal_moments_of_coordinates():
    labels = np.random.default_rng(0).choice([0, 1, 3, IGNORE], (3, 20, 30)).astype(np.uint8)
    positions = compute_class_positions(labels)
    assert [position["class_index"] for position in positions] == [1, 3]
    for position in positions:
        coordinates = (np.argwhere(labels == position["class_index"])[:, 1:] + 0.5) / (20, 30)
        assert position["mean"] == pytest.approx(coordinates.mean(0), abs=1e-6)
        assert position["std"] == pytest.approx(coordinates.std(0), abs=1e-6)


def test_class_at_random_positions_has_no_side():
    assert find_sides(lambda rng: draw_dabs(rng.uniform(0.1, 0.9, 2))) == [(), ()]


def test_left_organ_is_one_sided_along_columns():
    assert find_sides(lambda rng: draw_dabs([rng.uniform(0.1, 0.9), rng.uniform(0.2, 0.3)])) == [(), (1,)]


def test_ordered_pair_is_one_sided_wherever_it_lies():
    def draw_pair(rng):
        center = rng.uniform(0.2, 0.8, 2)
        return draw_dabs(center - np.array([0.05, 0]), center + np.array([0.05, 0]))

    assert find_sides(draw_pair) == [(1, 2), ()]


def test_one_image_of_scattered_objects_has_no_side():
    labels = np.where(np.random.default_rng(0).random((1, 100, 100)) < 0.002, 1, IGNORE).astype(np.uint8)
    assert find_one_sided_classes([compute_class_positions(labels)], axis=1) == ()
