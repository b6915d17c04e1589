"""Outputs of wsseg among a data set's labels. A model must not be trained on, or scored against, them unasked."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from wsseg.io.formats import find_output_kind
from wsseg.io.provenance import OutputKind
from wsseg.io.unused_files import format_notices

AUXILIARY_SUFFIXES = ("_uncertainty", "_confidence", "_overlay")
MODEL_LABELS_ADVICE = "To use predictions as labels, add `model_labels: true` to dataset.yaml."
AUXILIARY_REASON = "is a map or an overlay of a prediction, and never a label."
PREDICTION_REASON = f"is an unedited prediction of wsseg. {MODEL_LABELS_ADVICE}"


@dataclass
class ClassifiedFiles:
    """The (name, path) of the files in a label directory, by their origin.

    Attributes:
        labels: the files that wsseg did not write or that were edited since, and simulated scribbles.
        predictions: unedited predicted masks.
        auxiliary_files: uncertainty maps, confidence maps, overlays and montages, which are never labels.
    """

    labels: list[tuple[str, Path]] = field(default_factory=list)
    predictions: list[tuple[str, Path]] = field(default_factory=list)
    auxiliary_files: list[tuple[str, Path]] = field(default_factory=list)

    def select_labels(self, has_model_labels: bool | None) -> list[tuple[str, Path]]:
        """Return `labels`, and `predictions` if the user allows them."""
        return self.labels + self.predictions if has_model_labels else self.labels

    def format_notices(self, has_model_labels: bool | None, root: Path) -> list[str]:
        """Return messages that name the files that `select_labels` leaves out, relative to `root`."""
        path_to_reason = {} if has_model_labels else {path: PREDICTION_REASON for _, path in self.predictions}
        path_to_reason |= {path: AUXILIARY_REASON for _, path in self.auxiliary_files}
        return format_notices(path_to_reason, root)


def classify_files(files: Iterable[tuple[str, Path]], case_names: Collection[str]) -> ClassifiedFiles:
    """Classify the (name, path) `files` by their markers.

    A map or an overlay without a marker is recognized by its name, which is another file's followed by one of
    `AUXILIARY_SUFFIXES`, unless that is one of `case_names`.
    """
    named_files = list(files)
    auxiliary_names = {name + suffix for name, _ in named_files for suffix in AUXILIARY_SUFFIXES}
    classified_files = ClassifiedFiles()
    for name, path in named_files:
        output_kind = find_output_kind(path)
        has_auxiliary_name = name in auxiliary_names and name not in case_names
        if output_kind == OutputKind.PREDICTION:
            classified_files.predictions.append((name, path))
        elif output_kind in (None, OutputKind.SIMULATED_SCRIBBLES) and not has_auxiliary_name:
            classified_files.labels.append((name, path))
        else:
            classified_files.auxiliary_files.append((name, path))
    return classified_files


def format_prediction_error(predictions: list[tuple[str, Path]]) -> str:
    """Return the error message for (name, path) `predictions` that cannot be left out."""
    _, first_path = predictions[0]
    return (
        f"{first_path} is an unedited prediction of wsseg, not ground truth ({len(predictions)} such files in total). "
        f"{MODEL_LABELS_ADVICE}"
    )
