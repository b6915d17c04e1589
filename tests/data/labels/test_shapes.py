"""LabelMe and GeoJSON files as scribbles and as dense masks."""

import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage.measure import points_in_poly

from tests.generate import save_image
from wsseg.data import read_dataset
from wsseg.data.labels import IGNORE
from wsseg.errors import InputError

HEIGHT = 40
WIDTH = 60
CONFIG_YAML = "classes: {background: 1, organ: 2, tumor: 3}\nunlabelled: 0\n"


def write_dataset(root, relative_path, content, config_yaml=CONFIG_YAML):
    save_image(root / "images/a.png", np.zeros((HEIGHT, WIDTH), np.uint8))
    path = root / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    if config_yaml:
        (root / "dataset.yaml").write_text(config_yaml)


def read_labels(root, relative_path, content, config_yaml=CONFIG_YAML):
    write_dataset(root, relative_path, content, config_yaml)
    (case,) = read_dataset(root).cases
    source = case.mask if relative_path.startswith("masks") else case.scribbles
    return source.read_labels(case.read_image())[0]


def build_shape(label, shape_type, points, **fields):
    return {"label": label, "shape_type": shape_type, "points": points, **fields}


def build_labelme(*shapes, **fields):
    return {"shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH, **fields}


def build_feature(class_name, geometry_type, coordinates, **geometry_fields):
    geometry = {"type": geometry_type, "coordinates": coordinates, **geometry_fields}
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": class_name}}}


def build_ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def encode_png(mask):
    buffer = io.BytesIO()
    Image.fromarray(mask).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize(("directory", "fill_value"), [("scribbles", IGNORE), ("masks", 0)])
def test_labelme_shapes_label_their_pixels(tmp_path, directory, fill_value):
    bitmap = np.tri(4, 6, dtype=np.uint8)
    content = build_labelme(
        build_shape("Organ", "line", [[3.2, 2.9], [20.7, 2.1]]),
        build_shape("tumor", "linestrip", [[30, 2], [35, 2], [35, 8]]),
        build_shape("tumor", "point", [[50.6, 5.4]]),
        build_shape("tumor", "rectangle", [[12, 22], [10, 20]]),
        build_shape("organ", "rectangle", [[5, 15], [20, 30]]),
        build_shape("tumor", "mask", [[40, 20], [45, 23]], mask=encode_png(bitmap)),
        build_shape("_background_", "line", [[0, 39], [60, 39]]),
        build_shape("__ignore__", "rectangle", [[30, 30], [31, 31]]),
    )
    expected_labels = np.full((HEIGHT, WIDTH), fill_value)
    expected_labels[2, 3:21] = 1
    expected_labels[2, 30:36] = 2
    expected_labels[2:9, 35] = 2
    expected_labels[5, 50] = 2
    expected_labels[15:31, 5:21] = 1
    expected_labels[20:23, 10:13] = 2
    expected_labels[20:24, 40:46][bitmap > 0] = 2
    expected_labels[39] = 0
    expected_labels[30:32, 30:32] = IGNORE
    assert np.array_equal(read_labels(tmp_path, f"{directory}/a.json", content), expected_labels)


def test_labelme_areas_equal_pillow_on_whole_image(tmp_path):
    polygon = [(5.5, 3.2), (30.1, 8.8), (22.4, 30.6), (14.0, 15.5), (2.3, 25.0)]
    expected_image = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(expected_image).polygon(polygon, fill=1, outline=1)
    ImageDraw.Draw(expected_image).ellipse((45, 10, 65, 30), fill=2, outline=2)
    content = build_labelme(build_shape("organ", None, polygon), build_shape("tumor", "circle", [[55, 20], [49, 28]]))
    assert np.array_equal(read_labels(tmp_path, "masks/a.json", content), expected_image)


def test_crossing_scribbles_of_different_classes_are_unlabeled(tmp_path):
    content = build_labelme(
        build_shape("organ", "line", [[0, 5], [20, 5]]), build_shape("background", "line", [[9, 0], [9, 10]])
    )
    labels = read_labels(tmp_path, "scribbles/a.json", content)
    assert labels[5, 8:11].tolist() == [1, IGNORE, 1]
    assert labels[4:7, 9].tolist() == [0, IGNORE, 0]


@pytest.mark.parametrize("wrap_features", [list, lambda features: {"type": "FeatureCollection", "features": features}])
def test_geojson_holes_and_multi_geometries_label_their_pixels(tmp_path, wrap_features):
    features = [
        build_feature("tumor", "MultiPolygon", [[build_ring(6, 6, 8, 8)], [build_ring(50, 30, 60, 40)]]),
        build_feature("Organ", "Polygon", [build_ring(5, 5, 25, 20), build_ring(10, 10, 15, 14)]),
        build_feature("background", "MultiLineString", [[[1.5, 30.5], [9.5, 30.5]], [[1.5, 35.5], [4.5, 35.5]]]),
        build_feature("tumor", "MultiPoint", [[40.5, 3.5], [44.9, 3.1]]),
    ]
    expected_labels = np.full((HEIGHT, WIDTH), IGNORE)
    expected_labels[5:20, 5:25] = 1
    expected_labels[10:14, 10:15] = IGNORE
    expected_labels[6:8, 6:8] = 2
    expected_labels[30:, 50:] = 2
    expected_labels[30, 1:10] = 0
    expected_labels[35, 1:5] = 0
    expected_labels[3, [40, 44]] = 2
    assert np.array_equal(read_labels(tmp_path, "scribbles/a.geojson", wrap_features(features)), expected_labels)


@pytest.mark.parametrize("seed", range(5))
def test_geojson_polygon_covers_pixel_centers_inside_it(tmp_path, seed):
    ring = np.random.default_rng(seed).uniform(-10, [WIDTH + 10, HEIGHT + 10], (9, 2))
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    expected_mask = points_in_poly(np.column_stack([columns.ravel(), rows.ravel()]), ring).reshape(HEIGHT, WIDTH)
    labels = read_labels(tmp_path, "masks/a.geojson", build_feature("organ", "Polygon", [ring.tolist()]))
    assert np.array_equal(labels, expected_mask)


def test_shape_names_are_classes_without_config(tmp_path):
    shapes = [build_shape(name, "point", [[index, 0]]) for index, name in enumerate(["vein", "background", "Artery"])]
    labels = read_labels(tmp_path, "scribbles/a.json", build_labelme(*shapes), config_yaml=None)
    assert read_dataset(tmp_path).class_names == ["background", "Artery", "vein"]
    assert labels[0, :4].tolist() == [2, 0, 1, IGNORE]


def test_named_masks_name_the_only_numbered_class_without_config(tmp_path):
    scribbles = np.full((HEIGHT, WIDTH), 255, np.uint8)
    scribbles[0, :2] = [0, 1]
    save_image(tmp_path / "scribbles/a.png", scribbles)
    content = build_feature("gland", "Polygon", [build_ring(1, 0, 5, 3)])
    assert read_labels(tmp_path, "masks/a.geojson", content, config_yaml=None).sum() == 12
    assert read_dataset(tmp_path).class_names == ["background", "gland"]

    scribbles[0, 2] = 2
    save_image(tmp_path / "scribbles/a.png", scribbles)
    with pytest.raises(InputError, match="The masks name their classes and the scribbles number them"):
        read_dataset(tmp_path)


POINT = build_shape("organ", "point", [[3, 3]])
INVALID_FILES = {  # (content, expected_message)
    "other size": (build_labelme(POINT, imageHeight=80, imageWidth=120), "120×80.*60×40"),
    "transposed size": (build_labelme(POINT, imageHeight=WIDTH, imageWidth=HEIGHT), "40×60.*60×40"),
    "huge size": (build_labelme(POINT, imageHeight=10**6, imageWidth=10**6), "exceeds the limit"),
    "unknown label": (build_labelme(POINT | {"label": "liver"}), "'liver', which is none of the classes"),
    "unknown type": (build_labelme(POINT | {"shape_type": "cuboid"}), "'cuboid' is unknown"),
    "no points": (build_labelme({"label": "organ"}), "lacks the key 'points'"),
    "truncated": (json.dumps(build_labelme(POINT))[:-9], "cannot be read"),
    "deep nesting": ('{"shapes": ' + "[" * 100_000, "cannot be read"),
    "outside": (build_feature("organ", "Point", [700, 3]), "exceeds the 60×40 image"),
    "other plane": (build_feature("organ", "Point", [3, 3], plane={"z": 2, "t": 0}), "slice count is 1"),
    "unclassified": (build_feature(None, "Point", [3, 3]), "no classification"),
}


@pytest.mark.parametrize("fault", INVALID_FILES)
def test_invalid_shape_file_raises_input_error_with_cause(tmp_path, fault):
    content, expected_message = INVALID_FILES[fault]
    with pytest.raises(InputError, match=f"a.json.*{expected_message}"):
        read_labels(tmp_path, "scribbles/a.json", content)


@pytest.mark.parametrize(
    ("relative_path", "content", "expected_message"),
    [
        ("masks/instances.json", {"images": [], "annotations": [{"category_id": 1}]}, "COCO export.*annToMask"),
        ("annotations/instances.json", {"images": [], "annotations": []}, "COCO export"),
        ("scribbles/project-1.json", [{"annotations": [{"result": [{"from_name": "tag"}]}]}], "Brush labels to PNG"),
        ("scribbles/task-1-annotation-1-by-1-tag-organ-0.png", "", "Brush labels to PNG"),
        ("masks/annotations.xml", "<annotations>\n <version>1.1</version>", "Segmentation mask 1.1"),
    ],
)
def test_other_tools_export_is_reported_with_instructions(tmp_path, relative_path, content, expected_message):
    write_dataset(tmp_path, relative_path, content)
    (error_message,) = read_dataset(tmp_path).error_messages
    assert re.search(expected_message, error_message)
