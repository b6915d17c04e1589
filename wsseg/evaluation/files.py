"""Evaluating a directory of predicted masks, from any tool, against dense ground-truth masks."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from wsseg.data import Case, DatasetManifest
from wsseg.data.labels.alignment import align_labels
from wsseg.data.labels.model_outputs import AUXILIARY_SUFFIXES
from wsseg.errors import InputError, map_collecting_errors, raise_input_errors
from wsseg.evaluation.case_metrics import compute_case_metrics, get_grouping_columns
from wsseg.evaluation.prediction_encoding import PredictionEncoding, detect_prediction_encoding
from wsseg.evaluation.reference_images import attach_images, read_reference_image
from wsseg.evaluation.tables import INDEX_COLUMNS
from wsseg.io import Scan, read_scan
from wsseg.io.discovery import find_named_scans, resolve_input_directory
from wsseg.io.formats import find_output_kind, get_format_suffix
from wsseg.io.pairing import pair_files
from wsseg.io.provenance import OutputKind

MAX_LISTED_CASES = 5
MIN_MATCHED_CLASS_DICE = 0.2


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate_predictions`.

    Attributes:
        metrics: a row for each case with a mask and each foreground class, indexed by test set, case and class.
        notices: sentences without which the metrics could be misread.
        prediction_paths: the file that was evaluated for each case, by the case's name.
        encoding: reads those files.
    """

    metrics: pd.DataFrame
    notices: list[str]
    prediction_paths: dict[str, Path]
    encoding: PredictionEncoding


def evaluate_predictions(
    prediction_directory: Path, manifest: DatasetManifest, tolerance: float, allow_subset: bool = False
) -> Evaluation:
    """Compare each mask of `manifest` with its prediction, on the grid of its image.

    A prediction's `_confidence` and `_uncertainty` files, if they exist, add the calibration metrics.

    Args:
        tolerance: of the surface Dice, in millimeters, or in pixels for images without a spacing.
        allow_subset: evaluate only the masks that have a prediction, instead of raising `InputError`.
    """
    if not 0 <= tolerance < np.inf:
        raise InputError(f"tolerance is {tolerance}. Set --tolerance to a finite distance of at least 0.")
    directory = resolve_input_directory(prediction_directory)
    cases = {case.name: case for case in attach_images(manifest) if case.mask}
    error_messages = list(manifest.error_messages)
    prediction_paths = pair_files(_find_predictions(directory), cases, error_messages, is_same_layout=False)
    missing_names = [name for name in cases if name not in prediction_paths]
    if missing_names and not (allow_subset and prediction_paths):
        error_messages.append(
            f"{directory} has no prediction for {len(missing_names)} of the {len(cases)} masks: "
            f"{_format_names(missing_names)}. Predict them too, or pass --subset to evaluate only the others."
        )

    encoding = detect_prediction_encoding(prediction_paths.values(), manifest)
    rows_per_case, read_error_messages = map_collecting_errors(
        lambda name: _evaluate_case(cases[name], prediction_paths[name], encoding, tolerance), prediction_paths
    )
    raise_input_errors([*error_messages, *read_error_messages])
    metrics = pd.DataFrame([row for rows in rows_per_case for row in rows]).set_index(INDEX_COLUMNS)

    notices = [f"In the ground truth's directory: {notice}" for notice in manifest.notices]
    notices += _describe_empty_masks(metrics, manifest)
    if missing_names:
        notices.append(f"Only the masks that have a prediction were scored: {len(prediction_paths)} of {len(cases)}.")
    if encoding.binary_source_type or encoding.encoding.classes != manifest.encoding.classes:
        _validate_class_order(metrics, encoding, directory)
        notices.append(f"The predictions were read as {encoding.format_description()}.")
    if manifest.has_model_labels:
        notices.append("The masks are model-labelled, so the metrics measure agreement with a model, not accuracy.")
    return Evaluation(metrics, notices, prediction_paths, encoding)


def _find_predictions(directory: Path) -> list[tuple[str, Path]]:
    """Return (name, path) of each scan under `directory` that is not the map or overlay of a prediction."""
    named_paths = find_named_scans(directory)
    names = {name for name, _ in named_paths}
    return [(name, path) for name, path in named_paths if not _is_auxiliary_file(name, path, names)]


def _is_auxiliary_file(name: str, path: Path, names: Collection[str]) -> bool:
    if not name.endswith(AUXILIARY_SUFFIXES):
        return False
    # An input may itself be named `x_overlay`. Its prediction has no file `x` beside it.
    return name.rpartition("_")[0] in names or find_output_kind(path) in (OutputKind.MAP, OutputKind.OVERLAY)


def _evaluate_case(
    case: Case, prediction_path: Path, encoding: PredictionEncoding, tolerance: float
) -> list[dict[str, object]]:
    assert case.mask
    reference_image = read_reference_image(case, prediction_path)
    ground_truth_mask = case.mask.read_labels(reference_image)
    predicted_mask = encoding.read_labels(prediction_path, reference_image, ground_truth_mask)
    confidence = _read_auxiliary_map(prediction_path, "_confidence", reference_image)
    uncertainty = _read_auxiliary_map(prediction_path, "_uncertainty", reference_image)

    class_names = list(encoding.encoding.classes)
    rows = compute_case_metrics(
        predicted_mask, ground_truth_mask, len(class_names), reference_image, tolerance, confidence, uncertainty
    )
    case_columns = {"set": case.test_set or "all", "case": case.name, **get_grouping_columns(case)}
    return [{"class": name, **row, **case_columns} for name, row in zip(class_names[1:], rows, strict=True)]


def _read_auxiliary_map(prediction_path: Path, name_suffix: str, reference_image: Scan) -> np.ndarray | None:
    """Return the map (S, H, W) named as the prediction plus `name_suffix`, if any: unsigned, or floats in [0, 1]."""
    format_suffix = get_format_suffix(prediction_path)
    stem = prediction_path.name[: len(prediction_path.name) - len(format_suffix)]
    path = prediction_path.with_name(stem + name_suffix + format_suffix)
    if not path.is_file():
        return None
    scan = read_scan(path, "label")
    values = align_labels(scan.pixels[..., 0], scan, reference_image, 0)
    return values if values.dtype.kind == "u" else values.astype(np.float32).clip(0, 1)


def _validate_class_order(metrics: pd.DataFrame, encoding: PredictionEncoding, directory: Path) -> None:
    """Raise `InputError` if a detected `encoding` appears to swap classes. Tools number classes in different orders."""
    class_dice = metrics.dice[metrics.misses == 0].groupby("class").mean()
    unmatched_names = list(class_dice.index[class_dice < MIN_MATCHED_CLASS_DICE])
    if len(unmatched_names) > 1:
        raise InputError(
            f"The predictions in {directory} were read as {encoding.format_description()}, which gives "
            f"{unmatched_names} a Dice below {MIN_MATCHED_CLASS_DICE}, so they may number the classes in another "
            "order. Save them with the values of `classes` in dataset.yaml."
        )


def _describe_empty_masks(metrics: pd.DataFrame, manifest: DatasetManifest) -> list[str]:
    """Return a notice that names the masks without foreground, or raise `InputError` if no mask has any."""
    has_foreground = metrics.sensitivity.notna().groupby("case", sort=False).any()
    empty_names = list(has_foreground.index[~has_foreground])
    if len(empty_names) == len(has_foreground):
        raise InputError(
            f"The evaluated masks in {manifest.root} have no foreground: none holds a class of "
            f"{manifest.class_names[1:]}. Export them again, or correct `classes` or `mask_classes` in dataset.yaml."
        )
    if not empty_names:
        return []
    return [
        f"{len(empty_names)} of the {len(has_foreground)} masks have no foreground: {_format_names(empty_names)}. "
        "They count only where a class is predicted, with a Dice of 0."
    ]


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:MAX_LISTED_CASES]) + (", …" if len(names) > MAX_LISTED_CASES else "")
