"""2D image formats, through Pillow, and through imagecodecs where Pillow would change the samples."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from wsseg.errors import InputError
from wsseg.io.blocks import iterate_blocks
from wsseg.io.formats import codestreams, display
from wsseg.io.scan import MAX_PIXELS, MAX_SLIDE_PIXELS, Scan, validate_size

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif", ".jp2", ".j2k", ".tga"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)
UNCONVERTED_MODES = {"L", "LA", "RGB", "RGBA", "I", "I;16", "F", "P"}
ANIMATION_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")
LOSSY_FORMATS = ("JPEG", "MPO", "AVIF")
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
MARKER_KEY = "wsseg"
MAX_UNDIVIDED_PIXELS = 2**24  # a larger image is copied from Pillow in blocks
PALETTE_SIZE = 256
MILLIMETERS_PER_INCH = 25.4
MIN_PNG_SPACING = 1000 / 2**31  # in millimeters: PNG stores pixels per meter in 31 bits


def read_scan(path: Path, key: str) -> Scan:
    """Read the image as (1, H, W, C), with its EXIF orientation applied. A label file keeps its stored values."""
    is_label = key in display.LABEL_KEYS
    with _open_image(path) as file:
        if is_label and file.format == "PNG" and math.prod(file.size) > MAX_PIXELS:  # the labels of a slide
            validate_size(path, (*file.size, len(file.getbands())), MAX_SLIDE_PIXELS)
        else:
            validate_size(path, file.size, MAX_PIXELS)
        if file.format in ANIMATION_FORMATS and getattr(file, "is_animated", False):
            raise InputError(f"{path} is an animation. Save each frame as a file.")
        pixels = np.atleast_3d(_decode_pixels(path, file, is_label))[None]
        orientation = display.normalize_orientation(_read_exif(file).get(display.ORIENTATION_TAG))
        return Scan(
            path,
            np.ascontiguousarray(display.apply_orientation(pixels, orientation)),
            palette=display.select_palette(_extract_palette(file) if file.mode == "P" else None, key),
            is_lossy=_is_lossy(path, file),
            is_2d=True,
            has_alpha=pixels.shape[-1] in (2, 4),  # in these formats, a second or fourth channel is always alpha
            exif_orientation=orientation,
        )


def get_output_suffix(reference_image: Scan) -> str:
    """Return ".png", which is lossless, for any input format."""
    return ".png"


def write_pixels(path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
    """Write `pixels` (1, H, W, C). PNG has no floating-point type, so floats are scaled from [0, 1] to 8 bits."""
    pixels = quantize_map(pixels)
    text_chunks = PngInfo()
    if marker:
        text_chunks.add_text(MARKER_KEY, marker)
    dpi = None
    if reference_image.spacing and min(reference_image.spacing) > MIN_PNG_SPACING:
        _, row_spacing, column_spacing = reference_image.spacing
        dpi = (MILLIMETERS_PER_INCH / column_spacing, MILLIMETERS_PER_INCH / row_spacing)
    image = Image.fromarray(pixels[0, ..., 0] if pixels.shape[-1] == 1 else pixels[0])
    image.save(path, "PNG", compress_level=1, pnginfo=text_chunks, dpi=dpi)


def read_marker(path: Path) -> str:
    """Return the text chunk `MARKER_KEY` of a PNG file."""
    if not _is_png(path):
        return ""
    with PngImageFile(path) as file:
        return file.info.get(MARKER_KEY, "")


def quantize_map(pixels: np.ndarray) -> np.ndarray:
    """Return floats (S, H, W, C) scaled from [0, 1] to 8 bits, and integers unchanged."""
    if pixels.dtype.kind != "f":
        return pixels
    quantized_pixels = np.empty(pixels.shape, np.uint8)
    for block in iterate_blocks(pixels.shape):
        scaled_values = np.multiply(pixels[block], 255, dtype=np.float32)
        quantized_pixels[block] = scaled_values.round(out=scaled_values)
    return quantized_pixels


def _is_png(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE


def _open_image(path: Path) -> Image.Image:
    """Read the header. `Image.open` has a size limit of its own, which is too low for the labels of a slide."""
    try:
        return PngImageFile(path) if _is_png(path) else Image.open(path)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} exceeds the limit of {MAX_PIXELS:,} pixels. Crop it or split it.") from error


def _convert_to_array(image: Image.Image, mode: str) -> np.ndarray:
    """Return the pixels (H, W, C) of `image` in `mode`. `np.asarray` alone makes two temporary copies of them."""

    def convert_block(block: Image.Image) -> np.ndarray:
        return np.atleast_3d(np.asarray(block if block.mode == mode else block.convert(mode)))

    if math.prod(image.size) <= MAX_UNDIVIDED_PIXELS:
        return convert_block(image)
    first_pixel = convert_block(image.crop((0, 0, 1, 1)))
    pixels = np.empty((image.height, image.width, first_pixel.shape[-1]), first_pixel.dtype)
    for _, rows, columns in iterate_blocks((1, *pixels.shape)):
        pixels[rows, columns] = convert_block(image.crop((columns.start, rows.start, columns.stop, rows.stop)))
    return pixels


def _decode_pixels(path: Path, file: Any, is_label: bool) -> np.ndarray:
    """Return the pixels (H, W) or (H, W, C) of the Pillow image `file`, with all their bits.

    Pillow reduces several channels to 8 bits each, and scales Netpbm and JPEG 2000 samples to their dtype's range,
    which would change labels.
    """
    is_multichannel = len(file.getbands()) > 1
    has_transparent_color = "transparency" in file.info
    is_16_bit_png = file.format == "PNG" and ";16" in file.tile[0].args
    is_large_color_png = is_multichannel and math.prod(file.size) > MAX_PIXELS  # Pillow's copy has 4 bytes per pixel
    if is_large_color_png or (is_16_bit_png and (is_multichannel or has_transparent_color)):
        import imagecodecs

        return imagecodecs.png_decode(path.read_bytes())
    if file.format == "JPEG2000" and (is_multichannel or is_label):
        content = path.read_bytes()
        bit_depth = codestreams.read_jpeg_2000_bit_depth(content)
        if bit_depth > 8:
            import imagecodecs

            samples = imagecodecs.jpeg2k_decode(content, planar=False)
            return samples if is_label else samples << max(0, 16 - bit_depth)
    if file.format == "PPM" and file.mode in ("L", "I", "RGB"):
        return _decode_netpbm(path, file, is_label)

    if file.mode == "1":
        return _convert_to_array(file, "L")
    if file.mode not in UNCONVERTED_MODES or (has_transparent_color and file.mode in ("L", "RGB")):
        return _convert_to_array(file, "RGBA")
    return _convert_to_array(file, file.mode)


def _decode_netpbm(path: Path, file: Any, is_label: bool) -> np.ndarray:
    """Return the samples (H, W, C) of a PGM or PPM file. An image's are scaled to the range of their dtype."""
    (tile,) = file.tile
    # Pillow uses its decoder "raw" if the maximum is that of the dtype, and passes the maximum to the other decoders.
    max_value = {"L": 255, "RGB": 255, "I": 65535}[file.mode] if tile.codec_name == "raw" else tile.args[-1]
    dtype: np.dtype[Any] = np.dtype(np.uint8 if max_value <= 255 else np.uint16)
    shape = (file.height, file.width, len(file.getbands()))
    content = path.read_bytes()[tile.offset :]
    if tile.codec_name == "ppm_plain":
        samples = np.array(re.sub(rb"#.*", b"", content).split()).astype(dtype)
    else:
        samples = np.frombuffer(content, dtype.newbyteorder(">"), int(np.prod(shape)))
    if not is_label and max_value != np.iinfo(dtype).max:
        samples = np.round(samples * (np.iinfo(dtype).max / max_value))
    return samples.astype(dtype).reshape(shape)


def _read_exif(file: Image.Image) -> Image.Exif:
    """Return the EXIF tags. Pillow decodes a PNG to find any that follow its pixels, which a slide's labels skip."""
    return Image.Image.getexif(file) if math.prod(file.size) > MAX_PIXELS else file.getexif()


def _is_lossy(path: Path, file: Image.Image) -> bool:
    if file.format == "WEBP":
        return codestreams.is_lossy_webp(path.read_bytes())
    if file.format == "JPEG2000":
        return codestreams.is_lossy_jpeg_2000(path.read_bytes())
    return file.format in LOSSY_FORMATS


def _extract_palette(image: Image.Image) -> np.ndarray:
    """Return RGBA colors (256, 4). Converting an image of all indices applies the file's transparency as well."""
    index_image = image.crop((0, 0, PALETTE_SIZE, 1))
    index_image.putdata(range(PALETTE_SIZE))
    return np.asarray(index_image.convert("RGBA"))[0]
