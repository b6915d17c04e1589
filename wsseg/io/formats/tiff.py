"""TIFF images, stacks and slides, through tifffile: plain, ImageJ's, OME-TIFF and Aperio's SVS."""

import math
import re
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsseg.errors import InputError
from wsseg.io.blocks import iterate_blocks
from wsseg.io.formats import codestreams, display, image_2d, named_axes, tiff_pyramid, tiff_regions
from wsseg.io.formats.tiff_calibration import Calibration, read_calibration
from wsseg.io.geometry import Geometry
from wsseg.io.lazy_pixels import LazyPixels
from wsseg.io.scan import MAX_PIXELS, MAX_VOXELS, Scan

SUFFIXES = (".tif", ".tiff", ".btf", ".ome.tif", ".ome.tiff", ".ome.btf", ".svs")
MIN_LAZY_VALUE_COUNT = 2**25  # of one slice with its channels, from which a file may be read by region
ASSOCIATED_IMAGE_PATTERN = re.compile(r"\b(label|macro|thumbnail|overview)\b", re.IGNORECASE)  # of a slide's series
UNNAMED_AXES = "QI"  # tifffile's codes for an axis without a declared meaning
MIN_COLUMN_FRACTION = 1 / 4  # of the other axes' lengths, below which an unnamed array's last axis may be channels
# The names of tifffile's `COMPRESSION` and `PHOTOMETRIC` members:
LOSSY_COMPRESSIONS = ("OJPEG", "JPEG", "ALT_JPEG", "JPEG_LOSSY", "JPEGXR", "JPEGXR_NDPI", "JPEGXL", "JPEGXL_DNG")
JPEG_2000_COMPRESSIONS = ("JPEG2000", "JPEG_2000_LOSSY", "APERIO_JP2000_RGB", "APERIO_JP2000_YCBC")
WEBP_COMPRESSIONS = ("WEBP", "WEBP_DEPRECATED")
UNSUPPORTED_COLOR_SPACES = ("SEPARATED", "CIELAB", "ICCLAB", "ITULAB")
ALPHA_SAMPLE_TYPES = (1, 2)  # the values of the tag ExtraSamples for associated and unassociated alpha


def read_scan(path: Path, key: str) -> Scan:
    """Read an image or a stack as (S, H, W, C), with its orientation applied. The header is its `Calibration`.

    A label file keeps its stored values, even if it is displayed with white as 0.
    """
    import tifffile  # Pillow rejects some common TIFF variants, and truncates 16-bit color to 8 bits

    is_label = key in display.LABEL_KEYS
    with tifffile.TiffFile(path) as file:
        series = _select_series(path, file)
        page = series.keyframe
        axes = _get_axes(path, series)
        orientation = display.normalize_orientation(page.tags.valueof(display.ORIENTATION_TAG))
        is_lazy = _is_read_by_region(path, series, axes, orientation, is_label)
        named_axes.validate_axes(path, axes, series.shape, is_lazy)
        _validate_completeness(path, file, series)
        if _get_name(page.photometric) in UNSUPPORTED_COLOR_SPACES:
            raise InputError(f"{path} is in the CMYK or Lab color space. Save it as RGB.")

        lengths = named_axes.get_axis_lengths(axes, series.shape)
        alpha_index = _find_alpha_index(page, lengths["C"] * lengths["S"], is_label)
        is_inverted = _get_name(page.photometric) == "MINISWHITE" and not is_label
        convert_pixels = partial(
            _convert_pixels, alpha_index=alpha_index, is_inverted=is_inverted, is_ycbcr=_is_aperio_ycbcr(file, page)
        )
        pixels: np.ndarray | LazyPixels
        if is_lazy:
            pixels = tiff_regions.open_series(path, series, axes, convert_pixels)
        else:
            pixels = convert_pixels(_decode_pixels(path, series, axes, orientation))
            pixels = display.apply_orientation(pixels, orientation)

        palette = display.select_palette(_read_palette(page), key) if pixels.shape[-1] == 1 else None
        # A palette's grays count as labels, which is right for an image editor's file, and never for ImageJ's LUT.
        if palette is not None and is_label and file.is_imagej and _is_displayed_in_gray(pixels, palette):
            palette = None

        calibration = read_calibration(file, page)
        if calibration and display.is_transposed(orientation):
            calibration = replace(
                calibration, column_spacing=calibration.row_spacing, row_spacing=calibration.column_spacing
            )
        return Scan(
            path,
            pixels,
            _build_geometry(calibration, is_volume=lengths["Z"] > 1),
            calibration,
            palette=palette,
            is_lossy=_is_lossy(file, page),
            slice_axis=0,
            is_2d=pixels.shape[0] == 1,
            has_alpha=alpha_index is not None,
            is_time_series=lengths["T"] > 1,
            exif_orientation=orientation,
            is_slide=is_lazy or series.is_pyramidal or series.kind == "svs",
        )


def get_output_suffix(reference_image: Scan) -> str:
    """Return ".png" for a single image, and ".tif" for a stack or a slide."""
    is_png = reference_image.is_2d and not reference_image.is_slide
    return image_2d.get_output_suffix(reference_image) if is_png else ".tif"


def write_pixels(path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
    """Write `pixels` with the reference's calibration: as a pyramid for a slide, as PNG, or as an ImageJ stack."""
    if reference_image.is_slide:
        tiff_pyramid.write_pyramid(path, pixels, reference_image.header, reference_image.is_time_series, marker)
        return
    if reference_image.is_2d:
        image_2d.write_pixels(path, pixels, reference_image, marker)
        return
    import tifffile

    metadata: dict[str, Any] = {"axes": "TYX" if reference_image.is_time_series else "ZYX"}
    resolution = None
    calibration = reference_image.header
    if calibration:
        resolution = (1 / calibration.column_spacing, 1 / calibration.row_spacing)
        metadata["unit"] = calibration.unit
        if calibration.slice_spacing:
            metadata["spacing"] = calibration.slice_spacing
        else:
            metadata["zunit"] = "pixel"
    stack = pixels[..., 0].astype(np.float32, copy=False) if pixels.dtype.kind == "f" else pixels[..., 0]
    tifffile.imwrite(
        path, stack, imagej=True, resolution=resolution, metadata=metadata, software=marker, compression="zlib"
    )


def read_marker(path: Path) -> str:
    """Return the tag Software."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        return file.pages.first.software


def _select_series(path: Path, file: Any) -> Any:
    """Return the file's only series of pages at full resolution, or raise `InputError`."""
    all_series = file.series
    # tifffile declares a series for each call that wrote to the file, so a stack written page by page has many.
    if len(all_series) > 1 and all(series.kind == "shaped" and len(series) == 1 for series in all_series):
        all_series = file.series(kind="generic")
    full_resolution_series = [series for series in all_series if not series.keyframe.is_reduced]
    if file.is_svs or all_series[0].is_pyramidal:  # a slide's label may show the patient's name, and is never decoded
        full_resolution_series[1:] = [
            series for series in full_resolution_series[1:] if not ASSOCIATED_IMAGE_PATTERN.search(series.name)
        ]
    if len(full_resolution_series) > 1:
        raise InputError(f"{path} contains {len(full_resolution_series)} separate images. Save each as a file.")
    return (full_resolution_series or all_series)[0]


def _get_axes(path: Path, series: Any) -> str:
    """Return the axes of `series` for `named_axes`. Pages that the file does not describe are slices."""
    axes = series.axes
    shape = series.shape
    # tifffile stores an array (H, W, C) that is not RGB as H pages of W×C pixels, unless it is told the axes.
    if series.kind == "shaped" and axes.endswith("QYX") and shape[-3] > 1:
        if shape[-1] <= named_axes.MAX_COLOR_SAMPLE_COUNT:
            axes = axes.removesuffix("QYX") + "YXC"
        elif shape[-1] <= min(named_axes.MAX_CHANNEL_COUNT, MIN_COLUMN_FRACTION * min(shape[-3:-1])):
            raise InputError(
                f"{path} has shape {shape} and no axis names, so its last axis may be columns or channels. "
                "Save it with names, as `tifffile.imwrite(path, array, metadata={'axes': 'YXC'})` does."
            )
    return "".join("Z" if axis in UNNAMED_AXES else axis for axis in axes)


def _is_read_by_region(path: Path, series: Any, axes: str, orientation: int, is_label: bool) -> bool:
    """Return whether `series` is large and tiled, a large label file, or beyond the limits of a scan in memory."""
    page = series.keyframe
    lengths = named_axes.get_axis_lengths(axes, series.shape)
    if math.prod(lengths[axis] for axis in "YXCS") < MIN_LAZY_VALUE_COUNT:
        return False
    exceeds_limits = lengths["Y"] * lengths["X"] > MAX_PIXELS or series.size > MAX_VOXELS
    has_page_axes = axes.endswith(page.axes)
    if has_page_axes and orientation == 1 and not _is_raw_ycbcr(page) and tiff_regions.is_readable_by_region(series):
        return page.is_tiled or is_label or exceeds_limits
    if exceeds_limits:
        raise InputError(
            f"{path} has shape {series.shape}, which exceeds the limit of {MAX_PIXELS:,} pixels or {MAX_VOXELS:,} "
            "values for a TIFF that cannot be read by region. Save it as a tiled OME-TIFF, without an orientation tag."
        )
    return False


def _validate_completeness(path: Path, file: Any, series: Any) -> None:
    """Raise `InputError` if pages are missing. tifffile would omit them, or fill them with 0."""
    file.filehandle.seek(file.pages.next_page_offset)
    (next_page_offset,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    declared_page_count = (file.imagej_metadata or {}).get("images", 1)
    declares_missing_pages = series.kind in ("generic", "uniform") and declared_page_count > len(file.pages) > 0
    has_missing_pages = series.dataoffset is None and any(page is None for page in series)
    if next_page_offset >= file.filehandle.size or declares_missing_pages or has_missing_pages:
        raise InputError(f"{path} cannot be read (some of its pages are missing). Copy or export it again.")


def _decode_pixels(path: Path, series: Any, axes: str, orientation: int) -> np.ndarray:
    """Return the pixels (S, H, W, C) in their stored orientation, with YCbCr converted to RGB."""
    if _is_raw_ycbcr(series.keyframe):
        import imagecodecs  # libtiff applies the file's chroma subsampling, coefficients and reference range

        content = path.read_bytes()
        rgba_images = [imagecodecs.tiff_decode(content, index=frame.index, asrgb=True) for frame in series]
        return display.apply_flips(np.stack(rgba_images)[..., :3], orientation)  # reverses libtiff's flips
    return named_axes.convert_to_scan_axes(series.asarray(), axes)


def _is_raw_ycbcr(page: Any) -> bool:
    """Return whether `page` is in YCbCr, and has no codec that converts it to RGB."""
    converting_compressions = (*LOSSY_COMPRESSIONS, *JPEG_2000_COMPRESSIONS, *WEBP_COMPRESSIONS)
    return _get_name(page.photometric) == "YCBCR" and _get_name(page.compression) not in converting_compressions


def _is_aperio_ycbcr(file: Any, page: Any) -> bool:
    """Return whether `page` decodes to YCbCr. Aperio declares that by its compression code alone."""
    if _get_name(page.compression) != "APERIO_JP2000_YCBC" or page.axes != "YXS" or page.shape[-1] != 3:
        return False
    return page.dtype == np.uint8 and not codestreams.has_jpeg_2000_color_conversion(_read_largest_segment(file, page))


def _convert_pixels(pixels: np.ndarray, alpha_index: int | None, is_inverted: bool, is_ycbcr: bool) -> np.ndarray:
    """Return `pixels` (S, H, W, C), which it may modify, in RGB, with bits as 0 and 255, alpha last, and black as 0."""
    if is_ycbcr and pixels.size:
        image = Image.frombytes("YCbCr", (pixels.size // 3, 1), pixels.tobytes())
        return np.array(image.convert("RGB")).reshape(pixels.shape)
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    if alpha_index is not None and alpha_index < pixels.shape[-1] - 1:
        pixels = np.concatenate([np.delete(pixels, alpha_index, -1), pixels[..., [alpha_index]]], -1)
    if is_inverted and pixels.dtype.kind == "u":
        intensities = pixels if alpha_index is None else pixels[..., :-1]
        np.invert(intensities, out=intensities)
    return pixels


def _find_alpha_index(page: Any, channel_count: int, is_label: bool) -> int | None:
    """Return the index of the channel that `page` declares to be alpha, if there is one."""
    if channel_count != page.samplesperpixel:
        return None
    first_extra_index = channel_count - len(page.extrasamples)
    for index, sample_type in enumerate(page.extrasamples, first_extra_index):
        if sample_type in ALPHA_SAMPLE_TYPES:
            return index
    # A label file has no data besides its gray value or color, and some programs omit the declaration.
    return channel_count - 1 if is_label and channel_count in (2, 4) else None


def _read_palette(page: Any) -> np.ndarray | None:
    if _get_name(page.photometric) != "PALETTE" or page.colormap is None:
        return None
    # A color map has 16 bits per channel, but some programs store 8-bit values in it.
    rgb_colors = page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T
    return np.pad(rgb_colors, ((0, 0), (0, 1)), constant_values=255).astype(np.uint8)


def _is_displayed_in_gray(pixels: np.ndarray | LazyPixels, palette: np.ndarray) -> bool:
    is_gray = (palette[:, :3] == palette[:, :1]).all(axis=1)
    return all(is_gray[pixels[block]].all() for block in iterate_blocks(pixels.shape))


def _is_lossy(file: Any, page: Any) -> bool:
    compression = _get_name(page.compression)
    if compression in (*WEBP_COMPRESSIONS, *JPEG_2000_COMPRESSIONS):
        segment = _read_largest_segment(file, page)
        if compression in WEBP_COMPRESSIONS:
            return codestreams.is_lossy_webp(segment)
        return codestreams.is_lossy_jpeg_2000(segment)
    return compression in LOSSY_COMPRESSIONS or _get_name(page.photometric) == "YCBCR"


def _read_largest_segment(file: Any, page: Any) -> bytes:
    """Return an encoded tile or strip. The first may be empty in a sparse file."""
    segment_index = int(np.argmax(page.databytecounts))
    file.filehandle.seek(page.dataoffsets[segment_index])
    return file.filehandle.read(page.databytecounts[segment_index])


def _build_geometry(calibration: Calibration | None, is_volume: bool) -> Geometry | None:
    """Return None for a volume without a slice spacing, whose distances and volumes would be wrong in millimeters."""
    if calibration is None:
        return None
    row_spacing = calibration.convert_to_millimeters(calibration.row_spacing)
    column_spacing = calibration.convert_to_millimeters(calibration.column_spacing)
    if not is_volume:
        return Geometry.from_spacing((1.0, row_spacing, column_spacing))
    if calibration.slice_spacing is None:
        return None
    slice_spacing = calibration.convert_to_millimeters(calibration.slice_spacing)
    return Geometry.from_spacing((slice_spacing, row_spacing, column_spacing))


def _get_name(tag_value: Any) -> str:
    """Return the name of an enumeration member, or "" for a value that tifffile does not know."""
    return getattr(tag_value, "name", "")
