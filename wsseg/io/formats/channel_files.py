"""An image that is stored as a file for each channel, as nnU-Net's are: `case_0000.nii.gz`, `case_0001.nii.gz`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

from wsseg.errors import InputError
from wsseg.io.formats.named_axes import validate_channel_count
from wsseg.io.scan import Scan, validate_size

MAX_DISPLACEMENT_VOXELS = 0.1  # between the corners of two channels' grids; headers round their geometry differently


class ChannelFiles(Path):
    """The path of an image's first channel file, which `read_scan` reads together with the others.

    A path that is derived from it, also by `Path(path)` or `str(path)`, names that one file.

    Attributes:
        channel_paths: the existing files by the number in their names.
        file_count: the expected number of files. Reading raises `InputError` if one is missing or in excess.
    """

    def __init__(self, channel_paths: Mapping[int, Path], file_count: int) -> None:
        super().__init__(channel_paths[min(channel_paths)])
        self.channel_paths = dict(sorted(channel_paths.items()))
        self.file_count = file_count

    def with_segments(self, *segments: str | os.PathLike[str]) -> Any:
        return Path(*segments)

    def __reduce__(self) -> tuple[Any, ...]:
        return ChannelFiles, (self.channel_paths, self.file_count)


def list_channel_paths(path: Path) -> list[Path]:
    """Return each file of `ChannelFiles`, or `[path]` for any other path."""
    return list(path.channel_paths.values()) if isinstance(path, ChannelFiles) else [path]


def read_channel_files(files: ChannelFiles, read_file: Callable[[Path], Scan]) -> Scan:
    """Return the scan of the first file with the channels of all, or raise `InputError` if their grids differ."""
    _validate_file_numbers(files)
    first_path, *other_paths = list_channel_paths(files)
    scan = read_file(first_path)
    if not other_paths:
        return replace(scan, path=files)
    validate_size(files, (*scan.pixels.shape[:3], files.file_count))
    arrays = [_get_distinct_channels(scan)]
    for path in other_paths:
        arrays.append(_get_distinct_channels(_validate_same_grid(read_file(path), scan)))
    return replace(scan, path=files, pixels=_concatenate_channels(arrays), palette=None, has_alpha=False)


def _validate_file_numbers(files: ChannelFiles) -> None:
    validate_channel_count(files, files.file_count)
    expected_text = f"Each case has the channel files _0000 to _{files.file_count - 1:04}"
    missing_suffixes = [f"_{number:04}" for number in range(files.file_count) if number not in files.channel_paths]
    if missing_suffixes:
        raise InputError(
            f"The channel file {', '.join(missing_suffixes)} is missing beside {files}. {expected_text}. "
            "Restore it, or remove the case."
        )
    excess_paths = list_channel_paths(files)[files.file_count :]
    if excess_paths:
        raise InputError(f"{excess_paths[0]} is an excess channel. {expected_text}. Remove or rename the file.")


def _validate_same_grid(scan: Scan, first_scan: Scan) -> Scan:
    if scan.pixels.shape[:3] == first_scan.pixels.shape[:3] and _has_equal_geometry(scan, first_scan):
        return scan
    raise InputError(
        f"{scan.path} and {first_scan.path} are channels of one case, but their grids differ: {_format_grid(scan)}, "
        f"and {_format_grid(first_scan)}. Register and resample all channels to one grid."
    )


def _has_equal_geometry(scan: Scan, other_scan: Scan) -> bool:
    """Return whether two scans of one shape have their voxels at the same positions, or one declares no geometry."""
    if scan.affine is None or other_scan.affine is None:
        return True
    corners = np.argwhere(np.ones((2, 2, 2))) * np.subtract(scan.pixels.shape[:3], 1)
    other_corners = apply_affine(np.linalg.inv(other_scan.affine) @ scan.affine, corners)
    return bool(np.abs(other_corners - corners).max() <= MAX_DISPLACEMENT_VOXELS)


def _format_grid(scan: Scan) -> str:
    size = "×".join(map(str, scan.pixels.shape[2:0:-1] if scan.is_2d else scan.pixels.shape[:3]))
    if scan.affine is None:
        return f"{size} pixels"
    spacing = voxel_sizes(scan.affine)
    directions = (scan.affine[:3, :3] / spacing).T.round(3) + 0
    origin = scan.affine[:3, 3].round(3) + 0
    spacing_text = "×".join(f"{step:.4g}" for step in spacing)
    return f"{size} voxels of {spacing_text} mm along {directions.tolist()} from {origin.tolist()}"


def _get_distinct_channels(scan: Scan) -> np.ndarray:
    """Return the channels of `scan`, or one of them if it is a gray image that was saved as RGB."""
    channels = scan.get_channels()
    is_gray = channels.shape[-1] == 3 and (channels == channels[..., :1]).all()
    return channels[..., :1] if is_gray else channels


def _concatenate_channels(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate `arrays` (*spatial, C) and empty the list, so that each is freed once it has been copied."""
    dtype = np.result_type(*arrays)
    channel_count = sum(array.shape[-1] for array in arrays)
    # The order "F" keeps each channel of a volume format contiguous, as it is in its file.
    shape = (*arrays[0].shape[:3], channel_count)
    pixels = np.empty(shape, np.float32 if dtype == np.float64 else dtype, "F" if arrays[0].flags.fnc else "C")
    while arrays:
        start = channel_count - arrays[-1].shape[-1]
        pixels[..., start:channel_count] = arrays.pop()
        channel_count = start
    return pixels
