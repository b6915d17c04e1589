"""Reading DICOM images: a 2D image, a series, an enhanced multi-frame object or a cine loop."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats.dicom.files import DicomFile
from wsseg.io.formats.dicom.frames import Frame, get_frame
from wsseg.io.formats.dicom.pixels import decode_image_frames, get_channel_count, is_lossy
from wsseg.io.formats.dicom.stack import arrange_frames
from wsseg.io.scan import Scan

INTEGER_DTYPES = (np.int16, np.uint16, np.int32)


def read_image(path: Path, files: Sequence[DicomFile]) -> Scan:
    """Return the frames of `files` as one scan (X, Y, Z, C), in the modality's unit."""
    if len({get_channel_count(file) for file in files}) > 1:
        raise InputError(f"{path} has both grayscale and color images. Move each kind to a separate directory.")
    stack = arrange_frames(path, [get_frame(file, index) for file in files for index in range(file.frame_count)])
    pixels = _decode_slices(files, stack.frames)
    if pixels.shape[-1] == 1:
        pixels = _rescale_slices(pixels, stack.frames)
    return Scan(
        path,
        pixels.transpose(2, 1, 0, 3),
        stack.geometry,
        is_lossy=any(map(is_lossy, files)),
        is_time_series=stack.is_time_series,
    )


def _decode_slices(files: Sequence[DicomFile], frames: Sequence[Frame]) -> np.ndarray:
    """Return the pixels (Z, Y, X, C) of `frames`, in a dtype that holds those of all `files`."""
    file_to_values = {file: decode_image_frames(file) for file in files}
    return np.stack([file_to_values[frame.file][frame.index] for frame in frames])


def _rescale_slices(pixels: np.ndarray, frames: Sequence[Frame]) -> np.ndarray:
    """Apply each frame's own slope and intercept to `pixels` (Z, Y, X, 1), in a dtype that holds every result."""
    rescales = np.array([frame.rescale for frame in frames], float)
    if (rescales == (1, 0)).all():
        return pixels
    dtype: type = np.float64
    if pixels.dtype.kind != "f" and (rescales == rescales.round()).all():
        bounds = np.outer([pixels.min(), pixels.max()], rescales[:, 0]) + rescales[:, 1]
        dtype = next((candidate for candidate in INTEGER_DTYPES if _is_in_range(bounds, candidate)), dtype)
    rescaled_pixels: np.ndarray = np.empty(pixels.shape, dtype)
    for index, (slope, intercept) in enumerate(rescales):
        rescaled_pixels[index] = pixels[index] * slope + intercept
    return rescaled_pixels


def _is_in_range(values: np.ndarray, dtype: type) -> bool:
    return np.iinfo(dtype).min <= values.min() and values.max() <= np.iinfo(dtype).max
