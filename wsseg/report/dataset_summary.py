"""The output of `wsseg check`: a text summary of a data set, and a montage of its scribbles."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.fingerprint import (
    CaseFingerprint,
    choose_channel_count,
    compute_fingerprints,
    count_labeled_pixels,
)
from wsseg.data.groups.names import Grouping
from wsseg.data.split import partition_cases
from wsseg.data.validation import find_channel_errors, find_missing_class_errors
from wsseg.errors import map_collecting_errors, raise_input_errors
from wsseg.io.formats.channel_files import list_channel_paths
from wsseg.report.plan_summary import format_plan_lines
from wsseg.visualization import (
    TILE_SOURCE_PIXEL_COUNT,
    convert_slice_to_rgb,
    convert_slice_to_uint8,
    overlay_scribbles,
    render_tile_grid,
    sample_uniform_subset,
)

MAX_LISTED_GROUPS = 8
MAX_LISTED_CASES = 3  # of each group
SPACING_DIGITS = 3  # significant digits
MONTAGE_ROW_COUNT = 4
MONTAGE_COLUMN_COUNT = 6


@dataclass(frozen=True)
class DatasetSummary:
    """The statistics and the errors of a data set.

    Attributes:
        fingerprints: the scribble fingerprint of each readable case, by case name.
        training_names: the training cases of the default split.
    """

    manifest: DatasetManifest
    fingerprints: dict[str, CaseFingerprint]
    error_messages: list[str]
    training_names: Sequence[str] = ()

    @classmethod
    def from_manifest(cls, manifest: DatasetManifest) -> DatasetSummary:
        """Read every file of `manifest`, and validate its default split."""
        fingerprints, error_messages = compute_fingerprints(manifest.cases, "scribbles")
        split = partition_cases(manifest, fingerprints)
        if not error_messages:
            training_fingerprints = [fingerprints[case.name] for case in split.train]
            error_messages += find_missing_class_errors(split, training_fingerprints, "scribbles")
        error_messages += find_channel_errors(manifest.cases, fingerprints)
        _, mask_errors = compute_fingerprints([case for case in manifest.cases if case.mask], "mask")
        error_messages = [*split.manifest.error_messages, *error_messages, *mask_errors]
        return cls(split.manifest, fingerprints, error_messages, [case.name for case in split.train])

    def format_lines(self) -> Iterator[str]:
        """Yield the lines of the text summary."""
        yield from self._format_manifest_lines()
        if self.fingerprints:
            yield from self._format_image_lines()
            yield from self._format_class_table()
        if self.training_names and not self.error_messages:
            yield ""
            yield from format_plan_lines(self.manifest, [self.fingerprints[name] for name in self.training_names])
        if self.manifest.notices:
            yield ""
            yield from self.manifest.notices

    def render_scribble_montage(self) -> Image.Image | None:
        """Return a montage of the median labeled slice of a subset of the cases, or None if no case has scribbles."""
        labeled_names = {name for name, fingerprint in self.fingerprints.items() if fingerprint.labeled_slice_indices}
        labeled_cases = [case for case in self.manifest.cases if case.name in labeled_names]
        if not labeled_cases:
            return None
        tiles_per_case = 1 if self._is_gray_or_rgb else choose_channel_count(list(self.fingerprints.values()))
        cases_per_row = max(1, MONTAGE_COLUMN_COUNT // tiles_per_case)
        row_count = max(1, MONTAGE_ROW_COUNT // math.ceil(tiles_per_case / MONTAGE_COLUMN_COUNT))
        sampled_cases = sample_uniform_subset(labeled_cases, row_count * cases_per_row)
        tiles_by_case, error_messages = map_collecting_errors(lambda case: self._render_tiles(case), sampled_cases)
        raise_input_errors(error_messages)
        tiles = [tile for case_tiles in tiles_by_case for tile in case_tiles]
        column_count = min(MONTAGE_COLUMN_COUNT, cases_per_row * tiles_per_case)
        return render_tile_grid(tiles, column_count, self.manifest.class_names)

    @cached_property
    def _is_gray_or_rgb(self) -> bool:
        """Whether one tile shows a case. Three channels are RGB if they are 2D or 8-bit, and have no other names."""
        fingerprints = list(self.fingerprints.values())
        channel_count = choose_channel_count(fingerprints)
        if channel_count != 3:
            return channel_count == 1
        if self.manifest.channel_names:
            return "".join(name[:1] for name in self.manifest.channel_names).casefold() == "rgb"
        if any(len(list_channel_paths(case.image)) > 1 for case in self.manifest.cases):
            return False
        return all(fingerprint.is_uint8 or fingerprint.shape[0] == 1 for fingerprint in fingerprints)

    def _format_manifest_lines(self) -> Iterator[str]:
        cases = self.manifest.cases
        scribbled_count = sum(1 for fingerprint in self.fingerprints.values() if fingerprint.labeled_slice_indices)
        mask_count = sum(1 for case in cases if case.mask)
        yield f"Layout:      {self.manifest.layout}"
        yield f"Cases:       {len(cases)}: {scribbled_count} with scribbles, {mask_count} with dense masks"
        if self.manifest.has_model_labels:
            yield "Labels:      model-labelled: some are predictions of wsseg, so scores measure agreement with a model"
        yield from self._format_group_lines()
        test_set_sizes = Counter(case.test_set for case in cases if case.test_set)
        if test_set_sizes:
            yield f"Test sets:   {', '.join(f'{name} ({size})' for name, size in test_set_sizes.items())}"
        unlabeled_values = ", ".join(map(str, self.manifest.encoding.unlabeled_values))
        yield f"Unlabeled:   {unlabeled_values or 'every pixel without a scribble'}"

    def _format_group_lines(self) -> Iterator[str]:
        """Yield the group count, and the cases of the first groups unless each case is trivially its own."""
        group_cases = defaultdict(list)
        for case in self.manifest.cases:
            group_cases[case.group].append(case.name)
        yield f"Groups:      {len(group_cases)}, by {self.manifest.grouping}"
        if len(group_cases) == len(self.manifest.cases) and self.manifest.grouping != Grouping.CONFIG:
            return
        largest_groups = sorted(group_cases, key=lambda group: (-len(group_cases[group]), group))
        for group in largest_groups[:MAX_LISTED_GROUPS]:
            case_names = group_cases[group]
            remainder = f" and {len(case_names) - MAX_LISTED_CASES} more" if len(case_names) > MAX_LISTED_CASES else ""
            yield f"               {group}: {', '.join(case_names[:MAX_LISTED_CASES])}{remainder}"
        if len(group_cases) > MAX_LISTED_GROUPS:
            yield f"               and {len(group_cases) - MAX_LISTED_GROUPS} more"

    def _format_image_lines(self) -> Iterator[str]:
        fingerprints = list(self.fingerprints.values())
        depth, height, width = _format_column_ranges([fingerprint.shape for fingerprint in fingerprints], str)
        depth_unit = "frames" if all(fingerprint.is_time_series for fingerprint in fingerprints) else "deep"
        yield f"Size:        {width} wide, {height} high, {depth} {depth_unit}"
        yield f"Channels:    {self._describe_channels()}"
        yield f"Spacing:     {_describe_spacing(fingerprints)}"
        slice_counts = [fingerprint.shape[0] for fingerprint in fingerprints]
        if max(slice_counts) > 1:
            labeled_count = sum(len(fingerprint.labeled_slice_indices) for fingerprint in fingerprints)
            yield f"Slices:      {labeled_count} of {sum(slice_counts)} have scribbles; the others train as unlabeled"

    def _describe_channels(self) -> str:
        fingerprints = list(self.fingerprints.values())
        channel_names = self.manifest.channel_names
        if channel_names:
            return f"{len(channel_names)}: {', '.join(channel_names)}"
        if not self._is_gray_or_rgb and choose_channel_count(fingerprints) == 3:
            return "3"
        return _describe_channel_kinds(fingerprints)

    def _format_class_table(self) -> Iterator[str]:
        classes = self.manifest.encoding.classes
        pixel_counts = count_labeled_pixels(list(self.fingerprints.values()), len(classes))
        name_width = max(len("Class"), *map(len, classes))
        yield f"\n{'Class':{name_width}}    Value  Scribble pixels  Cases"
        for (name, value), class_counts in zip(classes.items(), pixel_counts.T, strict=True):
            yield f"{name:{name_width}}  {value:>7}  {class_counts.sum():15,}  {np.count_nonzero(class_counts):5}"

    def _render_tiles(self, case: Case) -> list[tuple[str, np.ndarray]]:
        """Return captioned tiles of the median labeled slice of `case`: one if gray or RGB, or else one per channel."""
        assert case.scribbles
        scan = case.read_image()
        labeled_slice_indices = self.fingerprints[case.name].labeled_slice_indices
        slice_index = labeled_slice_indices[len(labeled_slice_indices) // 2]
        scribbles = case.scribbles.read_labels(scan)[slice_index]
        slice_count = scan.shape[0]
        caption = f"{case.name}, slice {slice_index + 1}/{slice_count}" if slice_count > 1 else case.name
        image = convert_slice_to_uint8(scan, slice_index, TILE_SOURCE_PIXEL_COUNT)
        if self._is_gray_or_rgb:
            return [(caption, overlay_scribbles(convert_slice_to_rgb(image), scribbles))]
        channel_names = dict(enumerate(self.manifest.channel_names))
        return [
            (
                f"{caption}, {channel_names.get(index) or f'channel {index + 1}'}",
                overlay_scribbles(convert_slice_to_rgb(channel[None]), scribbles),
            )
            for index, channel in enumerate(image)
        ]


def _describe_channel_kinds(fingerprints: Sequence[CaseFingerprint]) -> str:
    """Return the kinds of channels, with the case count of each if there are several."""
    case_counts = Counter(map(_describe_case_channels, fingerprints))
    if len(case_counts) == 1:
        return next(iter(case_counts))
    kinds = ", ".join(
        f"{kind} in {case_count} of {len(fingerprints)} cases" for kind, case_count in case_counts.most_common()
    )
    return f"{kinds}; the model takes {choose_channel_count(fingerprints)}"


def _describe_case_channels(fingerprint: CaseFingerprint) -> str:
    if fingerprint.channel_count == 3:
        return "3 (color)" if fingerprint.is_color else "1 (gray with a few colored pixels)"
    return "1 (gray)" if fingerprint.channel_count == 1 else str(fingerprint.channel_count)


def _describe_spacing(fingerprints: Sequence[CaseFingerprint]) -> str:
    spacings = [fingerprint.spacing[1:] for fingerprint in fingerprints if fingerprint.spacing]
    if not spacings:
        return "none in the files, so sizes and distances are in pixels"
    row_spacing, column_spacing = _format_column_ranges(spacings, _format_millimeters)
    description = f"{column_spacing} by {row_spacing} mm"
    slice_spacings = [
        fingerprint.spacing[:1]
        for fingerprint in fingerprints
        if fingerprint.spacing and fingerprint.shape[0] > 1 and not fingerprint.is_time_series
    ]
    if slice_spacings:
        description += f", {_format_column_ranges(slice_spacings, _format_millimeters)[0]} mm between slices"
    if len(spacings) < len(fingerprints):
        description += f"; none in {len(fingerprints) - len(spacings)} of {len(fingerprints)} cases"
    return description


def _format_millimeters(value: float) -> str:
    return np.format_float_positional(value, SPACING_DIGITS, fractional=False, trim="-")


def _format_column_ranges(rows: Sequence[Sequence[float]], format_value: Callable[[float], str]) -> list[str]:
    """Return the range of each column of `rows`, or a single value if `format_value` gives equal limits."""
    ranges = []
    for column in zip(*rows, strict=True):
        minimum = format_value(min(column))
        maximum = format_value(max(column))
        ranges.append(minimum if minimum == maximum else f"{minimum}–{maximum}")
    return ranges
