"""TIFF files that are read by region, and their tiled masks."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.slide_files import TILE_SHAPE, downsample_image, lower_thresholds, write_pyramid, write_svs
from wsseg.errors import InputError
from wsseg.io import blocks, read_scan, write_scan
from wsseg.io.formats import find_output_kind, image_2d, tiff, tiff_pyramid, tiff_regions
from wsseg.io.lazy_pixels import LazyPixels
from wsseg.io.provenance import OutputKind

IMAGE = np.random.default_rng(0).integers(0, 256, (203, 331, 3), np.uint8)
CHANNELS = np.random.default_rng(1).integers(0, 4096, (5, 70, 110), np.uint16)
HYPERSTACK = np.stack([CHANNELS, CHANNELS[::-1]])
MASK = (IMAGE[None, ..., :1] > 200).astype(np.uint8)
COLORMAP = np.random.default_rng(2).integers(0, 65536, (3, 256), np.uint16)
TILED = {"tile": TILE_SHAPE}
LAYOUTS = {
    "uncompressed tiles": (IMAGE, TILED),
    "jpeg": (IMAGE, TILED | {"compression": "jpeg"}),
    "jpeg 2000": (IMAGE, TILED | {"compression": "jpeg2000"}),
    "big-endian predictor": (CHANNELS[0], TILED | {"compression": "lzw", "predictor": True, "byteorder": ">"}),
    "planar": (CHANNELS, TILED | {"planarconfig": "separate", "photometric": "minisblack", "bigtiff": True}),
    "ome channels": (CHANNELS, TILED | {"ome": True, "metadata": {"axes": "CYX"}, "compression": "zstd"}),
    "ome CZ": (HYPERSTACK, TILED | {"ome": True, "metadata": {"axes": "CZYX"}}),
    "ome ZC": (HYPERSTACK, TILED | {"ome": True, "metadata": {"axes": "ZCYX"}}),
    "float": (CHANNELS[0].astype(np.float32), TILED),
    "bilevel": (IMAGE[..., 0] > 99, TILED),
    "palette": (IMAGE[..., 0], TILED | {"colormap": COLORMAP}),
    "alpha": (np.dstack([IMAGE, IMAGE[..., 0]]), TILED),
    "strips": (IMAGE, {"rowsperstrip": 7, "compression": "zlib"}),
    "one raw strip": (CHANNELS[0], {"byteorder": ">"}),
    "raw planes": (np.moveaxis(IMAGE, -1, 0), {"planarconfig": "separate", "photometric": "rgb"}),
    "imagej": (HYPERSTACK, {"imagej": True, "metadata": {"axes": "ZCYX"}}),
    "shaped stack": (CHANNELS, {}),
}


@pytest.fixture(autouse=True)
def _lower_thresholds(monkeypatch):
    lower_thresholds(monkeypatch)


@pytest.fixture
def decoded_tiles(monkeypatch):
    """Return a list that receives the (plane, tile row, tile column) of each decoded tile."""
    indices = []
    read_segment = tiff_regions._Page.read_segment

    def record_segment(page, *index):
        indices.append(index)
        return read_segment(page, *index)

    monkeypatch.setattr(tiff_regions._Page, "read_segment", record_segment)
    return indices


def sample_region(generator, shape, max_step=1):
    bounds = [np.sort(generator.choice(length + 1, 2, replace=False)).tolist() for length in shape]
    return tuple(slice(start, stop, int(generator.integers(1, max_step + 1))) for start, stop in bounds)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_regions_equal_those_of_whole_image(tmp_path, monkeypatch, layout):
    array, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.tif", array, **options)
    key = "image" if "tile" in options else "label"
    scan = read_scan(tmp_path / "a.tif", key)
    assert isinstance(scan.pixels, LazyPixels)
    monkeypatch.setattr(tiff, "MIN_LAZY_VALUE_COUNT", 2**30)
    expected = read_scan(scan.path, key).get_channels()
    assert (*scan.shape, scan.channel_count) == expected.shape
    assert scan.get_channels().dtype == expected.dtype
    generator = np.random.default_rng(0)
    for max_step in [1, 1, 3, 70] * 5:
        region = sample_region(generator, scan.shape, max_step)
        assert np.array_equal(scan.read_region(region), expected[region])


def test_only_touched_tiles_are_decoded_once(tmp_path, decoded_tiles):
    scan = read_scan(write_pyramid(tmp_path / "a.tif", IMAGE))
    assert (scan.shape, scan.channel_count, decoded_tiles) == ((1, 203, 331), 3, [])
    for _ in range(2):
        scan.read_region(np.s_[:, 30:40, 50:60])
    assert decoded_tiles == [(0, 0, 1), (0, 1, 1)]


@pytest.mark.parametrize("kind", ["ome", "subifds", "generic", "svs"])
@pytest.mark.parametrize(("max_downsampling", "factor"), [(1, 1), (1.9, 1), (4, 4), (7.5, 4)])
def test_coarse_region_covers_extent_within_half_a_pixel(tmp_path, kind, max_downsampling, factor):
    path = tmp_path / ("a.svs" if kind == "svs" else "a.tif")
    scan = read_scan(write_svs(path, IMAGE, "zlib") if kind == "svs" else write_pyramid(path, IMAGE, kind))
    level = downsample_image(IMAGE, factor)
    region = scan.read_region(np.s_[:, 23:141, 57:303], max_downsampling)
    top, bottom, left, right = (round(edge / factor) for edge in (23, 141, 57, 303))
    assert np.array_equal(region[0], level[top:bottom, left:right])
    assert np.array_equal(scan.read_region(np.s_[:, 202:, 330:], max_downsampling)[0], level[-1:, -1:])


def test_overview_decodes_only_a_coarse_level(tmp_path, decoded_tiles):
    scan = read_scan(write_pyramid(tmp_path / "a.tif", IMAGE))
    assert np.array_equal(scan.read_overview(1100)[0], downsample_image(IMAGE, 4)[::2, ::2])
    assert len(decoded_tiles) == 4


def test_svs_has_spacing_and_its_mask_has_none_of_its_text(tmp_path):
    scan = read_scan(write_svs(tmp_path / "a.SVS", IMAGE))
    assert scan.spacing[1:] == pytest.approx((4.99e-4, 4.99e-4))
    assert scan.is_2d
    assert b"Jane" not in write_scan(tmp_path / "mask", MASK, scan).read_bytes()


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("has_color_transform", [False, True])
def test_aperio_ycbcr_tiles_are_read_as_rgb(tmp_path, monkeypatch, is_lazy, has_color_transform):
    monkeypatch.setattr(tiff, "MIN_LAZY_VALUE_COUNT", 1 if is_lazy else 2**30)
    samples = IMAGE if has_color_transform else np.asarray(Image.fromarray(IMAGE).convert("YCbCr"))
    arguments = {"mct": has_color_transform, "reversible": True}
    tifffile.imwrite(tmp_path / "a.svs", samples, compression=33003, compressionargs=arguments, **TILED)
    np.testing.assert_allclose(read_scan(tmp_path / "a.svs").get_channels()[0].astype(int), IMAGE, atol=3)


def test_slide_above_memory_limit_is_read_by_region_only(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(20_000, 20_000), dtype=np.uint8)  # a sparse file
    scan = read_scan(tmp_path / "a.tif")
    assert scan.read_region(np.s_[:, -10:, -20:]).shape == (1, 10, 20, 1)
    with pytest.raises(InputError, match="exceeds the limit"):
        scan.get_channels()


def test_label_and_macro_series_of_converted_slide_are_ignored(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(IMAGE, subifds=1, **TILED)
        writer.write(downsample_image(IMAGE, 2), subfiletype=1, **TILED)
        for name in ("label image", "macro image"):
            writer.write(IMAGE[:20, :30], metadata={"Name": name})
    assert np.array_equal(read_scan(tmp_path / "a.ome.tif").get_channels()[0], IMAGE)


@pytest.mark.parametrize(
    ("pixels", "kind"),
    [
        (MASK, OutputKind.PREDICTION),
        (MASK * np.uint16(300), OutputKind.PREDICTION),
        (MASK * np.uint8([255, 0, 20]), OutputKind.PREDICTION),
        (IMAGE[None, ..., :1] / np.float32(255), OutputKind.MAP),
        (np.random.default_rng(0).random(MASK.shape).astype(np.float16), OutputKind.MAP),
    ],
)
def test_output_is_tiled_pyramid_with_spacing(tmp_path, monkeypatch, pixels, kind):
    monkeypatch.setattr(tiff_pyramid, "TILE_LENGTH", 64)
    monkeypatch.setattr(tiff_pyramid, "MAX_COARSEST_LENGTH", 50)
    scan = read_scan(write_pyramid(tmp_path / "a.ome.tif", IMAGE))
    path = write_scan(tmp_path / "output", pixels, scan, kind=kind)
    expected = (pixels.astype(np.float32) * 255).round() if kind == OutputKind.MAP else pixels
    with tifffile.TiffFile(path) as file:
        assert file.pages.first.is_tiled
        assert file.pages.first.resolution == pytest.approx((40_000, 20_000))
        for level, stride in zip(file.series[0].levels, (1, 4, 16), strict=True):
            assert np.array_equal(level.asarray().squeeze(), expected[:, ::stride, ::stride].squeeze())
    written_scan = read_scan(path, "label")
    assert np.array_equal(written_scan.pixels, expected)
    assert written_scan.spacing == pytest.approx(scan.spacing)
    assert find_output_kind(path) == kind
    assert write_scan(tmp_path / "output", pixels, scan, kind=kind) == path  # an equal file needs no `overwrite`


def test_small_pyramid_is_in_memory_and_has_tiled_mask(tmp_path, monkeypatch):
    monkeypatch.undo()
    scan = read_scan(write_pyramid(tmp_path / "a.tif", IMAGE, "generic"))
    assert isinstance(scan.pixels, np.ndarray)
    with tifffile.TiffFile(write_scan(tmp_path / "mask", MASK, scan)) as file:
        assert file.pages.first.is_tiled


def test_tiled_stack_keeps_its_slices_and_spacing(tmp_path):
    metadata = {"axes": "CZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 4}
    tifffile.imwrite(tmp_path / "a.tif", HYPERSTACK, ome=True, metadata=metadata, **TILED)
    mask = (CHANNELS[..., None] > 2000).astype(np.uint8)
    written_scan = read_scan(write_scan(tmp_path / "mask", mask, read_scan(tmp_path / "a.tif")), "label")
    assert np.array_equal(written_scan.pixels, mask)
    assert written_scan.spacing == pytest.approx((4e-3, 5e-4, 2.5e-4))
    with pytest.raises(InputError, match="slice_axis must be 0"):
        read_scan(tmp_path / "a.tif", slice_axis=1)


def test_omitted_tiles_are_zero(tmp_path):
    tile = np.ones(TILE_SHAPE, np.uint8)
    tifffile.imwrite(
        tmp_path / "a.tif", iter([tile, None]), shape=(32, 96), dtype=np.uint8, compression="zlib", **TILED
    )
    assert np.array_equal(read_scan(tmp_path / "a.tif").get_channels()[0, ..., 0], np.hstack([tile, tile * 0]))


def test_truncated_slide_is_refused_from_its_header(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", IMAGE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"a\.tif cannot be read"):
        read_scan(path)


def test_damaged_tile_is_input_error(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", IMAGE)
    with tifffile.TiffFile(path) as file:
        offset = file.pages.first.dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    scan = read_scan(path)
    with pytest.raises(InputError, match=r"a\.tif cannot be read"):
        scan.read_region(np.s_[:, :5, :5])


def test_nan_in_tile_is_input_error(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((40, 60), np.nan, np.float32), **TILED)
    with pytest.raises(InputError, match="NaN"):
        read_scan(tmp_path / "a.tif").read_overview(100)


def test_oversized_tiff_with_orientation_is_refused_with_cause(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(9000, 9000), dtype=np.uint8, extratags=[(274, "H", 1, 6)])
    with pytest.raises(InputError, match="without an orientation tag"):
        read_scan(tmp_path / "a.tif")


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_png_above_image_limit_is_read_as_labels_only(tmp_path, monkeypatch, mode):
    image = Image.fromarray(IMAGE).convert(mode)
    image.save(tmp_path / "a.png")
    expected = np.atleast_3d(image.convert({"1": "L", "P": "RGBA"}.get(mode, mode)))[None]
    monkeypatch.setattr(image_2d, "MAX_PIXELS", 10_000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    assert np.array_equal(read_scan(tmp_path / "a.png", "scribble").get_colors(), expected)
    with pytest.raises(InputError, match="exceeds the limit"):
        read_scan(tmp_path / "a.png")


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 203, 331, 3), (37, 9, 20), (3, 70, 110, 64)])
def test_blocks_partition_array_within_size_limit(monkeypatch, shape):
    monkeypatch.setattr(blocks, "MAX_BLOCK_VALUE_COUNT", 2**14)
    visit_counts = np.zeros(shape, int)
    for block in blocks.iterate_blocks(shape):
        visit_counts[block] += 1
        assert visit_counts[block].size <= 2**14
    assert (visit_counts == 1).all()
