"""Generation of a directory of simulated scribbles from dense masks."""

import os
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import numpy as np

from wsseg.data.dataset_config import format_encoding_yaml
from wsseg.data.labels.encoding import Encoding, encode_labels
from wsseg.data.labels.simulation import ScribbleStyle, simulate_scribbles
from wsseg.data.labels.values import LabelValue
from wsseg.data.layouts import nnunet
from wsseg.data.layouts.directory import read_mask_directory
from wsseg.errors import InputError, map_collecting_errors, raise_input_errors
from wsseg.io.discovery import find_masks
from wsseg.io.formats import read_scan
from wsseg.io.output_batch import validate_distinct_stems, validate_existing_files
from wsseg.io.overwrite import OverwritePolicy
from wsseg.io.pairing import IMAGE_DIRECTORY_NAMES, NNUNET_LABEL_TO_IMAGE_DIRECTORY
from wsseg.io.provenance import OutputKind, format_content_marker
from wsseg.io.writing import write_scan

PREFERRED_UNLABELED_VALUES = (255, 128)
OUTPUT_KIND = OutputKind.SIMULATED_SCRIBBLES


def generate_scribbles(
    mask_path: Path, output_directory: Path, style: ScribbleStyle, seed: int = 0, overwrite: bool = False
) -> Encoding:
    """Write a scribble file for each mask, with the mask's name and class values, and a `dataset.yaml` for them.

    Args:
        mask_path: one mask file, a directory of masks, or a data set in nnU-Net's layout.
        overwrite: replace the unedited files of an earlier call. No other file is ever replaced.

    Returns:
        The encoding of the scribble files.
    """
    # Symbolic links stay unresolved, so that a linked `masks/` keeps the `dataset.yaml` beside it.
    mask_path = Path(os.path.normpath(mask_path.absolute()))
    if nnunet.is_dataset_root(mask_path):
        mask_path /= "labelsTr"
    _validate_output_directory(output_directory, mask_path)
    mask_paths = find_masks(mask_path)
    mask_directory = mask_path if mask_path.is_dir() else mask_path.parent
    manifest = read_mask_directory(mask_paths, mask_directory)
    class_values = manifest.class_values
    unlabeled_value = _select_unlabeled_value(manifest.encoding)
    encoding = replace(manifest.encoding, unlabeled_values=(unlabeled_value,))

    cases = {case.name: case for case in manifest.cases}

    def write_case_scribbles(name: str, directory: Path = output_directory) -> None:
        case = cases[name]
        assert case.mask
        scan = read_scan(case.image, "label", case.slice_axis)
        scribbles = simulate_scribbles(case.mask.read_labels(scan), style, f"{seed} {name}")
        value_indices = np.minimum(scribbles, len(class_values))  # maps IGNORE to the index of `unlabeled_value`
        pixels = encode_labels(value_indices, [*class_values, unlabeled_value], scan)
        write_scan(directory / name, pixels, scan, overwrite, OUTPUT_KIND)

    config_path = output_directory / "dataset.yaml"
    config_body = format_encoding_yaml(encoding).encode()
    config_policy = OverwritePolicy("configuration of simulated scribbles", _is_generated_config, overwrite)
    is_config_current = config_path.is_file() and config_path.read_bytes() in (config_body, _mark_config(config_body))
    if not is_config_current:
        config_policy.validate_target(config_path)
    output_stems = {name: {name: OUTPUT_KIND} for name in cases}
    validate_distinct_stems(output_stems)
    validate_existing_files(output_directory, mask_paths, output_stems, write_case_scribbles, overwrite)

    written_cases, error_messages = map_collecting_errors(write_case_scribbles, cases)
    if written_cases and not is_config_current:
        with config_policy.write_output(config_path) as temporary_path:
            temporary_path.write_bytes(_mark_config(config_body))
    raise_input_errors(error_messages)
    return encoding


def _validate_output_directory(output_directory: Path, mask_path: Path) -> None:
    resolved_directory = output_directory.resolve()
    if mask_path.is_dir():
        is_among_masks = any(
            directory.is_dir() and directory.samefile(mask_path)
            for directory in (resolved_directory, *resolved_directory.parents)
        )
    else:
        is_among_masks = (
            mask_path.is_file() and output_directory.is_dir() and output_directory.samefile(mask_path.parent)
        )
    if is_among_masks:
        raise InputError(
            f"The output directory {output_directory} would mix scribbles with the masks in {mask_path}. "
            "Set --out to a different directory."
        )
    image_directory_names = map(str.lower, (*IMAGE_DIRECTORY_NAMES, *NNUNET_LABEL_TO_IMAGE_DIRECTORY.values()))
    if output_directory.name.lower() in image_directory_names and any(output_directory.glob("*")):
        raise InputError(
            f"The output directory {output_directory} holds a data set's images. Set --out to `scribbles` beside it."
        )


def _mark_config(body: bytes) -> bytes:
    return f"# {format_content_marker(OUTPUT_KIND, body)}\n".encode() + body


def _is_generated_config(path: Path) -> bool:
    content = path.read_bytes()
    _, _, body = content.partition(b"\n")
    return content == _mark_config(body)


def _select_unlabeled_value(encoding: Encoding) -> LabelValue:
    """Return a value that no class has, preferring one that `encoding` declares as unlabeled."""
    candidates = chain(encoding.unlabeled_values, PREFERRED_UNLABELED_VALUES, count())
    return next(value for value in candidates if value not in encoding.classes.values())
