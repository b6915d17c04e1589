"""Labels and fingerprints that are computed in blocks equal those that are computed at once."""

import json
from itertools import permutations

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from scipy import ndimage

from tests.slide_files import TILE_SHAPE, downsample_image, lower_thresholds, write_pyramid, write_svs
from wsseg.data import Case, fingerprint, read_dataset
from wsseg.data.labels import IGNORE, regions, simulation
from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.sources import LabelFile
from wsseg.data.labels.statistics import downsample_scribbles
from wsseg.errors import InputError
from wsseg.io import Scan, read_scan
from wsseg.io.lazy_pixels import LazyPixels
from wsseg.report.dataset_summary import DatasetSummary

IMAGE = np.random.default_rng(0).integers(0, 256, (203, 331, 3), np.uint8)
COLORS = np.uint8([(0, 0, 255), (255, 0, 0), (0, 0, 0)])
NUMBERED_ENCODING = Encoding({"background": 0, "tumor": 1}, [IGNORE])
COLOR_ENCODING = Encoding({"background": "#0000ff", "tumor": "#ff0000"}, [0])


def draw_scribbles(scale=1):
    image = Image.new("L", (331 * scale, 203 * scale), IGNORE)
    draw = ImageDraw.Draw(image)
    draw.ellipse((np.array([20, 20, 300, 190]) * scale).tolist(), outline=0, width=4 * scale)
    draw.line((np.array([90, 60, 200, 150]) * scale).tolist(), 1, 5 * scale)
    return np.asarray(image)


SCRIBBLES = draw_scribbles()


@pytest.fixture(autouse=True)
def _forbid_whole_decoding(monkeypatch):
    monkeypatch.setattr(LazyPixels, "__array__", lambda *_, **__: pytest.fail("a slide was decoded whole"))


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f8"])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("order", ["C", "F"])
def test_distinct_pixels_match_numpy_unique(tmp_path, monkeypatch, dtype, channel_count, order):
    lower_thresholds(monkeypatch)
    pixels = np.random.default_rng(0).integers(0, 3, (9, 70, 20, channel_count)).repeat(3, 2).astype(dtype, order=order)
    distinct_pixels = DistinctPixels.from_scan(Scan(tmp_path, pixels))
    values, pixel_counts = np.unique(pixels.reshape(-1, channel_count), axis=0, return_counts=True)
    expected = dict(zip(map(tuple, values), pixel_counts, strict=True))
    assert dict(zip(map(tuple, distinct_pixels.values), distinct_pixels.pixel_counts, strict=True)) == expected
    assert np.array_equal(distinct_pixels.expand(distinct_pixels.values), pixels)


@pytest.mark.parametrize("kind", ["int32", "rgb", "rgba", "palette"])
def test_label_tiff_is_decoded_by_block(tmp_path, monkeypatch, kind):
    lower_thresholds(monkeypatch)
    colors = COLORS[np.minimum(SCRIBBLES, 2)]
    opacity = np.where(SCRIBBLES == IGNORE, 0, 255).astype(np.uint8)
    pixels = {"int32": SCRIBBLES.astype(np.int32), "rgb": colors, "rgba": np.dstack([colors, opacity])}
    colormap = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16) if kind == "palette" else None
    tifffile.imwrite(tmp_path / "a.tif", pixels.get(kind, SCRIBBLES), colormap=colormap)
    source = LabelFile(tmp_path / "a.tif", COLOR_ENCODING if "rgb" in kind else NUMBERED_ENCODING)
    assert np.array_equal(source.read_labels(read_scan(write_pyramid(tmp_path / "b.tif", IMAGE)))[0], SCRIBBLES)


def test_antialiased_edges_are_resolved_across_blocks(tmp_path, monkeypatch):
    colors = downsample_image(COLORS[np.minimum(draw_scribbles(4), 2)], 4)
    tifffile.imwrite(tmp_path / "a.tif", colors, tile=TILE_SHAPE)
    expected = COLOR_ENCODING.decode_labels(read_scan(tmp_path / "a.tif", "scribble"))
    lower_thresholds(monkeypatch)
    assert np.array_equal(COLOR_ENCODING.decode_labels(read_scan(tmp_path / "a.tif", "scribble")), expected)


def test_undeclared_value_in_last_block_is_refused(tmp_path, monkeypatch):
    lower_thresholds(monkeypatch)
    tifffile.imwrite(tmp_path / "a.tif", np.vstack([SCRIBBLES, np.full((1, 331), 7, np.uint8)]))
    with pytest.raises(InputError, match="holds 7, which no class declares"):
        NUMBERED_ENCODING.decode_labels(read_scan(tmp_path / "a.tif", "scribble"))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("geometry_type", ["Polygon", "LineString"])
def test_geojson_shapes_do_not_depend_on_block_size(tmp_path, monkeypatch, seed, geometry_type):
    generator = np.random.default_rng(seed)
    features = []
    for class_name in ("background", "tumor", "tumor"):
        points = generator.uniform(-20, (350, 220), (7, 2)).tolist()
        geometry = {"type": geometry_type, "coordinates": [points] if geometry_type == "Polygon" else points}
        features.append({"type": "Feature", "geometry": geometry, "properties": {"name": class_name}})
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    source = LabelFile(tmp_path / "a.geojson", NUMBERED_ENCODING)
    path = write_pyramid(tmp_path / "a.tif", IMAGE)
    expected = source.read_labels(read_scan(path))
    assert np.unique(expected).tolist() == [0, 1, IGNORE]
    lower_thresholds(monkeypatch)
    monkeypatch.setattr(regions, "TILE_LENGTH", 10)
    labels = source.read_labels(read_scan(path))
    if geometry_type == "Polygon":
        assert np.array_equal(labels, expected)
    else:  # Pillow rounds the points at which it clips a line to a block
        for actual_mask, expected_mask in permutations([labels != IGNORE, expected != IGNORE]):
            assert ndimage.maximum_filter(expected_mask, 5)[actual_mask].mean() > 0.99


@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., [0, 0, 0]], IMAGE * 0, IMAGE.astype(np.uint16), IMAGE / 2])
def test_fingerprint_of_slide_equals_that_in_memory(tmp_path, monkeypatch, image):
    Image.fromarray(SCRIBBLES).save(tmp_path / "scribbles.png")

    def compute_fingerprint(name):
        scribbles = LabelFile(tmp_path / "scribbles.png", NUMBERED_ENCODING)
        return fingerprint.compute_fingerprint(
            Case("a", write_pyramid(tmp_path / name, image), "a", scribbles), "scribbles"
        )

    expected = compute_fingerprint("a.tif")
    lower_thresholds(monkeypatch)
    assert compute_fingerprint("b.tif") == expected


def test_downsampling_keeps_single_labeled_pixels():
    labels = np.full((100, 70), IGNORE, np.uint8)
    labels[[0, 99], [69, 0]] = [1, 2]
    assert downsample_scribbles(labels, (3, 2)).tolist() == [[IGNORE, 1], [IGNORE, IGNORE], [2, IGNORE]]


def test_slide_is_scribbled_in_each_tile(monkeypatch):
    monkeypatch.setattr(simulation, "MAX_PIXELS", 10_000)
    monkeypatch.setattr(simulation, "SLIDE_TILE_LENGTH", 100)
    mask = (np.indices((1, 200, 300))[1] % 100 < 40).astype(np.uint8)
    scribbles = simulation.simulate_scribbles(mask, "human", "seed")
    assert np.array_equal(scribbles[scribbles != IGNORE], mask[scribbles != IGNORE])
    for top, left in np.ndindex(2, 3):
        assert np.unique(scribbles[0, 100 * top :, 100 * left :][:100, :100]).tolist() == [0, 1, IGNORE]


def test_check_reads_slides_by_region(tmp_path, monkeypatch):
    lower_thresholds(monkeypatch)
    for name in ("images", "scribbles"):
        (tmp_path / name).mkdir()
    for index in range(2):
        write_svs(tmp_path / "images" / f"p{index}.svs", IMAGE // (index + 1))
        tifffile.imwrite(tmp_path / "scribbles" / f"p{index}.tif", SCRIBBLES, tile=TILE_SHAPE)
    summary = DatasetSummary.from_manifest(read_dataset(tmp_path))
    assert summary.error_messages == []
    assert summary.fingerprints["p1"].class_pixel_counts == [np.sum(index == SCRIBBLES) for index in range(2)]
    assert summary.render_scribble_montage()
