"""Reading DICOM Segmentation objects of the types BINARY, FRACTIONAL and LABELMAP."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats.dicom.files import DicomFile
from wsseg.io.formats.dicom.frames import Frame, get_frame
from wsseg.io.formats.dicom.pixels import decode_stored_frames
from wsseg.io.formats.dicom.stack import Plane, find_common_plane, find_positions, fit_slice_step, is_on_grid
from wsseg.io.formats.slicer_segments import MAX_SEGMENT_COUNT
from wsseg.io.geometry import Geometry
from wsseg.io.scan import Scan, validate_size

SAME_SLICE_MILLIMETERS = 1e-3
GAP_TOLERANCE = 0.2  # in slice steps
MAX_STEPS_PER_GAP = 4  # in the shortest gap between frames, if the header's steps do not fit


def read_segmentation(file: DicomFile, is_dense: bool) -> Scan:
    """Return the segments as (X, Y, Z, 1), from the first to the last stored slice. Omitted frames are empty.

    Args:
        is_dense: whether a voxel in several segments belongs to the smallest, as opposed to none.
    """
    segments = _list_segments(file)
    frames = [get_frame(file, index) for index in range(file.frame_count)]
    slice_indices, geometry = _locate_frames(file.path, frames)
    column_count, row_count = frames[0].size
    shape = (slice_indices.max() + 1, row_count, column_count)
    validate_size(file.path, shape[::-1])

    values = decode_stored_frames(file)[..., 0]
    if file.dataset.get("SegmentationType") == "LABELMAP":
        segment_numbers = _stack_label_maps(file, values, slice_indices, shape, segments)
    else:
        threshold = (file.dataset.get("MaximumFractionalValue") or 1) / 2
        segment_frames = _group_frames_by_segment(frames, segments)
        for frame_indices in segment_frames:
            _validate_distinct_slices(file.path, slice_indices[frame_indices])
        segment_numbers = _merge_masks(values >= threshold, segment_frames, slice_indices, shape, is_dense)
    return Scan(file.path, segment_numbers.T[..., None], geometry, segments=segments)


def _list_segments(file: DicomFile) -> list[tuple[str, int]]:
    """Return the label and number of each segment, except for the one that pads a label map."""
    segment_count = len(file.dataset.SegmentSequence)
    if segment_count > MAX_SEGMENT_COUNT:
        raise InputError(
            f"{file.path} has {segment_count} segments, which exceeds the limit of {MAX_SEGMENT_COUNT}. "
            "Merge the segments of each class."
        )
    padding_value = file.dataset.get("PixelPaddingValue") or 0
    return [
        (str(item.get("SegmentLabel") or f"Segment {item.SegmentNumber}"), int(item.SegmentNumber))
        for item in file.dataset.SegmentSequence
        if item.SegmentNumber != padding_value
    ]


def _locate_frames(path: Path, frames: Sequence[Frame]) -> tuple[np.ndarray, Geometry]:
    """Return the slice index of each frame, and the geometry of the slices."""
    plane = find_common_plane(path, frames)
    positions = find_positions(path, frames)
    if positions is None or not plane.has_orientation:
        return _find_source_frame_indices(path, frames), plane.build_index_geometry()

    heights = positions @ plane.normal
    order = np.argsort(heights, kind="stable")
    declared_steps = [abs(step) for step in (frames[0].slice_spacing, frames[0].slice_thickness) if step]
    sorted_indices = _find_slice_indices(path, plane, positions[order], declared_steps)
    if sorted_indices[-1] > 0:
        step = fit_slice_step(path, plane, positions[order], sorted_indices)
    elif np.ptp(positions, axis=0).max() < plane.spacing.min() / 2:
        step = plane.normal * (declared_steps or [1])[0]
    else:
        raise InputError(f"The frames of {path} are tiles of one plane. Export the segmentation as one image.")
    return sorted_indices[order.argsort()], plane.build_geometry(positions[order[0]], step)


def _find_slice_indices(path: Path, plane: Plane, positions: np.ndarray, declared_steps: list[float]) -> np.ndarray:
    """Return the slice index of each sorted position, for the first slice step that divides all gaps."""
    heights = positions @ plane.normal
    gaps = np.diff(heights)
    is_new_slice = gaps > SAME_SLICE_MILLIMETERS
    if not is_new_slice.any():
        return np.zeros(len(positions), int)
    # With a gantry tilt, writers declare the step either along the normal or along the table.
    tilt_cosine = (heights[-1] - heights[0]) / np.linalg.norm(positions[-1] - positions[0])
    candidate_steps = [step * factor for step in declared_steps for factor in (1, tilt_cosine)]
    candidate_steps += [gaps[is_new_slice].min() / count for count in range(1, MAX_STEPS_PER_GAP + 1)]
    for step in candidate_steps:
        step_counts = np.maximum((gaps / step).round(), is_new_slice)
        slice_indices = np.concatenate([[0], step_counts.cumsum()]).astype(int)
        if np.abs(gaps / step - step_counts).max() <= GAP_TOLERANCE and is_on_grid(heights, slice_indices):
            return slice_indices
    raise InputError(f"The frames of {path} are unevenly spaced. Export it on the grid of its image.")


def _find_source_frame_indices(path: Path, frames: Sequence[Frame]) -> np.ndarray:
    """Return the index of the source frame of each frame, for a 2D image or a cine loop, which have no positions."""
    sources = [(frame.get_value("SourceImageSequence", "DerivationImageSequence") or [{}])[0] for frame in frames]
    frame_numbers = np.array([int(source.get("ReferencedFrameNumber") or 1) for source in sources])
    if len({source.get("ReferencedSOPInstanceUID") for source in sources}) > 1 or frame_numbers.min() < 1:
        raise InputError(f"The frames of {path} have no positions. Export one segmentation for each image.")
    return frame_numbers - 1


def _group_frames_by_segment(frames: Sequence[Frame], segments: list[tuple[str, int]]) -> list[list[int]]:
    """Return the indices of the frames of each of `segments`."""
    number_to_indices = defaultdict(list)
    for frame in frames:
        number = frame.get_number("ReferencedSegmentNumber", "SegmentIdentificationSequence")
        number_to_indices[number].append(frame.index)
    _validate_segment_numbers(frames[0].file, set(number_to_indices), segments)
    return [number_to_indices[number] for _, number in segments]


def _validate_segment_numbers(file: DicomFile, numbers: set[float | None], segments: list[tuple[str, int]]) -> None:
    if numbers - {number for _, number in segments}:
        raise InputError(f"{file.path} has pixels of a segment that its SegmentSequence lacks. Export it again.")


def _validate_distinct_slices(path: Path, slice_indices: np.ndarray) -> None:
    if len(np.unique(slice_indices)) < len(slice_indices):
        raise InputError(f"{path} segments one slice several times, as for time points. Export each one separately.")


def _stack_label_maps(
    file: DicomFile,
    values: np.ndarray,
    slice_indices: np.ndarray,
    shape: tuple[int, int, int],
    segments: list[tuple[str, int]],
) -> np.ndarray:
    """Return the index in `segments`, counted from 1, of each voxel of `shape`."""
    _validate_distinct_slices(file.path, slice_indices)
    stored_numbers = set(np.unique(values).tolist()) - {0, file.dataset.get("PixelPaddingValue")}
    _validate_segment_numbers(file, stored_numbers, segments)
    lookup_table = np.zeros(2**16, np.uint8)
    lookup_table[[number for _, number in segments]] = np.arange(1, len(segments) + 1)
    segment_numbers = np.zeros(shape, np.uint8)
    segment_numbers[slice_indices] = lookup_table[values]
    return segment_numbers


def _merge_masks(
    masks: np.ndarray,
    segment_frames: list[list[int]],
    slice_indices: np.ndarray,
    shape: tuple[int, int, int],
    is_dense: bool,
) -> np.ndarray:
    """Return the index in `segment_frames`, counted from 1, of each voxel of `shape`."""
    segment_numbers = np.zeros(shape, np.uint8)
    overlap_mask = np.zeros(shape, bool)
    voxel_counts = [np.count_nonzero(masks[frame_indices]) for frame_indices in segment_frames]
    for segment_index in np.argsort(voxel_counts, kind="stable")[::-1]:
        for frame_index in segment_frames[segment_index]:
            slice_index = slice_indices[frame_index]
            overlap_mask[slice_index] |= masks[frame_index] & (segment_numbers[slice_index] > 0)
            segment_numbers[slice_index][masks[frame_index]] = segment_index + 1
    if not is_dense:
        segment_numbers[overlap_mask] = 0
    return segment_numbers
