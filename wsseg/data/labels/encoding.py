"""Conversion between the pixel values of label files and class indices."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.data.labels.antialiasing import decode_antialiased_labels
from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.data.labels.values import (
    UNDECLARED,
    LabelValue,
    convert_to_rgb,
    get_label_pixels,
    has_color_values,
    pack_channels,
)
from wsseg.errors import InputError
from wsseg.io.scan import Scan

MAX_CLASS_COUNT = 100
UNLABELED_NAME = "__ignore__"  # LabelMe's label for a region that is excluded
LABELME_BACKGROUND_NAME = "_background_"


@dataclass(frozen=True)
class Encoding:
    """The meaning of the pixel values in a data set's label files.

    Attributes:
        classes: the value of each class by class name, in class index order, with background first.
        unlabeled_values: the values of unlabeled pixels.
        ignore_undeclared_values: decode any other value as unlabeled instead of raising `InputError`.
        matches_segments_by_value: whether a file's segments may be matched by value if none is named after a class.
    """

    classes: Mapping[str, LabelValue]
    unlabeled_values: Sequence[LabelValue] = ()
    ignore_undeclared_values: bool = False
    matches_segments_by_value: bool = True

    def decode_labels(self, scan: Scan, is_dense: bool = False) -> np.ndarray:
        """Return the class index or `IGNORE` of each pixel, as uint8 with the shape `scan.pixels.shape[:3]`.

        Args:
            is_dense: decode pixels that are transparent or in no segment as `BACKGROUND` instead of `IGNORE`.
        """
        fill_value = BACKGROUND if is_dense else IGNORE
        if scan.segments is not None:
            lookup_table = np.array([fill_value, *self._match_segments(scan.path, scan.segments)], np.uint8)
            return lookup_table[scan.pixels[..., 0]]

        value_to_label = dict.fromkeys(self.unlabeled_values, IGNORE) | self._value_to_class_index
        distinct_pixels = DistinctPixels.from_scan(scan)
        pixels, transparency_mask = get_label_pixels(distinct_pixels, list(value_to_label))
        is_rgb = pixels.shape[-1] == 3 or has_color_values(value_to_label)
        declared_values = np.array([convert_to_rgb(value) if is_rgb else (value,) for value in value_to_label])
        declared_labels = np.array(list(value_to_label.values()), np.uint8)
        pixels = np.broadcast_to(pixels, (len(pixels), declared_values.shape[1]))

        packed_pixels = pack_channels(pixels)
        lookup_table = np.full(len(pixels), IGNORE if self.ignore_undeclared_values else UNDECLARED, np.uint8)
        for packed_value, label in zip(pack_channels(declared_values).tolist(), declared_labels, strict=True):
            lookup_table[packed_pixels == packed_value] = label
        lookup_table[transparency_mask] = fill_value
        if UNDECLARED not in lookup_table:
            return distinct_pixels.expand(lookup_table)
        return decode_antialiased_labels(
            distinct_pixels, pixels, lookup_table, declared_values, declared_labels, is_dense
        )

    def match_names(self, names: Iterable[str], path: Path, noun: str) -> dict[str, int]:
        """Return the class index of each of `names`, or raise `InputError` if one is not the name of a class.

        Args:
            noun: what has a name in the file `path`, for the error message.
        """
        name_to_label = {UNLABELED_NAME: IGNORE} | self._name_to_class_index
        matched_labels = {}
        for name in names:
            if normalize_class_name(name) not in name_to_label:
                raise InputError(
                    f"{path} has the {noun} {name!r}, which is none of the classes {list(self.classes)}. "
                    "Rename it, or declare it in dataset.yaml."
                )
            matched_labels[name] = name_to_label[normalize_class_name(name)]
        return matched_labels

    def has_class(self, name: str) -> bool:
        """Return whether `name` is the name of a class."""
        return normalize_class_name(name) in self._name_to_class_index

    @property
    def _name_to_class_index(self) -> dict[str, int]:
        return {normalize_class_name(name): index for index, name in enumerate(self.classes)}

    @property
    def _value_to_class_index(self) -> dict[LabelValue, int]:
        return {value: index for index, value in enumerate(self.classes.values())}

    def _match_segments(self, path: Path, segments: list[tuple[str, int]]) -> list[int]:
        """Return the class index of each (name, value) segment.

        Segments are matched by name, since 3D Slicer numbers them in order of creation. They are matched by value only
        if `matches_segments_by_value` is true, no name matches a class, and their values are distinct class values.
        """
        names = [name for name, _ in segments]
        values = [value for _, value in segments]
        has_class_values = len(set(values)) == len(values) and set(values) <= self._value_to_class_index.keys()
        if self.matches_segments_by_value and has_class_values and not any(map(self.has_class, names)):
            return [self._value_to_class_index[value] for value in values]
        name_to_label = self.match_names(names, path, "segment")
        return [name_to_label[name] for name in names]


def normalize_class_name(name: str) -> str:
    """Return the form in which class names are compared, regardless of letter case and Unicode composition."""
    normalized_name = unicodedata.normalize("NFC", name).strip().casefold()
    return "background" if normalized_name == LABELME_BACKGROUND_NAME else normalized_name


def encode_labels(labels: np.ndarray, values: Sequence[LabelValue], reference_image: Scan) -> np.ndarray:
    """Return the pixels (S, H, W, C) for `labels` (S, H, W), which are indices into `values`.

    Volume formats cannot store colors, so if `values` has a color and `reference_image` is a volume, the pixels are
    the indices. The result may be a view of `labels`.
    """
    if labels.dtype == np.uint8 and list(values) == list(range(len(values))):
        return labels[..., None]
    if all(isinstance(value, int) for value in values):
        dtype = np.result_type(*map(np.min_scalar_type, values))
        return np.array(values, dtype)[labels][..., None]
    if reference_image.is_2d:
        return np.array([convert_to_rgb(value) for value in values], np.uint8)[labels]
    return labels[..., None]
