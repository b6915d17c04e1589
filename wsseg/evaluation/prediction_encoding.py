"""Decoding predicted masks, which other tools need not write in the data set's class values."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsseg.data import DatasetManifest, Encoding
from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.data.labels.encoding_detection import BINARY_NOISE_MARGIN, MAX_DISCRETE_VALUE_COUNT, WHITE
from wsseg.data.labels.named_labels import has_named_regions
from wsseg.data.labels.sources import InstanceMaskFile, LabelFile, ProbabilityMapFile
from wsseg.data.labels.statistics import count_label
from wsseg.data.labels.values import (
    TRANSPARENT,
    LabelValue,
    convert_to_label_value,
    convert_to_rgb,
    count_values,
    has_color_values,
)
from wsseg.errors import InputError
from wsseg.io import Scan, read_scan

MAX_SAMPLED_FILE_COUNT = 8
MAX_REPORTED_VALUE_COUNT = 5


@dataclass(frozen=True)
class PredictionEncoding:
    """The meaning of the pixel values in one directory of predictions.

    Attributes:
        encoding: the value of each class.
        binary_source_type: reads the files instead of `encoding`, if one foreground class has many values.
    """

    encoding: Encoding
    binary_source_type: type[ProbabilityMapFile | InstanceMaskFile] | None = None

    def read_labels(self, path: Path, image: Scan, ground_truth: np.ndarray) -> np.ndarray:
        """Return the class indices (S, H, W) in `path`, or raise `InputError` if decoding loses its foreground."""
        if self.binary_source_type:
            return self.binary_source_type(path).read_labels(image)
        labels = LabelFile(path, self.encoding, is_dense=True).read_labels(image)
        if not has_foreground(labels) and has_foreground(ground_truth):
            values = _read_values(path, self.encoding)
            if len(values) > 1:
                listed_values = ", ".join(sorted(map(str, values))[:MAX_REPORTED_VALUE_COUNT])
                raise InputError(
                    f"{path} holds {listed_values}, but no foreground class of {dict(self.encoding.classes)} within "
                    "its image. Save the predictions with these class values, on the grid of their images."
                )
        return labels

    def format_description(self) -> str:
        """Return the value of each class as text."""
        if self.binary_source_type is InstanceMaskFile:
            return "instance masks, with the foreground above 0"
        if self.binary_source_type is ProbabilityMapFile:
            return "grayscale maps, with the foreground above mid-gray"
        return ", ".join(f"{value} for {name}" for name, value in self.encoding.classes.items())


def has_foreground(labels: np.ndarray) -> bool:
    """Return whether any of the class indices `labels` is a foreground class."""
    return count_label(labels, BACKGROUND) + count_label(labels, IGNORE) < labels.size


def detect_prediction_encoding(paths: Iterable[Path], manifest: DatasetManifest) -> PredictionEncoding:
    """Return the first encoding that explains the values in a sample of `paths`.

    The candidates are the data set's class values, its masks' values, the class indices and, for one foreground class,
    0 with one other value or a grayscale map. If none does, the class values apply, and reading reports the others.
    If the masks number the instances of their class, the predictions may too.
    """
    values = _sample_values(paths, manifest.encoding)
    has_instance_masks = any(isinstance(case.mask, InstanceMaskFile) for case in manifest.cases)
    if has_instance_masks and 0 in values and all(isinstance(value, int) for value in values):
        return PredictionEncoding(manifest.encoding, InstanceMaskFile)
    mask_encodings = [case.mask.encoding for case in manifest.cases if isinstance(case.mask, LabelFile)]
    for encoding in (manifest.encoding, *mask_encodings[:1]):
        if values <= _normalize_values(encoding.classes.values()):
            return PredictionEncoding(encoding)

    def build_encoding(class_values: Iterable[LabelValue]) -> Encoding:
        return Encoding(dict(zip(manifest.class_names, class_values, strict=True)))

    class_indices = range(len(manifest.class_names))
    declared_values = _normalize_values([*manifest.class_values, *manifest.encoding.unlabeled_values])
    # Some indices alone, such as {0, 2}, may instead be an unlabeled value and a class value.
    if values == set(class_indices) or (values < set(class_indices) and not values <= declared_values):
        return PredictionEncoding(build_encoding(class_indices))

    nonzero_values = values - {0}
    background_values = _normalize_values(manifest.class_values[:1])
    if len(class_indices) == 2 and len(nonzero_values) <= 1 and nonzero_values != background_values:
        return PredictionEncoding(build_encoding([0, next(iter(nonzero_values), 1)]))
    if len(class_indices) == 2 and background_values != {WHITE} and _is_grayscale_map(values):
        return PredictionEncoding(build_encoding([0, WHITE]), ProbabilityMapFile)
    return PredictionEncoding(manifest.encoding)


def _sample_values(paths: Iterable[Path], encoding: Encoding) -> set[LabelValue]:
    """Return the values in `paths`, up to the file that is the `MAX_SAMPLED_FILE_COUNT`th with several values."""
    values: set[LabelValue] = set()
    sampled_file_count = 0
    for path in paths:
        try:
            file_values = _read_values(path, encoding)
        except InputError:
            continue  # reported with the other errors when its case is evaluated
        values |= file_values
        sampled_file_count += len(file_values) > 1
        if sampled_file_count == MAX_SAMPLED_FILE_COUNT:
            break
    return values


def _read_values(path: Path, encoding: Encoding) -> set[LabelValue]:
    """Return the values of the opaque pixels in `path`, or none if it names its classes."""
    if has_named_regions(path):
        return set()
    scan = read_scan(path, "label")
    if scan.segments is not None:
        return set()
    apply_palette = has_color_values(encoding.classes.values())
    return set(count_values(DistinctPixels.from_scan(scan), apply_palette)) - {TRANSPARENT}


def _normalize_values(values: Iterable[LabelValue]) -> set[LabelValue]:
    """Return `values` as `count_values` spells them, which is an integer for a gray color."""
    return {convert_to_label_value(convert_to_rgb(value)) for value in values}


def _is_grayscale_map(values: set[LabelValue]) -> bool:
    """Return whether `values` are those of 8-bit probabilities, or of black and white with noise or antialiasing."""
    gray_values = [value for value in values if isinstance(value, int)]
    if len(gray_values) < len(values) or len(values) <= MAX_DISCRETE_VALUE_COUNT:
        return False
    return WHITE - BINARY_NOISE_MARGIN <= max(gray_values) <= WHITE
