"""TIFF channels, stacks, calibrations and color spaces."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from wsseg.data.labels.encoding import Encoding
from wsseg.errors import InputError
from wsseg.io import read_scan, write_scan
from wsseg.io.discovery import get_case_name
from wsseg.io.formats import find_output_kind
from wsseg.io.provenance import OutputKind

STACK = np.random.default_rng(0).integers(0, 256, (6, 40, 60), np.uint8)
IMAGE = STACK[0]
MASK = (STACK > 200).astype(np.uint8)
OME_METADATA = {"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 4}


def write_tiff(directory, array, name="a.tif", **options):
    tifffile.imwrite(directory / name, array, **options)
    return directory / name


def build_imagej_options(unit, **metadata):
    return {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "ZYX", "unit": unit, **metadata}}


@pytest.mark.parametrize("channel_count", [2, 4, 64])
@pytest.mark.parametrize("layout", ["imagej", "ome", "contig", "separate"])
def test_every_undeclared_channel_is_data(tmp_path, layout, channel_count):
    channels = np.random.default_rng(0).integers(0, 4096, (channel_count, 40, 60), np.uint16)
    expected = np.moveaxis(channels, 0, -1)
    options = {layout: True, "metadata": {"axes": "CYX"}} if layout in ("imagej", "ome") else {"planarconfig": layout}
    path = write_tiff(tmp_path, expected if layout == "contig" else channels, photometric="minisblack", **options)
    scan = read_scan(path)
    assert scan.is_2d
    assert np.array_equal(scan.get_channels()[0], expected)


@pytest.mark.parametrize(
    ("photometric", "extrasamples", "data_indices"),
    [
        ("minisblack", ["unassalpha"], [0]),
        ("rgb", ["assocalpha"], [0, 1, 2]),
        ("rgb", ["unspecified"], [0, 1, 2, 3]),
        ("rgb", ["unassalpha", "unspecified"], [0, 1, 2, 4]),
    ],
)
def test_only_declared_alpha_is_separated(tmp_path, photometric, extrasamples, data_indices):
    pixels = np.dstack(STACK[: len(extrasamples) + (3 if photometric == "rgb" else 1)])
    path = write_tiff(tmp_path, pixels, photometric=photometric, extrasamples=extrasamples, planarconfig="contig")
    assert np.array_equal(read_scan(path).get_channels()[0], pixels[..., data_indices])


def test_unnamed_short_last_axis_is_channels(tmp_path):
    pixels = np.dstack(STACK[:2])
    assert np.array_equal(read_scan(write_tiff(tmp_path, pixels)).get_channels(), pixels[None])


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((65, 8, 8), {"imagej": True, "metadata": {"axes": "CYX"}}, "65 channels"),
        ((2, 5, 8, 8), {"imagej": True, "metadata": {"axes": "TZYX"}}, "time series of volumes"),
        ((2, 5, 8, 8), {}, "ambiguous"),
        ((40, 60, 6), {}, "columns or channels"),
    ],
)
def test_unusable_axes_are_refused(tmp_path, shape, options, expected):
    with pytest.raises(InputError, match=expected):
        read_scan(write_tiff(tmp_path, np.zeros(shape, np.uint8), **options))


@pytest.mark.parametrize("writer", ["tifffile", "pillow", "appending"])
def test_plain_pages_are_slices(tmp_path, writer):
    path = tmp_path / "a.tif"
    if writer == "pillow":
        first_page, *other_pages = map(Image.fromarray, STACK)
        first_page.save(path, save_all=True, append_images=other_pages, dpi=(72, 72))
    else:
        for array in STACK if writer == "appending" else [STACK]:
            tifffile.imwrite(path, array, append=True)
    scan = read_scan(path)
    assert np.array_equal(scan.reorient_to_slices(scan.pixels)[..., 0], STACK)
    assert scan.spacing is None
    assert not scan.is_2d


@pytest.mark.parametrize(("kind", "axes"), [("imagej", "ZCYX"), ("imagej", "TCYX"), ("ome", "CZYX"), ("ome", "CTYX")])
def test_hyperstack_axes_follow_metadata(tmp_path, kind, axes):
    array = np.stack([STACK, 255 - STACK], axes.index("C"))
    scan = read_scan(write_tiff(tmp_path, array, metadata={"axes": axes}, **{kind: True}))
    assert np.array_equal(scan.get_channels(), np.stack([STACK, 255 - STACK], -1))
    assert scan.is_time_series == ("T" in axes)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (build_imagej_options("um", spacing=4), (4e-3, 5e-4, 2.5e-4)),
        (build_imagej_options("µm", spacing=0.1), (1e-4, 5e-4, 2.5e-4)),
        (build_imagej_options("micron"), (1e-3, 5e-4, 2.5e-4)),
        (build_imagej_options("nm", spacing=2, zunit="um"), (2e-3, 5e-7, 2.5e-7)),
        (build_imagej_options("pixel", spacing=4), None),
        ({"ome": True, "metadata": OME_METADATA}, (4e-3, 5e-4, 2.5e-4)),
        ({"ome": True, "metadata": OME_METADATA | {"PhysicalSizeZUnit": "mm"}}, (4, 5e-4, 2.5e-4)),
        ({"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}}, None),
    ],
)
def test_stack_and_its_mask_have_declared_spacing(tmp_path, options, expected):
    scan = read_scan(write_tiff(tmp_path, STACK, **options))
    mask_path = write_scan(tmp_path / "mask", MASK[..., None], scan, kind=OutputKind.PREDICTION)
    assert scan.spacing == pytest.approx(expected)
    assert read_scan(mask_path, "label").spacing == pytest.approx(expected)
    assert np.array_equal(tifffile.imread(mask_path), MASK)
    assert find_output_kind(mask_path) == OutputKind.PREDICTION
    assert find_output_kind(scan.path) is None


def test_stack_mask_keeps_unit_and_no_other_metadata(tmp_path):
    scan = read_scan(write_tiff(tmp_path, STACK, **build_imagej_options("nm", spacing=50, Info="Jane Doe")))
    mask_path = write_scan(tmp_path / "mask", MASK[..., None], scan)
    with tifffile.TiffFile(mask_path) as file:
        assert file.series[0].axes == "ZYX"
        assert (file.imagej_metadata["unit"], file.imagej_metadata["spacing"]) == ("nm", 50)
        assert file.pages.first.resolution == (4, 2)
    assert "Jane Doe".encode("utf-16-le") in scan.path.read_bytes()
    assert "Jane Doe".encode("utf-16-le") not in mask_path.read_bytes()


def test_map_of_time_series_keeps_axis_and_floats(tmp_path):
    scan = read_scan(write_tiff(tmp_path, STACK[:3], imagej=True, metadata={"axes": "TYX"}))
    values = STACK[:3, ..., None] / 255
    written_scan = read_scan(write_scan(tmp_path / "map", values, scan))
    assert written_scan.is_time_series
    np.testing.assert_allclose(written_scan.pixels, values, atol=1e-6)


@pytest.mark.parametrize(
    ("resolution", "unit", "expected"),
    [
        (72, "inch", None),
        (96, "inch", None),
        (300, "inch", None),
        (37.8, "centimeter", None),
        (20_000, "none", None),
        (20_000, "centimeter", 5e-4),
        (254, "inch", 0.1),
    ],
)
def test_resolution_tags_are_spacing_unless_default(tmp_path, resolution, unit, expected):
    scan = read_scan(write_tiff(tmp_path, IMAGE, resolution=(resolution, resolution), resolutionunit=unit))
    assert (scan.spacing and scan.spacing[1]) == pytest.approx(expected)


def test_single_image_mask_is_png_with_displayed_pixel_size(tmp_path):
    options = {"resolution": (20_000, 10_000), "resolutionunit": "centimeter", "extratags": [(274, "H", 1, 6)]}
    scan = read_scan(write_tiff(tmp_path, IMAGE, **options))
    assert scan.shape == (1, 60, 40)
    assert scan.spacing[1:] == pytest.approx((5e-4, 1e-3))
    with Image.open(write_scan(tmp_path / "mask", scan.pixels, scan)) as mask:
        assert mask.format == "PNG"
        assert mask.info["dpi"] == pytest.approx((25_400, 50_800))


def test_ome_suffix_is_no_part_of_case_name(tmp_path):
    assert get_case_name(tmp_path / "a.b.OME.tif", tmp_path) == "a.b"


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_truncated_stack_is_refused(tmp_path, options, compression):
    path = write_tiff(tmp_path, STACK, compression=compression, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"a\.tif cannot be read"):
        read_scan(path)


def test_pages_of_different_sizes_are_refused(tmp_path):
    write_tiff(tmp_path, IMAGE)
    with pytest.raises(InputError, match="2 separate images"):
        read_scan(write_tiff(tmp_path, IMAGE.T, append=True))


@pytest.mark.parametrize("dtype", [np.uint8, bool])
@pytest.mark.parametrize("key", ["label", "scribble"])
def test_white_is_zero_inverts_image_but_not_label(tmp_path, key, dtype):
    path = write_tiff(tmp_path, (MASK * 255).astype(dtype), photometric="miniswhite")
    assert np.array_equal(read_scan(path, key).pixels[..., 0], MASK * 255)
    assert np.array_equal(read_scan(path).pixels[..., 0], 255 - MASK * 255)


def test_imagej_color_lut_from_white_to_black_keeps_stored_labels(tmp_path):
    colormap = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)
    colormap[:, [0, 255]] = [65535, 0]
    path = write_tiff(tmp_path, MASK[0] * 255, imagej=True, colormap=colormap)
    labels = Encoding({"background": 0, "organ": 255}).decode_labels(read_scan(path, "label"), is_dense=True)
    assert np.array_equal(labels[0], MASK[0])
    assert np.array_equal(read_scan(path).get_channels()[0, ..., 0], 255 - MASK[0] * 255)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "jpeg"])
def test_ycbcr_is_converted_to_rgb(tmp_path, compression, orientation):
    image = Image.new("RGB", (48, 32), (200, 30, 30))
    image.paste((20, 90, 220), (0, 0, 16, 16))
    image.getexif()[274] = orientation
    image.convert("YCbCr").save(tmp_path / "a.tif", compression=compression, tiffinfo={274: orientation})
    errors = np.abs(read_scan(tmp_path / "a.tif").pixels[0].astype(int) - ImageOps.exif_transpose(image))
    assert errors.mean() < 3


@pytest.mark.parametrize(
    ("compression", "arguments", "is_lossy"),
    [
        ("jpeg", {}, True),
        ("webp", {"level": 75, "lossless": False}, True),
        ("webp", {"lossless": True}, False),
        ("jpeg2000", {"level": 40, "reversible": False}, True),
        ("jpeg2000", {"reversible": True}, False),
        ("zlib", {}, False),
    ],
)
def test_is_lossy_follows_codec(tmp_path, compression, arguments, is_lossy):
    path = write_tiff(tmp_path, np.dstack(STACK[:3]), compression=compression, compressionargs=arguments)
    assert read_scan(path).is_lossy == is_lossy
