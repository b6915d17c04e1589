"""Decoding the pixel data of a DICOM file. pydicom unpacks native and RLE data, and imagecodecs the JPEG family."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats.dicom.files import DicomFile, convert_parser_errors

if TYPE_CHECKING:
    from pydicom import Dataset

JPEG_SYNTAX = "1.2.840.10008.1.2.4.{}"
CODEC_TO_SYNTAX_NUMBERS = {
    "jpeg": (50, 51, 53, 55, 57, 70),
    "jpegls": (80, 81),
    "jpeg2k": (90, 91, 92, 93, 201, 202, 203),
}
SYNTAX_TO_CODEC = {
    JPEG_SYNTAX.format(number): codec for codec, numbers in CODEC_TO_SYNTAX_NUMBERS.items() for number in numbers
}
LOSSY_SYNTAXES = tuple(JPEG_SYNTAX.format(number) for number in (50, 51, 53, 55, 81))
RLE_SYNTAX = "1.2.840.10008.1.2.5"
YBR_INTERPRETATIONS = ("YBR_FULL", "YBR_FULL_422")
# JPEG 2000 decoders convert YBR_ICT and YBR_RCT to RGB.
OTHER_INTERPRETATIONS = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB", "YBR_ICT", "YBR_RCT")


def get_channel_count(file: DicomFile) -> int:
    """Return the number of channels that `decode_image_frames` returns."""
    is_indexed = file.dataset.get("PhotometricInterpretation") == "PALETTE COLOR"
    return 3 if is_indexed else int(file.dataset.get("SamplesPerPixel") or 1)


def is_lossy(file: DicomFile) -> bool:
    """Return whether compression has changed the values of `file`."""
    syntax = file.dataset.file_meta.get("TransferSyntaxUID")
    return syntax in LOSSY_SYNTAXES or file.dataset.get("LossyImageCompression") == "01"


def decode_image_frames(file: DicomFile) -> np.ndarray:
    """Return the frames (N, H, W, C) as RGB, or as grayscale in which the lowest value is black. None is rescaled."""
    with convert_parser_errors(file.path):
        dataset = file.dataset
        frames = decode_stored_frames(file)
        interpretation = dataset.PhotometricInterpretation
        if interpretation == "MONOCHROME1":
            return _invert_values(frames, dataset)
        if interpretation == "PALETTE COLOR":
            return _read_palette(dataset, frames.dtype)[frames[..., 0]]
        if interpretation in YBR_INTERPRETATIONS:
            convert_color_space = _import_pixel_module().convert_color_space
            # Frame by frame, as the conversion allocates floats.
            return np.stack([convert_color_space(frame, "YBR_FULL", "RGB") for frame in frames])
        if interpretation not in OTHER_INTERPRETATIONS:
            raise InputError(f"{file.path} has an unsupported PhotometricInterpretation. Export it as gray or RGB.")
        return frames


def decode_stored_frames(file: DicomFile) -> np.ndarray:
    """Return the stored values (N, H, W, C) in native byte order. Call it once, after validating the size."""
    with convert_parser_errors(file.path):
        dataset = file.dataset
        _set_default_attributes(dataset)
        syntax = dataset.file_meta.TransferSyntaxUID
        shape = (file.frame_count, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
        if syntax in SYNTAX_TO_CODEC:
            frames = _decompress_frames(dataset, SYNTAX_TO_CODEC[syntax], shape)
        elif syntax == RLE_SYNTAX or (syntax.is_transfer_syntax and not syntax.is_compressed):
            if _is_pydicom_3():  # pydicom 2 never converts colors
                dataset.pixel_array_options(raw=True, allow_excess_frames=False)
            frames = dataset.pixel_array.reshape(shape)
        else:
            syntax_name = syntax.name if syntax.is_transfer_syntax else "a private transfer syntax"
            raise InputError(f"{file.path} is compressed as {syntax_name}, which wsseg cannot decode. Decompress it.")
        if "PixelData" in dataset:
            del dataset.PixelData  # otherwise a series is in memory once more, until all of it is decoded
        frames = frames.astype(frames.dtype.newbyteorder("="), copy=False)
        return frames if frames.dtype.kind == "f" else _clear_unused_bits(frames, dataset)


def _set_default_attributes(dataset: Dataset) -> None:
    """Set the attributes that pydicom requires for decoding, and that old or hand-written files omit."""
    from pydicom import uid

    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit = dataset.original_encoding[0] if _is_pydicom_3() else dataset.is_implicit_VR
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    defaults = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PlanarConfiguration": 0}
    if "PixelData" in dataset:
        defaults |= {"BitsStored": dataset.BitsAllocated, "PixelRepresentation": 0}
    for keyword, value in defaults.items():
        if dataset.get(keyword) in (None, ""):
            setattr(dataset, keyword, value)


def _decompress_frames(dataset: Dataset, codec: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return the encapsulated frames as an array of `shape`, in the color space that the header names."""
    import imagecodecs
    from pydicom import encaps

    if _is_pydicom_3():
        codestreams = encaps.generate_frames(dataset.PixelData, number_of_frames=shape[0])
    else:
        codestreams = encaps.generate_pixel_data_frame(dataset.PixelData, shape[0])
    decode = getattr(imagecodecs, f"{codec}_decode")
    # Equal color spaces disable the JPEG decoder's conversion, which it would otherwise guess from the markers.
    options = {"colorspace": "RGB", "outcolorspace": "RGB"} if codec == "jpeg" and shape[3] == 3 else {}
    item_size = -(-dataset.BitsAllocated // 8)
    frames = np.empty(shape, f"{'i' if dataset.PixelRepresentation else 'u'}{item_size}")
    # With a given buffer, a codestream that is larger than the header declares is rejected before decoding.
    buffer = bytearray(frames[0].size * 4)
    for frame, codestream in zip(frames, codestreams, strict=True):
        frame[...] = decode(codestream, out=buffer, **options).reshape(frame.shape)
    return frames


def _clear_unused_bits(frames: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return `frames` with the bits above BitsStored replaced by zeros, or by the sign bit if they are signed."""
    unused_bit_count = frames.itemsize * 8 - dataset.BitsStored
    return (frames << unused_bit_count) >> unused_bit_count if unused_bit_count > 0 else frames


def _read_palette(dataset: Dataset, dtype: np.dtype) -> np.ndarray:
    """Return the RGB color of each index of `dtype`. The colors of 8-bit indices have 8 bits too."""
    indices = np.arange(2 ** min(dtype.itemsize * 8, 16)).astype(dtype)
    palette = _import_pixel_module().apply_color_lut(indices, dataset)[:, :3]
    if dtype.itemsize > 1:
        return palette
    return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)


def _invert_values(frames: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return `frames` mirrored within the range of their stored bits."""
    return (2**dataset.BitsStored - 1 if frames.dtype.kind == "u" else -1) - frames


def _is_pydicom_3() -> bool:
    import pydicom

    return int(pydicom.__version_info__[0]) >= 3


def _import_pixel_module() -> Any:
    """Return the module with pydicom's color conversions."""
    return import_module("pydicom.pixels" if _is_pydicom_3() else "pydicom.pixel_data_handlers.util")
