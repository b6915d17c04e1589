"""Finding the scribbles that guide predictions."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wsseg.data.dataset_config import CONFIG_NAME_PATTERN
from wsseg.data.labels.encoding_detection import detect_scribble_encoding
from wsseg.data.labels.sources import LabelFile, LabelSource
from wsseg.data.labels.values import LabelValue
from wsseg.data.layouts import find_reader, read_dataset
from wsseg.data.nnunet_config import read_label_directory_config
from wsseg.errors import InputError, raise_input_errors
from wsseg.io.discovery import find_named_scans, get_case_name, resolve_label_directory
from wsseg.io.pairing import pair_files
from wsseg.io.unused_files import explain_unused_path, find_unused_paths, format_notices
from wsseg.progress import report_message


def find_scribbles(
    scribbles_path: Path, images: Mapping[str, Path], model_classes: Mapping[str, LabelValue]
) -> dict[str, LabelSource]:
    """Return the scribbles of each image that has any, by case name.

    Args:
        scribbles_path: a data set's root, a directory of scribble files, or the file of the only image. They may be
            any label that a data set accepts, including shape files and a directory of class files for each image.
        model_classes: the value of each class name, which scribble files use unless a `dataset.yaml` declares others.
    """
    if scribbles_path.is_dir() and find_reader(scribbles_path):
        manifest = read_dataset(scribbles_path)
        for message in manifest.error_messages:
            report_message(message, logging.WARNING)
        encoding = manifest.encoding
        path_to_source = {case.image.resolve(): case.scribbles for case in manifest.cases if case.scribbles}
        resolved_images = {name: path.resolve() for name, path in images.items()}
        sources = {name: path_to_source[path] for name, path in resolved_images.items() if path in path_to_source}
    else:
        if scribbles_path.is_file() and len(images) == 1:
            directory = resolve_label_directory(scribbles_path.parent)
            files = dict.fromkeys(images, scribbles_path)
        else:
            directory = resolve_label_directory(scribbles_path)
            files = _find_scribble_files(images, directory)
        dataset_config = read_label_directory_config(
            directory, *dict.fromkeys([directory.parent, directory.resolve().parent])
        )
        dataset_config = replace(dataset_config, classes=dataset_config.classes or dict(model_classes))
        encoding = detect_scribble_encoding(list(files.values()), dataset_config, directory.parent)
        sources = {name: LabelFile(path, encoding) for name, path in files.items()}
    if not sources:
        raise InputError(
            f"{scribbles_path} has no scribbles for any of the images. Give each scribble file its image's name."
        )
    validate_class_match(encoding.classes, model_classes, scribbles_path)
    return sources


def validate_class_match(
    label_classes: Mapping[str, LabelValue], model_classes: Mapping[str, LabelValue], label_path: Path
) -> None:
    """Raise `InputError` unless the labels' class indices are the model's.

    They are if the names are equal and in the same order, or if the values are and no name has a different index.
    """
    model_names = list(model_classes)
    if list(label_classes) == model_names:
        return
    has_reordered_name = any(
        name in model_names and model_names.index(name) != index for index, name in enumerate(label_classes)
    )
    if has_reordered_name or list(label_classes.values()) != list(model_classes.values()):
        raise InputError(
            f"{label_path} has the classes {dict(label_classes)}, but the run has {dict(model_classes)}. "
            "Make them agree."
        )


def _find_scribble_files(images: Mapping[str, Path], directory: Path) -> dict[str, Path]:
    """Pair by each image's absolute path, so that `p1/a.png` is no match for the input directory `p2`'s `a.png`."""
    absolute_name_to_name = {get_case_name(path, Path(path.anchor)): name for name, path in images.items()}
    error_messages: list[str] = []
    named_files = find_named_scans(directory)
    # LabelMe saves its files beside the images.
    image_paths = {path.resolve() for path in images.values()}
    label_files = [(name, path) for name, path in named_files if path.resolve() not in image_paths]
    files = pair_files(label_files, absolute_name_to_name, error_messages, is_same_layout=False)
    raise_input_errors(error_messages)

    unused_paths = find_unused_paths(directory, [path for _, path in named_files], [directory])
    path_to_reason = {
        path: explain_unused_path(path) for path in unused_paths if not CONFIG_NAME_PATTERN.fullmatch(path.name)
    }
    for notice in format_notices(path_to_reason, directory):
        report_message(notice, logging.WARNING)
    return {absolute_name_to_name[absolute_name]: path for absolute_name, path in files.items()}
