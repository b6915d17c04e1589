"""Detection of an encoding that `dataset.yaml` does not declare, if the label files are unambiguous."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from wsseg.data.dataset_config import DatasetConfig, format_encoding_yaml
from wsseg.data.labels.antialiasing import INSTANCE_ADVICE
from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.data.labels.encoding import MAX_CLASS_COUNT, UNLABELED_NAME, Encoding, normalize_class_name
from wsseg.data.labels.named_labels import has_class_names, read_class_names, resolve_segment_matching
from wsseg.data.labels.values import TRANSPARENT, LabelValue, convert_to_rgb, count_values
from wsseg.errors import InputError, map_collecting_errors, raise_input_errors
from wsseg.io.formats import read_scan

MAX_SAMPLED_FILE_COUNT = 16
WHITE = 255
BINARY_NOISE_MARGIN = 32  # a gray value this close to 0 or `WHITE` is compression noise
MAX_DISCRETE_VALUE_COUNT = 12  # more values than this, besides 0 and `WHITE`, indicate antialiasing or noise
MAX_SCRIBBLE_VALUE_COUNT = 200  # more values than this indicate that the files include the images
MAX_REPORTED_VALUE_COUNT = 12


@dataclass(frozen=True)
class _ValueCounts:
    """The total pixel count of each value in some label files, and whether any of them has lossy compression."""

    pixel_counts: Counter[LabelValue]
    is_lossy: bool


def detect_scribble_encoding(paths: Sequence[Path], config: DatasetConfig, root: Path) -> Encoding:
    """Return the encoding of the scribble files, completing what `config` declares.

    A value that covers more than half of the pixels is unlabeled. The classes are the names in the files, or
    else the remaining values if they are consecutive from 0.

    Args:
        root: the directory in which an error message tells the user to save `dataset.yaml`.
    """
    if config.classes and config.unlabeled_values is not None:
        return resolve_segment_matching(Encoding(config.classes, config.unlabeled_values), paths)
    named_paths, numbered_paths = partition_paths(paths)
    counted_paths = _sample_paths(numbered_paths) if config.classes else numbered_paths
    pixel_counts = _count_file_values(counted_paths, "scribble", require_readable_file=not named_paths).pixel_counts
    unlabeled_values = config.unlabeled_values
    if unlabeled_values is None:
        reserved_values = [TRANSPARENT, *(config.classes or {}).values()]
        unlabeled_values = tuple(
            value
            for value, pixel_count in pixel_counts.items()
            if pixel_count > pixel_counts.total() / 2 and value not in reserved_values
        )
    if config.classes:
        return resolve_segment_matching(Encoding(config.classes, unlabeled_values), paths)

    class_values = _select_class_values(pixel_counts, unlabeled_values)
    if named_paths:
        encoding = _build_named_encoding(_read_all_class_names(named_paths), root)
        if numbered_paths and (len(encoding.classes) > 2 or {0, 1} & set(unlabeled_values)):
            raise InputError(format_mixed_labels_message("Some scribbles", "others", encoding, root))
        return replace(encoding, unlabeled_values=unlabeled_values if numbered_paths else ())
    has_unlabeled_pixels = bool(unlabeled_values) or TRANSPARENT in pixel_counts
    is_consecutive = class_values == list(range(len(class_values)))
    if has_unlabeled_pixels and is_consecutive and 2 <= len(class_values) <= MAX_CLASS_COUNT:
        return _build_numbered_encoding(class_values, unlabeled_values)
    raise InputError(_format_ambiguity_message("scribble", pixel_counts, unlabeled_values, root))


def detect_mask_encoding(paths: Sequence[Path], root: Path) -> Encoding:
    """Return the encoding of dense masks without scribbles: 0 is background, and every other value is a class."""
    named_paths, numbered_paths = partition_paths(paths)
    if named_paths:
        encoding = _build_named_encoding(["background", *_read_all_class_names(named_paths)], root)
        if numbered_paths and len(encoding.classes) > 2:
            raise InputError(format_mixed_labels_message("Some masks", "others", encoding, root))
        return encoding
    if has_binary_masks(paths):
        return Encoding({"background": 0, "foreground": WHITE})
    value_counts = _count_file_values(paths, "label")
    pixel_counts = value_counts.pixel_counts
    class_values = sorted({0 if value == TRANSPARENT else value for value in pixel_counts}, key=_get_sort_key)
    has_noise = value_counts.is_lossy or any(map(_is_fractional, class_values))
    if has_noise or not 2 <= len(class_values) <= MAX_CLASS_COUNT or class_values[0] != 0:
        raise InputError(_format_ambiguity_message("mask", pixel_counts, (), root))
    return _build_numbered_encoding(class_values, ())


def has_binary_masks(paths: Sequence[Path], allows_black_objects: bool = False) -> bool:
    """Return whether the masks hold only 0 and `WHITE`, apart from antialiased edges and compression noise.

    Raises:
        InputError: if the masks are black throughout, and differ only in opacity, unless `allows_black_objects`.
    """
    value_counts = _count_file_values(_sample_paths(paths), "label", require_readable_file=False)
    if set(value_counts.pixel_counts) <= {0, TRANSPARENT}:  # every sampled mask is empty
        value_counts = _count_file_values(paths, "label", require_readable_file=False)
    pixel_counts = value_counts.pixel_counts
    if set(pixel_counts) == {0, TRANSPARENT} and not allows_black_objects:
        raise InputError(
            f"{paths[0]} and the other masks have only black and transparent pixels, and both are background. "
            "Save the objects in white on black, without an alpha channel."
        )
    if value_counts.is_lossy:
        pixel_counts = _remove_compression_noise(pixel_counts)
    nonbinary_values = [value for value in pixel_counts if value not in (0, WHITE, TRANSPARENT)]
    intermediate_pixel_count = sum(
        pixel_counts[value]
        for value in nonbinary_values
        if isinstance(value, str) or BINARY_NOISE_MARGIN < value < WHITE - BINARY_NOISE_MARGIN
    )
    has_noise = value_counts.is_lossy or len(nonbinary_values) > MAX_DISCRETE_VALUE_COUNT
    is_antialiased = has_noise and intermediate_pixel_count < pixel_counts[WHITE] / 4
    return pixel_counts[WHITE] > 0 and (is_antialiased or not nonbinary_values)


def partition_paths(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return the paths of the labels that name their classes, and the paths of those that number or color them."""
    named_paths: list[Path] = []
    numbered_paths: list[Path] = []
    for path in paths:
        (named_paths if has_class_names(path) else numbered_paths).append(path)
    return named_paths, numbered_paths


def format_mixed_labels_message(named_subject: str, numbered_subject: str, encoding: Encoding, root: Path) -> str:
    """Return the error message for a data set in which it is unknown which value belongs to which class name."""
    return (
        f"{named_subject} name their classes and {numbered_subject} number them. Give each of "
        f"{list(encoding.classes)} its value, as `classes` in {root / 'dataset.yaml'}."
    )


def _remove_compression_noise(pixel_counts: Counter[LabelValue]) -> Counter[LabelValue]:
    """Count each value whose channels are all within `BINARY_NOISE_MARGIN` of 0 or `WHITE` as that value."""
    denoised_counts: Counter[LabelValue] = Counter()
    for value, pixel_count in pixel_counts.items():
        components = np.array(_get_sort_key(value))
        near_values = [level for level in (0, WHITE) if np.abs(components - level).max() <= BINARY_NOISE_MARGIN]
        denoised_counts[near_values[0] if near_values else value] += pixel_count
    return denoised_counts


def _read_all_class_names(paths: Sequence[Path]) -> list[str]:
    name_lists, error_messages = map_collecting_errors(read_class_names, paths)
    raise_input_errors(error_messages)
    return list(chain.from_iterable(name_lists))


def _count_file_values(paths: Sequence[Path], array_name: str, require_readable_file: bool = True) -> _ValueCounts:
    """Count the pixel values of `paths`.

    Unreadable files are skipped, since fingerprinting reports them.

    Args:
        array_name: the array to read from an HDF5 file.
        require_readable_file: raise the errors if every file is unreadable.
    """
    palette_entries: set[tuple[int, bytes]] = set()  # (index, color)

    def read_value_counts(path: Path, apply_palette: bool = False) -> _ValueCounts:
        scan = read_scan(path, array_name)
        distinct_pixels = DistinctPixels.from_scan(scan)
        if scan.palette is not None:
            palette_entries.update((int(index), scan.palette[index].tobytes()) for index in distinct_pixels.values.flat)
        return _ValueCounts(count_values(distinct_pixels, apply_palette), scan.is_lossy)

    results, error_messages = map_collecting_errors(read_value_counts, paths)
    palette_indices = {index for index, _ in palette_entries}
    if len(palette_indices) < len(palette_entries):  # an index has several colors, so the colors identify the classes
        results, error_messages = map_collecting_errors(partial(read_value_counts, apply_palette=True), paths)
    if require_readable_file and error_messages and not results:
        raise InputError(*error_messages)

    pixel_counts: Counter[LabelValue] = Counter()
    for file_counts in results:
        pixel_counts.update(file_counts.pixel_counts)
    return _ValueCounts(pixel_counts, any(file_counts.is_lossy for file_counts in results))


def _sample_paths(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: len(paths) // MAX_SAMPLED_FILE_COUNT + 1]


def _select_class_values(values: Iterable[LabelValue], unlabeled_values: Sequence[LabelValue]) -> list[LabelValue]:
    return sorted((value for value in values if value not in (*unlabeled_values, TRANSPARENT)), key=_get_sort_key)


def _is_fractional(value: LabelValue) -> bool:
    return isinstance(value, str) and not value.startswith("#")


def _get_sort_key(value: LabelValue) -> tuple[int, ...]:
    """Order integers and colors by their RGB components, and fractional values last."""
    return (2**31,) if _is_fractional(value) else convert_to_rgb(value)


def _build_numbered_encoding(class_values: Sequence[LabelValue], unlabeled_values: Sequence[LabelValue]) -> Encoding:
    classes = {f"class{index}" if index else "background": value for index, value in enumerate(class_values)}
    return Encoding(classes, unlabeled_values)


def _build_named_encoding(names: Sequence[str], root: Path) -> Encoding:
    """Return a class for each case-insensitive name, with background first and the rest alphabetical."""
    names_by_key = {normalize_class_name(name): name.strip() for name in names}
    names_by_key.pop(UNLABELED_NAME, None)
    config_path = root / "dataset.yaml"
    if not 1 <= len(names_by_key.keys() - {"background"}) < MAX_CLASS_COUNT:
        raise InputError(
            f"The labels in {root} have {len(names_by_key)} class names, but the limit is 2 to {MAX_CLASS_COUNT}, "
            f"including background. Rename the labels, or declare `classes` in {config_path}."
        )
    if "background" not in names_by_key:
        raise InputError(
            f"The labels are {sorted(names_by_key.values())}, and none is named background. "
            f"Add scribbles with that name, or declare the background class in {config_path}."
        )
    background_name = names_by_key.pop("background")
    class_names = [background_name, *(names_by_key[key] for key in sorted(names_by_key))]
    return Encoding({name: index for index, name in enumerate(class_names)})


def _format_ambiguity_message(
    file_kind: str, pixel_counts: Counter[LabelValue], unlabeled_values: Sequence[LabelValue], root: Path
) -> str:
    """Return an error message that lists the most frequent values and proposes a `dataset.yaml`."""
    reported_counts = dict(pixel_counts.most_common(MAX_REPORTED_VALUE_COUNT))
    value_list = ", ".join(f"{value} ({count / pixel_counts.total():.2%})" for value, count in reported_counts.items())
    if len(pixel_counts) > MAX_REPORTED_VALUE_COUNT:
        value_list += " and more"
    message = f"The {file_kind} files hold {value_list}, so their encoding is ambiguous."
    if len(pixel_counts) > MAX_SCRIBBLE_VALUE_COUNT:
        message += " If the files include the images, save only the scribbles, on a uniform or transparent layer."
    if file_kind == "mask" and all(isinstance(value, int) for value in pixel_counts):
        message += f" {INSTANCE_ADVICE}"

    proposed_encoding = _build_numbered_encoding(
        _select_class_values(reported_counts, unlabeled_values), unlabeled_values
    )
    proposed_yaml = "".join(f"\n      {line}" for line in format_encoding_yaml(proposed_encoding).splitlines())
    return f"{message} Correct this template, and save it as {root / 'dataset.yaml'}:{proposed_yaml}"
