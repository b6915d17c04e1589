"""Writing masks, maps and overlays, and how `overwrite`'s rule recognizes them."""

from itertools import zip_longest
from pathlib import Path

import numpy as np

from wsseg.errors import InputError
from wsseg.io.blocks import iterate_blocks
from wsseg.io.discovery import is_video
from wsseg.io.formats import find_output_kind, itk, read_scan, select_format
from wsseg.io.overwrite import OverwritePolicy, has_equal_bytes
from wsseg.io.provenance import OutputKind, format_marker, parse_marker
from wsseg.io.scan import Scan

AFFINE_TOLERANCE = 1e-4  # in millimeters; NIfTI stores its affine in float32


def write_scan(
    stem: Path, slices: np.ndarray, reference_image: Scan, overwrite: bool = False, kind: OutputKind | None = None
) -> Path:
    """Write `slices` (S, H, W, C) atomically, with the geometry and output format of `reference_image`.

    Args:
        overwrite: replace an unedited output of `kind`.
        kind: marks the file as an output of wsseg, for `find_output_kind`. Without it, `overwrite` replaces any
            unmarked file, so `stem` must be in a directory that only the caller writes to.

    Returns:
        The written path: `stem` followed by the format's suffix.
    """
    path = get_output_path(stem, reference_image)
    pixels = reference_image.reorient_from_slices(slices)
    marker = format_marker(kind, slices) if kind else ""
    with build_scan_policy(kind, overwrite, reference_image.path).write_output(path) as temporary_path:
        _write_pixels(temporary_path, pixels, reference_image, marker)
    return path


def get_output_path(stem: Path, reference_image: Scan) -> Path:
    """Return the path that `write_scan` writes."""
    return stem.with_name(stem.name + select_format(reference_image.path).get_output_suffix(reference_image))


def build_scan_policy(kind: OutputKind | None, overwrite: bool, input_path: Path | None = None) -> OverwritePolicy:
    """Return the rule for the images, volumes and videos of `kind`."""
    return OverwritePolicy(
        description=kind or "output",
        is_unedited_output=lambda path: find_file_kind(path) == kind,
        overwrite=overwrite,
        has_equal_content=_has_equal_content,
        input_path=input_path,
    )


def find_file_kind(path: Path) -> OutputKind | None:
    """Return `find_output_kind(path)`, or for a video the kind that its marker names."""
    if not is_video(path):
        return find_output_kind(path)
    from wsseg.io import video  # importing FFmpeg is slow

    return parse_marker(video.read_marker(path))


def _write_pixels(path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
    """Write through the format module, and raise `OSError` for any failed write."""
    scan_format = select_format(reference_image.path)
    try:
        scan_format.write_pixels(path, pixels, reference_image, marker)
    except RuntimeError as error:  # ITK's type for a failed write
        raise OSError(str(error).strip().rsplit("\n", 1)[-1]) from error
    # ITK's NRRD writer does not report a failure to flush its last buffer.
    if scan_format is itk and not _has_pixels(path, pixels):
        raise OSError("the written file is incomplete")


def _has_pixels(path: Path, pixels: np.ndarray) -> bool:
    try:
        return np.array_equal(read_scan(path, "label").pixels, pixels)
    except InputError:
        return False


def _has_equal_content(new_path: Path, path: Path) -> bool:
    """Return whether the files decode to equal pixels and geometry. A detached header's bytes would not tell."""
    try:
        if is_video(path):
            return has_equal_bytes(new_path, path) or _has_equal_frames(new_path, path)
        return _is_equal_scan(read_scan(new_path, "label"), read_scan(path, "label"))
    except InputError:
        return False


def _has_equal_frames(path: Path, other_path: Path) -> bool:
    from wsseg.io.video import Video

    frame_pairs = zip_longest(Video(path), Video(other_path))
    return all(frame and other_frame and _is_equal_scan(frame, other_frame) for frame, other_frame in frame_pairs)


def _is_equal_scan(scan: Scan, other_scan: Scan) -> bool:
    if scan.affine is None or other_scan.affine is None:
        has_equal_geometry = scan.affine is other_scan.affine
    else:
        has_equal_geometry = np.allclose(scan.affine, other_scan.affine, atol=AFFINE_TOLERANCE)
    if not has_equal_geometry or scan.pixels.shape != other_scan.pixels.shape:
        return False
    blocks = iterate_blocks(scan.pixels.shape)
    return all(np.array_equal(scan.pixels[block], other_scan.pixels[block]) for block in blocks)
