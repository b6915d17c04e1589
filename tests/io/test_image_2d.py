"""Bit depths, lossy codecs, lookup tables and orientations of the 2D formats, and the unsupported formats."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from wsseg.data.labels.encoding import Encoding
from wsseg.errors import InputError
from wsseg.io import read_scan

RANDOM = np.random.default_rng(0)
MASK = np.zeros((40, 60), np.uint8)
MASK[8:20, 30:52] = 1
BINARY_ENCODING = Encoding({"background": 0, "organ": 255})


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize("suffix", [".png", ".jp2"])
def test_16_bit_samples_are_read_exactly(tmp_path, suffix, channel_count):
    pixels = RANDOM.integers(87, 475, (40, 60, channel_count), np.uint16)
    path = tmp_path / f"a{suffix}"
    encode = imagecodecs.png_encode if suffix == ".png" else imagecodecs.jpeg2k_encode
    path.write_bytes(encode(pixels.squeeze()))
    scan = read_scan(path)
    assert np.array_equal(scan.pixels[0], pixels)
    assert scan.has_alpha == (channel_count in (2, 4))
    assert not scan.is_lossy


def test_16_bit_rgb_mask_keeps_its_values(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([MASK.astype(np.uint16)] * 3)))
    labels = Encoding({"background": 0, "organ": 1}).decode_labels(read_scan(tmp_path / "a.png", "label"), True)
    assert np.array_equal(labels[0], MASK)


def test_12_bit_jpeg_2000_is_scaled_as_image_but_not_as_label(tmp_path):
    pixels = np.dstack([MASK.astype(np.uint16)] * 3)
    (tmp_path / "a.j2k").write_bytes(imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=12))
    assert np.array_equal(read_scan(tmp_path / "a.j2k").pixels[0], pixels * 16)
    assert np.array_equal(read_scan(tmp_path / "a.j2k", "label").pixels[0], pixels)


@pytest.mark.parametrize(
    ("name", "mode"), [("a.pgm", "L"), ("a.ppm", "RGB"), ("a.pbm", "1"), ("a.pnm", "RGB"), ("a.tga", "RGB")]
)
def test_further_pillow_formats_are_read(tmp_path, name, mode):
    Image.fromarray(MASK * 255).convert(mode).save(tmp_path / name)
    assert np.array_equal(read_scan(tmp_path / name).pixels[0, ..., 0], MASK * 255)


@pytest.mark.parametrize("max_value", [65535, 4095])
@pytest.mark.parametrize(("magic_number", "channel_count"), [("P5", 1), ("P6", 3)])
def test_16_bit_netpbm_is_scaled_to_16_bits(tmp_path, magic_number, channel_count, max_value):
    pixels = RANDOM.integers(87, 475, (40, 60, channel_count))
    (tmp_path / "a.pnm").write_bytes(f"{magic_number} 60 40 {max_value}\n".encode() + pixels.astype(">u2").tobytes())
    scan = read_scan(tmp_path / "a.pnm")
    assert scan.pixels.dtype == np.uint16
    assert np.array_equal(scan.pixels[0], np.round(pixels * 65535 / max_value))


@pytest.mark.parametrize("content", [b"P5 3 1 2\n\x00\x01\x02", b"P2\n# comment\n3 1 2\n0 1 # comment\n2\n"])
def test_netpbm_label_is_not_scaled_by_its_maximum(tmp_path, content):
    (tmp_path / "a.pgm").write_bytes(content)
    assert read_scan(tmp_path / "a.pgm", "label").pixels.ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "options", "is_lossy"),
    [
        ("a.webp", {"quality": 75}, True),
        ("a.webp", {"quality": 75, "icc_profile": b"odd"}, True),
        ("a.webp", {"lossless": True}, False),
        ("a.jp2", {"irreversible": True, "quality_layers": [6]}, True),
        ("a.jp2", {}, False),
        ("a.avif", {}, True),
        ("a.jfif", {}, True),
        ("a.png", {}, False),
    ],
)
def test_mask_in_lossy_codec_is_decoded(tmp_path, name, options, is_lossy):
    Image.fromarray(MASK * 255).save(tmp_path / name, **options)
    scan = read_scan(tmp_path / name, "label")
    assert scan.is_lossy == is_lossy
    assert np.array_equal(BINARY_ENCODING.decode_labels(scan, is_dense=True)[0], MASK)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.gif", "a.tif"])
def test_inverting_lut_applies_to_image_but_not_to_label(tmp_path, name):
    image = Image.fromarray(MASK * 255)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(tmp_path / name, optimize=False)
    assert np.array_equal(BINARY_ENCODING.decode_labels(read_scan(tmp_path / name, "label"), True)[0], MASK)
    assert np.array_equal(read_scan(tmp_path / name).get_channels()[0, ..., 0], 255 - MASK * 255)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif", ".tif"])
def test_exif_orientation_is_applied_and_recorded(tmp_path, suffix, orientation):
    image = Image.fromarray(MASK * 255)
    image.getexif()[274] = orientation
    image.save(tmp_path / f"a{suffix}", exif=image.getexif().tobytes())
    scan = read_scan(tmp_path / f"a{suffix}")
    assert scan.exif_orientation == orientation
    assert np.array_equal(scan.pixels[0, ..., 0] > 127, np.asarray(ImageOps.exif_transpose(image)) > 127)


def test_animated_png_is_refused(tmp_path):
    Image.fromarray(MASK).save(tmp_path / "a.png", save_all=True, append_images=[Image.fromarray(1 - MASK)])
    with pytest.raises(InputError, match="animation"):
        read_scan(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.czi", "Bio-Formats"), ("a.ND2", "Nikon"), ("a.ndpi", "QuPath"), ("a.npy", "tifffile"), ("a.mat", "MATLAB")],
)
def test_unsupported_format_is_refused_with_export_advice(tmp_path, name, expected):
    (tmp_path / name).write_bytes(b"content")
    with pytest.raises(InputError, match=f"{name} is .*{expected}"):
        read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.ome.zarr", "a.zarr", "a"])
def test_zarr_directory_is_not_taken_for_dicom(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / ".zgroup").write_text('{"zarr_format": 2}')
    with pytest.raises(InputError, match=r"OME-Zarr.*save"):
        read_scan(tmp_path / name)
