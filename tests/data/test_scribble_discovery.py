import json

import numpy as np
import pytest

from tests import generate
from tests.generate import make_scene, save_image
from wsseg.data.labels import IGNORE
from wsseg.data.scribble_discovery import find_scribbles
from wsseg.io import read_scan

CLASSES = {"background": 0, "square": 1, "bar": 2}


@pytest.fixture
def image_path(tmp_path):
    return save_image(tmp_path / "in/a.png", make_scene()[0])


def read_scribbles(scribbles_path, image_path):
    (source,) = find_scribbles(scribbles_path, {"a": image_path}, CLASSES).values()
    return source.read_labels(read_scan(image_path))[0]


@pytest.mark.parametrize("scribbles_name", ["in", "in/a.json"])
def test_find_scribbles_reads_labelme_file_beside_its_image(tmp_path, image_path, scribbles_name):
    shape = {"label": "bar", "points": [[10, 5], [20, 5]], "shape_type": "line"}
    (tmp_path / "in/a.json").write_text(json.dumps({"shapes": [shape], "imageHeight": 40, "imageWidth": 60}))
    scribbles = read_scribbles(tmp_path / scribbles_name, image_path)
    assert (scribbles[5, 10:21] == CLASSES["bar"]).all()
    assert (scribbles[10:] == IGNORE).all()


def test_find_scribbles_reads_directory_of_class_files(tmp_path, image_path):
    expected_scribbles = make_scene()[2]
    for class_name, value in CLASSES.items():
        save_image(tmp_path / f"scribbles/a/{class_name}.png", (expected_scribbles == value).astype(np.uint8) * 255)
    assert np.array_equal(read_scribbles(tmp_path / "scribbles", image_path), expected_scribbles)


def test_find_scribbles_applies_config_beside_link_and_reports_unreadable_file(tmp_path, image_path, caplog):
    expected_scribbles = make_scene()[2]
    save_image(tmp_path / "storage/strokes/a.png", generate.recode_labels(expected_scribbles, (10, 20, 30)))
    (tmp_path / "storage/strokes/b.psd").write_bytes(b"8BPS")
    (tmp_path / "scribbles").symlink_to(tmp_path / "storage/strokes")
    (tmp_path / "dataset.yaml").write_text("classes: {background: 10, square: 20, bar: 30}")
    assert np.array_equal(read_scribbles(tmp_path / "scribbles", image_path), expected_scribbles)
    assert "Skipped b.psd: it is in a format" in caplog.text
