"""Deciding which DICOM files of a directory are the slices of one scan."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from wsseg.errors import InputError
from wsseg.io.formats.dicom.files import DicomFile, ObjectKind, convert_parser_errors, list_dicom_paths, read_file
from wsseg.io.formats.dicom.frames import Frame, get_frame

TOMOGRAPHIC_MODALITIES = ("CT", "MR", "PT")
SECONDARY_CAPTURE_SOP_CLASS = "1.2.840.10008.5.1.4.1.1.7"


def find_cases(paths: Sequence[Path]) -> list[Path]:
    """Return the paths to read as scans, given the DICOM files `paths` of one directory.

    The result is the directory if some files are slices of a series. Otherwise it is the images or, if there are none,
    the segmentations. Damaged files are included, so that reading reports them. Other objects are left out.
    """
    paths_by_kind = defaultdict(list)
    stacks: dict[Hashable, Hashable] = {}
    for path in paths:
        with suppress(InputError):
            file = read_file(path)
            if _extends_stack(file, stacks):
                return [path.parent]
            paths_by_kind[file.kind].append(path)
    excluded_paths = set(paths_by_kind[ObjectKind.NON_IMAGE])
    if paths_by_kind[ObjectKind.IMAGE]:
        excluded_paths.update(paths_by_kind[ObjectKind.SEGMENTATION])
    return [path for path in paths if path not in excluded_paths]


def read_series_files(directory: Path) -> list[DicomFile]:
    """Return the image files of the only series in `directory`, without the objects that accompany it."""
    files = [file for file in map(read_file, list_dicom_paths(directory)) if file.kind is ObjectKind.IMAGE]
    primary_files = [file for file in files if not _is_auxiliary_image(file)]
    if _has_stack(primary_files):
        files = primary_files
    series_count = len({_get_series_key(file) for file in files})
    if series_count != 1:
        raise InputError(
            f"{directory} contains {series_count} readable DICOM series. Move each series to a separate directory."
        )
    if len(files) > 1 and not _has_stack(files):
        raise InputError(
            f"The images in {directory} are not slices of one volume, but localizers, stills or separate scans. "
            "Pass each file on its own."
        )
    return files


def read_patient_key(path: Path) -> str:
    """Return a key that is equal for equal patient IDs, or "" if a file or a series' directory has no readable ID.

    The key is for comparisons in memory. Never store or print it, as the hash of a short ID can be reversed.
    """
    for file_path in list_dicom_paths(path) if path.is_dir() else [path]:
        with suppress(InputError):
            file = read_file(file_path)
            if file.patient_id:
                return hashlib.sha256(file.patient_id).hexdigest()
            if file.kind is ObjectKind.IMAGE:
                break
    return ""


def _has_stack(files: Sequence[DicomFile]) -> bool:
    """Return whether two of `files` are different slices, or different time points, of one scan."""
    stacks: dict[Hashable, Hashable] = {}
    return any(_extends_stack(file, stacks) for file in files)


def _extends_stack(file: DicomFile, stacks: dict[Hashable, Hashable]) -> bool:
    """Record `file` in `stacks`, and return whether an earlier file is another slice of the same stack.

    Args:
        stacks: the slice key of the first file of each series, size and orientation.
    """
    with convert_parser_errors(file.path):
        if file.kind is not ObjectKind.IMAGE or not file.dataset.get("SeriesInstanceUID"):
            return False
        if file.frame_count > 1 and "ConcatenationUID" not in file.dataset:
            return False
        frame = get_frame(file)
        directions = frame.directions
        stack_key = (_get_series_key(file), frame.size, None if directions is None else (*directions.round(2).flat,))
        slice_key = _get_slice_key(frame)
        return stacks.setdefault(stack_key, slice_key) != slice_key


def _get_slice_key(frame: Frame) -> Hashable:
    """Return a value that differs between the slices of a stack, and is equal for unrelated 2D images."""
    position = frame.position
    if position is not None:
        return (*position.round(2), *frame.time_point)
    return frame.get_number("InstanceNumber") if frame.get_value("Modality") in TOMOGRAPHIC_MODALITIES else None


def _get_series_key(file: DicomFile) -> Hashable:
    # Some anonymizers give every patient's series the same UID.
    return str(file.dataset.get("SeriesInstanceUID")), file.patient_id


def _is_auxiliary_image(file: DicomFile) -> bool:
    """Return whether `file` is a localizer, a dose grid or a screenshot, which are exported beside a series."""
    dataset = file.dataset
    is_screenshot = dataset.get("SOPClassUID") == SECONDARY_CAPTURE_SOP_CLASS and get_frame(file).position is None
    return is_screenshot or "LOCALIZER" in (dataset.get("ImageType") or ()) or dataset.get("Modality") == "RTDOSE"
