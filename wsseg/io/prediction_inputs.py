"""Selecting the images and videos to segment, and reporting the files that are skipped."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wsseg.errors import InputError, raise_input_errors
from wsseg.io.channel_grouping import attach_channel_files, group_prediction_inputs
from wsseg.io.discovery import (
    PathLike,
    find_files,
    get_case_name,
    index_single_file,
    resolve_input_directory,
)
from wsseg.io.file_kinds import VIDEO_SUFFIXES, has_image_suffix, is_chunked_store, is_companion, is_output
from wsseg.io.formats import READABLE_SUFFIXES
from wsseg.io.pairing import (
    IMAGE_DIRECTORY_NAMES,
    LABEL_WORDS,
    NNUNET_LABEL_TO_IMAGE_DIRECTORY,
    index_files,
    is_label_name,
)
from wsseg.io.unused_files import (
    OUTPUT_REASON,
    explain_unused_path,
    find_unused_paths,
    format_notices,
)
from wsseg.progress import report_message

LABEL_DIRECTORY_NAMES = ("scribbles", "masks", "labels", "scribble_masks", "scribble_gts")
LABEL_DIRECTORY_WORDS = frozenset([*LABEL_WORDS, "gts", "segmentations", "annotations", "truth", "groundtruth"])
TIME_SERIES_SUFFIX = "_4d.nii.gz"
LABEL_REASON = "is a label file, by its name or its directory. To segment it, pass its own path as the input."


def find_images(path: PathLike | None, output_dir: PathLike, channel_file_count: int = 0) -> dict[str, Path]:
    """Return the images and videos to segment, by case name, and report the files that are skipped.

    Images in unsupported formats are included, so that their errors are raised after the other masks are written.

    Args:
        path: one file, or a directory, whose label files and outputs of wsseg are excluded.
        output_dir: excluded from the search.
        channel_file_count: the number of files, from `case_0000` on, in which the model takes the channels of the case
            `case`. With 0, each numbered file is a case.
    """
    if path is not None:
        input_path = Path(path).expanduser().absolute()
        if not input_path.is_dir() or is_chunked_store(input_path):
            images = index_single_file(attach_channel_files(input_path, channel_file_count))
            if is_output(input_path):
                raise InputError(f"{input_path} {OUTPUT_REASON} Pass the image that it was made from.")
            return images
    input_directory = resolve_input_directory(path)
    output_directory = Path(output_dir).expanduser().resolve()
    if input_directory == output_directory:
        raise InputError(
            f"The outputs would be written among the inputs in {input_directory}. "
            "Set output_dir (--out) to a different directory."
        )

    image_paths, path_to_reason = _select_images(input_directory, output_directory, channel_file_count)
    notices = format_notices(path_to_reason, input_directory)
    if not image_paths:
        raise InputError(f"{input_directory} contains no 2D images or volumes ({READABLE_SUFFIXES}).", *notices)
    for notice in notices:
        report_message(notice, logging.WARNING)
    error_messages: list[str] = []
    images = index_files([(get_case_name(path, input_directory), path) for path in image_paths], error_messages)
    raise_input_errors(error_messages)
    return images


def _select_images(
    input_directory: Path, output_directory: Path, channel_file_count: int
) -> tuple[list[Path], dict[Path, str]]:
    """Return the paths to segment, and the reason for each path that is skipped."""
    scan_paths = [path for path in find_files(input_directory, VIDEO_SUFFIXES) if not is_companion(path)]
    unused_paths = find_unused_paths(input_directory, scan_paths, [input_directory])
    scan_paths += filter(has_image_suffix, unused_paths)
    path_to_reason = {path: explain_unused_path(path) for path in unused_paths if not has_image_suffix(path)}

    contains_output_directory = output_directory.is_relative_to(input_directory)
    for path in scan_paths:
        if contains_output_directory and path.is_relative_to(output_directory):
            path_to_reason[path] = "is in the output directory."
        elif path.name.endswith(TIME_SERIES_SUFFIX) and channel_file_count < 2:
            path_to_reason[path] = "is named as a time series. Save each 3D volume as a separate file."
        elif is_output(path):
            path_to_reason[path] = OUTPUT_REASON
    candidate_paths = [path for path in scan_paths if path not in path_to_reason]
    candidate_paths = group_prediction_inputs(candidate_paths, channel_file_count)
    path_to_reason |= dict.fromkeys(_find_label_files(candidate_paths, input_directory), LABEL_REASON)
    return [path for path in candidate_paths if path not in path_to_reason], path_to_reason


def _find_label_files(paths: Sequence[Path], root: Path) -> list[Path]:
    """Return those of `paths` that are in a layout's label directory, or that are named after an image.

    That image must be in the same directory, unless the file's directory is named for labels, as `acdc_scribbles` is.
    """
    directory_to_stems: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        directory_to_stems[path.parent][get_case_name(path, path.parent)].append(path)
    all_stems = {stem for stems in directory_to_stems.values() for stem in stems}

    label_paths = []
    for directory, stem_to_paths in directory_to_stems.items():
        directories = [parent for parent in (directory, *directory.parents) if root in parent.parents]
        is_label_directory = any(map(_is_layout_label_directory, directories))
        image_stems = all_stems if any(map(_has_label_word, directories)) else stem_to_paths
        for stem, stem_paths in stem_to_paths.items():
            if is_label_directory or is_label_name(stem, image_stems):
                label_paths += stem_paths
    return label_paths


def _is_layout_label_directory(directory: Path) -> bool:
    """Return whether `directory` has a layout's name for labels, and an image directory as a sibling."""
    has_label_name = (
        directory.name.lower() in LABEL_DIRECTORY_NAMES or directory.name in NNUNET_LABEL_TO_IMAGE_DIRECTORY
    )
    image_directory_names = (*IMAGE_DIRECTORY_NAMES, *NNUNET_LABEL_TO_IMAGE_DIRECTORY.values())
    return has_label_name and any((directory.parent / name).is_dir() for name in image_directory_names)


def _has_label_word(directory: Path) -> bool:
    return not LABEL_DIRECTORY_WORDS.isdisjoint(re.findall("[a-z]+", directory.name.lower()))
