"""Arranging frames on one voxel grid, or naming the reason why they do not lie on one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats.dicom.frames import Frame
from wsseg.io.geometry import LPS_TO_RAS, Geometry

AXIAL_DIRECTIONS = np.eye(3)[:2]
DIRECTION_TOLERANCE = 0.002  # of a direction cosine
SPACING_TOLERANCE = 0.002  # relative
SAME_POSITION_MILLIMETERS = 1e-4
ROUNDING_MILLIMETERS = 0.1  # some scanners round positions to one decimal
STEP_TOLERANCE = 0.1  # in slice steps
MAX_STEP_TOLERANCE = 0.25  # a missing slice displaces another by at least 1/3 step
SHEAR_TOLERANCE_PIXELS = 0.1  # a smaller in-plane displacement over the whole stack is rounding
IN_PLANE_TOLERANCE_PIXELS = 0.5
CINE_KEYWORDS = ("FrameTime", "FrameTimeVector")


@dataclass(frozen=True, eq=False)
class Plane:
    """What all frames of a scan have in common.

    Attributes:
        directions: as `Frame.directions`, and axial unless `has_orientation`.
        spacing: as `Frame.pixel_spacing`, and 1 unless `has_spacing`.
    """

    directions: np.ndarray
    spacing: np.ndarray
    has_orientation: bool
    has_spacing: bool

    @property
    def normal(self) -> np.ndarray:
        """The LPS unit vector that makes a right-handed system with `directions`."""
        normal = np.cross(*self.directions)
        return normal / np.linalg.norm(normal)

    def build_geometry(self, origin: np.ndarray, step: np.ndarray) -> Geometry:
        """Return the geometry of (X, Y, Z) voxels, given the first position and the LPS vector between slices."""
        lps_affine = np.eye(4)
        lps_affine[:3] = np.column_stack([self.directions.T * self.spacing, step, origin])
        return Geometry(LPS_TO_RAS @ lps_affine, self.has_orientation, self.has_spacing)

    def build_index_geometry(self, slice_spacing: float | None = None) -> Geometry:
        """Return the geometry of (X, Y, Z) voxels without a position in space, whose slices appear as displayed."""
        affine = LPS_TO_RAS @ np.diag([*self.spacing, abs(slice_spacing or 1), 1])
        return Geometry(affine, has_orientation=False, has_spacing=self.has_spacing)


@dataclass(frozen=True, eq=False)
class Stack:
    """The frames of a scan in the order of its Z axis, which is time if `is_time_series`."""

    frames: Sequence[Frame]
    geometry: Geometry
    is_time_series: bool = False


def find_common_plane(path: Path, frames: Sequence[Frame]) -> Plane:
    """Return the plane of `frames`, or raise `InputError` if they differ in size, orientation or pixel spacing."""
    directions = [frame.directions for frame in frames]
    spacings = [frame.pixel_spacing for frame in frames]
    if not _are_equal(directions, atol=DIRECTION_TOLERANCE):
        raise InputError(
            f"The images in {path} are not parallel, as in a localizer or in several stacks. "
            "Export each stack separately."
        )
    if len({frame.size for frame in frames}) > 1:
        raise InputError(f"The images in {path} differ in Rows or Columns. Export each size separately.")
    if not _are_equal(spacings, rtol=SPACING_TOLERANCE):
        raise InputError(f"The images in {path} differ in PixelSpacing. Export each stack separately.")
    return Plane(
        AXIAL_DIRECTIONS if directions[0] is None else directions[0],
        np.ones(2) if spacings[0] is None else spacings[0],
        has_orientation=directions[0] is not None,
        has_spacing=spacings[0] is not None,
    )


def find_positions(path: Path, frames: Sequence[Frame]) -> np.ndarray | None:
    """Return the positions (N, 3) of `frames`, or None if no frame has one."""
    positions = [frame.position for frame in frames]
    unpositioned_frames = [frame for frame, position in zip(frames, positions, strict=True) if position is None]
    if len(unpositioned_frames) == len(frames):
        return None
    if unpositioned_frames:
        raise InputError(
            f"{unpositioned_frames[0].file.path} has an image without ImagePositionPatient, unlike the others of "
            f"{path.name}. Remove it, or export the series again."
        )
    return np.array(positions)


def arrange_frames(path: Path, frames: Sequence[Frame]) -> Stack:
    """Return the image `frames` as one 2D image, volume or cine loop, or raise `InputError` if they are none."""
    plane = find_common_plane(path, frames)
    positions = find_positions(path, frames)
    if positions is not None and np.ptp(positions, axis=0).max() > SAME_POSITION_MILLIMETERS:
        return _arrange_by_position(path, frames, plane, positions)
    if frames[0].file is not frames[-1].file and positions is None:
        return _arrange_by_instance_number(path, frames, plane)
    if len(frames) > 1 and (frames[0].file is not frames[-1].file or _has_frame_positions(frames[0])):
        return _arrange_by_time(path, frames, plane)
    return _arrange_in_stored_order(path, frames, plane, positions)


def fit_slice_step(path: Path, plane: Plane, positions: np.ndarray, slice_indices: np.ndarray) -> np.ndarray:
    """Return the vector between slices, which a gantry tilt turns away from the normal.

    Args:
        positions: (N, 3), sorted along the normal, with at least two different ones.
        slice_indices: the index of each position, from 0.
    """
    offsets = positions - positions[0]
    step = offsets[-1] / slice_indices[-1]
    in_plane_errors = (offsets - np.outer(slice_indices, step)) @ plane.directions.T
    if (np.abs(in_plane_errors) > np.maximum(IN_PLANE_TOLERANCE_PIXELS * plane.spacing, ROUNDING_MILLIMETERS)).any():
        raise InputError(
            f"The slices in {path} are shifted against each other within their plane, as in several stacks. "
            "Export each stack separately, or resample them to one volume."
        )
    is_sheared = (np.abs(plane.directions @ offsets[-1]) > SHEAR_TOLERANCE_PIXELS * plane.spacing).any()
    return step if is_sheared else plane.normal * np.linalg.norm(step)


def is_on_grid(heights: np.ndarray, slice_indices: np.ndarray) -> bool:
    """Return whether the sorted `heights` along the normal are proportional to `slice_indices`, up to rounding."""
    step = (heights[-1] - heights[0]) / slice_indices[-1]
    tolerance = np.clip(ROUNDING_MILLIMETERS, STEP_TOLERANCE * step, MAX_STEP_TOLERANCE * step)
    return bool(np.abs(heights - heights[0] - slice_indices * step).max() <= tolerance)


def _arrange_by_position(path: Path, frames: Sequence[Frame], plane: Plane, positions: np.ndarray) -> Stack:
    order = np.argsort(positions @ plane.normal, kind="stable")
    frames = [frames[index] for index in order]
    positions = positions[order]
    heights = positions @ plane.normal
    temporal_indices = {frame.get_number("TemporalPositionIndex", "FrameContentSequence") for frame in frames}
    if np.diff(heights).min() <= SAME_POSITION_MILLIMETERS or len(temporal_indices) > 1:
        raise InputError(f"{path} has {_describe_repetition(frames)}. Export each volume separately.")
    slice_indices = np.arange(len(frames))
    if not is_on_grid(heights, slice_indices):
        raise InputError(f"The slices in {path} are unevenly spaced: {_describe_uneven_steps(frames, heights)}")
    return Stack(frames, plane.build_geometry(positions[0], fit_slice_step(path, plane, positions, slice_indices)))


def _arrange_by_time(path: Path, frames: Sequence[Frame], plane: Plane) -> Stack:
    """Arrange frames that all have one position."""
    has_time_points = len({frame.time_point for frame in frames}) == len(frames)
    if len({frame.echo_time for frame in frames}) > 1 or not (has_time_points or _is_cine(frames[0])):
        raise InputError(f"{path} has {_describe_repetition(frames)}. Export each image separately.")
    return Stack(sorted(frames, key=lambda frame: frame.time_point), plane.build_index_geometry(), is_time_series=True)


def _arrange_by_instance_number(path: Path, frames: Sequence[Frame], plane: Plane) -> Stack:
    """Arrange files from which the positions were removed."""
    frames = sorted(frames, key=lambda frame: frame.get_number("InstanceNumber") or 0)
    if (np.diff([frame.get_number("InstanceNumber") or 0 for frame in frames]) != 1).any():
        raise InputError(
            f"The slices in {path} have neither ImagePositionPatient nor consecutive InstanceNumber values, so their "
            "order is unknown. Export the series again."
        )
    slice_spacing = frames[0].slice_spacing or frames[0].slice_thickness
    geometry = plane.build_index_geometry(slice_spacing)
    return Stack(frames, geometry if slice_spacing else Geometry(geometry.affine, False, has_spacing=False))


def _arrange_in_stored_order(path: Path, frames: Sequence[Frame], plane: Plane, positions: np.ndarray | None) -> Stack:
    """Arrange the frames of one file that declares at most the first frame's position."""
    first_frame = frames[0]
    slice_spacing = first_frame.slice_spacing
    if len(frames) > 1:
        slice_spacing = _find_dose_grid_step(path, first_frame) or slice_spacing or first_frame.slice_thickness
        if _is_cine(first_frame) or not slice_spacing:
            return Stack(frames, plane.build_index_geometry(), is_time_series=True)
        _validate_single_volume(path, first_frame)
    if not plane.has_orientation:
        return Stack(frames, plane.build_index_geometry(slice_spacing))
    origin = np.zeros(3) if positions is None else positions[0]
    return Stack(frames, plane.build_geometry(origin, plane.normal * (slice_spacing or 1)))


def _find_dose_grid_step(path: Path, frame: Frame) -> float | None:
    offsets = frame.get_value("GridFrameOffsetVector")
    if offsets is None:
        return None
    heights = np.array(offsets, float)
    if not is_on_grid(np.sort(heights), np.arange(len(heights))):
        raise InputError(f"The frames in {path} are unevenly spaced. Resample them to one slice step.")
    return np.diff(heights).mean()


def _validate_single_volume(path: Path, frame: Frame) -> None:
    """Raise `InputError` if a nuclear medicine object repeats its slices, as for time slots or energy windows."""
    if 1 < (frame.get_number("NumberOfSlices") or 0) < frame.file.frame_count:
        raise InputError(f"{path} has more frames than its NumberOfSlices. Export each volume separately.")


def _is_cine(frame: Frame) -> bool:
    return any(frame.get_value(keyword) is not None for keyword in CINE_KEYWORDS)


def _has_frame_positions(frame: Frame) -> bool:
    return any("PlanePositionSequence" in groups for groups in frame.functional_groups)


def _describe_repetition(frames: Sequence[Frame]) -> str:
    """Return what distinguishes the frames that have the same position."""
    cause_to_values: dict[str, set[Hashable]] = {
        "echoes": {frame.echo_time for frame in frames},
        "time points": {frame.time_point for frame in frames},
        "stacks": {frame.get_value("StackID", "FrameContentSequence") for frame in frames},
    }
    causes = [cause for cause, values in cause_to_values.items() if len(values) > 1]
    if causes:
        return f"several {' and '.join(causes)}"
    return "several images at one slice position, such as time points, diffusion directions or copies of a file"


def _describe_uneven_steps(frames: Sequence[Frame], heights: np.ndarray) -> str:
    """Return the cause of the different steps between `heights`, and its fix."""
    steps = np.diff(heights)
    ratios = steps / steps.min()
    is_gap = ratios > 1.5
    are_multiples = is_gap.any() and np.allclose(ratios, ratios.round(), rtol=STEP_TOLERANCE)
    are_gaps_isolated = not (is_gap[1:] & is_gap[:-1]).any()
    number_steps = np.abs(np.diff([frame.get_number("InstanceNumber") or 0 for frame in frames]))
    are_numbers_skipped = np.array_equal(number_steps, ratios.round())
    if are_multiples and (are_gaps_isolated or are_numbers_skipped):
        missing_count = int(ratios.round().sum()) - len(steps)
        return f"{missing_count} of {len(frames) + missing_count} slices are missing. Export the complete series."
    return (
        f"the slice step varies from {steps.min():.3g} to {steps.max():.3g} mm. "
        "Resample the series to one step, or export each part separately."
    )


def _are_equal(vectors: Sequence[np.ndarray | None], atol: float = 0, rtol: float = 0) -> bool:
    """Return whether `vectors` are all None, or all close to the first."""
    declared_vectors = [vector for vector in vectors if vector is not None]
    if len(declared_vectors) < len(vectors):
        return not declared_vectors
    return np.allclose(declared_vectors, declared_vectors[0], atol=atol, rtol=rtol)
