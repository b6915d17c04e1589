"""Groups derived from case names. Where names have two readings, the groups are safe under both."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from enum import StrEnum

from wsseg.data.groups.identifiers import find_identifiers, find_patient_id, search_patient_id
from wsseg.data.groups.merging import merge_groups
from wsseg.data.groups.words import (
    ACQUISITION_PATTERN,
    GENERIC_WORD_PATTERN,
    SITE_PATTERN,
    YEAR_PATTERN,
    are_acquisition_directories,
    are_class_directories,
    split_off_directory,
    strip_split_directory,
)

PATIENT_PATTERN = re.compile(r"(?<![a-z])(?:patient|pat|pt|subject|subj|sub)[-_ ]?\d+")
CASE_PATTERN = re.compile(r"(?<![a-z])case[-_ ]?\d+")
VIDEO_PATTERN = re.compile(r"(?<![a-z])(?:video|vid|clip|seq)[-_ ]?\d+")
FRAME_PREFIX_PATTERN = re.compile(r"^.+?(?=[-_ ](?:frame|slice)[-_ ]?\d+)")
FRAME_PATTERN = re.compile(r"(?:frame|slice)[-_ ]?\d+")
CODE_PATTERN = re.compile(r"([A-Z]{3,})[-_]?\d{2,3}(?!\d)")  # a site or study, and a patient number: STS_001


class Grouping(StrEnum):
    """What defines the groups, for display. If several apply to a data set, the first describes it."""

    CONFIG = "the groups of dataset.yaml"
    DICOM = "DICOM patient ID"
    AMBIGUOUS = "both the directory and the file name, as either may identify the patient"
    PATIENT = "the patient in the name"
    DIRECTORY = "sub-folder"
    VIDEO = "the video in the name"
    FRAME_PREFIX = "the name before the frame or slice number"
    WITHIN_CLASS = "the name below the class directory"
    NUMBER_PREFIX = "the name up to its first distinct number"
    WORD_PREFIX = "the name up to its first distinct word"
    FILE = "file"


# These merge cases that may be of different patients, so they do not overrule a declared test set.
UNCERTAIN_GROUPINGS = (Grouping.AMBIGUOUS, Grouping.WITHIN_CLASS, Grouping.NUMBER_PREFIX, Grouping.WORD_PREFIX)


def find_name_groups(case_names: Collection[str]) -> tuple[dict[str, str], Grouping]:
    """Return the group of each case by case name, and what defines the groups."""
    names, case_classes = _strip_shared_directories({name: strip_split_directory(name).lower() for name in case_names})
    groups = {}
    groupings = {Grouping.WITHIN_CLASS if case_classes else Grouping.FILE}
    stems = {}
    numbered_stems = set()  # whose first word may be a site, as in `bmc_01`
    for case_name, name in names.items():
        stems[case_name], grouping = _match_group(name)
        groups[case_name] = case_name if grouping is Grouping.FILE else stems[case_name]
        groupings.add(grouping)
        if grouping is not Grouping.FILE or _match_code(case_name):
            numbered_stems.add(stems[case_name])

    identifiers = _find_case_identifiers(stems, numbered_stems, case_classes)
    groups, merge_groupings = _merge_by_identifier(groups, stems, identifiers)
    groupings |= merge_groupings
    ambiguous_names = _find_ambiguous_names(names)
    if ambiguous_names:
        groups = merge_groups(groups, {name: split_off_directory(names[name])[0] for name in ambiguous_names})
        groups = merge_groups(groups, ambiguous_names)
        groupings.add(Grouping.AMBIGUOUS)
    return _prepend_classes(groups, case_classes), next(grouping for grouping in Grouping if grouping in groupings)


def _strip_shared_directories(names: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return `names` without leading class and acquisition directories, and the class directory of each case."""
    case_classes: dict[str, str] = {}
    while True:
        case_directories, inner_names = _split_nested_names(names)
        directories = set(case_directories.values())
        if are_class_directories(directories):
            case_classes = case_directories | case_classes
        elif not (are_acquisition_directories(directories) and _has_repeated_patients(case_directories, inner_names)):
            return names, case_classes
        names = names | inner_names


def _split_nested_names(names: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the top directory of each name that has one, and the rest of each such name."""
    case_directories = {}
    inner_names = {}
    for case_name, name in names.items():
        if "/" in name:
            case_directories[case_name], inner_names[case_name] = split_off_directory(name)
    return case_directories, inner_names


def _has_repeated_patients(case_directories: Mapping[str, str], inner_names: Mapping[str, str]) -> bool:
    """Return whether an identifier occurs in several directories. The frame numbers of two videos do not count."""
    identifiers = find_identifiers(inner_names.values())
    case_identifiers = {case_name: identifiers[name] for case_name, name in inner_names.items()}
    return any(
        not FRAME_PATTERN.match(identifier) for identifier in _find_repeated_keys(case_identifiers, case_directories)
    )


def _find_repeated_keys(case_keys: Mapping[str, str], case_partitions: Mapping[str, str]) -> set[str]:
    """Return the keys that occur in more than one partition."""
    pairs = {(key, case_partitions[case_name]) for case_name, key in case_keys.items()}
    return {key for key, count in Counter(key for key, _ in pairs).items() if count > 1}


def _match_group(name: str) -> tuple[str, Grouping]:
    """Return the part of `name` that the first applicable rule selects, and that rule."""
    directory, _ = split_off_directory(name)
    video_match = None if directory else VIDEO_PATTERN.search(name)
    patient_match = search_patient_id(name)
    if patient_match and (PATIENT_PATTERN.search(name) or CASE_PATTERN.search(name) or video_match):
        return patient_match[0], Grouping.PATIENT
    if directory:
        return directory, Grouping.DIRECTORY
    if video_match:
        return video_match[0], Grouping.VIDEO
    frame_match = FRAME_PREFIX_PATTERN.match(name)
    return (frame_match[0], Grouping.FRAME_PREFIX) if frame_match else (name, Grouping.FILE)


def _find_case_identifiers(
    stems: Mapping[str, str], numbered_stems: Collection[str], case_classes: Mapping[str, str]
) -> dict[str, str]:
    """Return the identifier of each case. An abbreviation of the class, as in `benign/b_1`, is none."""
    identifiers = find_identifiers(stems.values(), numbered_stems)
    class_stems = defaultdict(set)
    for case_name, class_directory in case_classes.items():
        class_stems[class_directory].add(stems[case_name])
    for class_directory, sibling_stems in class_stems.items():
        first_identifier, *other_identifiers = {identifiers[stem] for stem in sibling_stems}
        if not other_identifiers and class_directory.startswith(first_identifier.rpartition("_")[2]):
            identifiers |= find_identifiers(sibling_stems, numbered_stems)
    return {case_name: identifiers[stem] for case_name, stem in stems.items()}


def _merge_by_identifier(
    groups: Mapping[str, str], stems: Mapping[str, str], identifiers: Mapping[str, str]
) -> tuple[dict[str, str], set[Grouping]]:
    """Return `groups` with those of one identifier merged, and the kinds of identifiers that merged any."""
    split_directories = {name: name.removesuffix(strip_split_directory(name)) for name in groups}
    # `train/001` beside `test/001` shows that each set numbers its own files.
    is_numbered_per_set = bool(_find_repeated_keys(stems, split_directories))
    keys = {}
    for name, stem in stems.items():
        scope = split_directories[name] if is_numbered_per_set and not find_patient_id(stem) else ""
        keys[name] = scope + identifiers[name]

    merged_keys = _find_repeated_keys(keys, groups)
    merged_names: dict[str, str] = {}
    groupings = set()
    for name, key in keys.items():
        if key in merged_keys:
            patient_match = search_patient_id(stems[name])
            merged_names.setdefault(key, patient_match[0] if patient_match else key)
            prefix_grouping = Grouping.NUMBER_PREFIX if _has_digit(key) else Grouping.WORD_PREFIX
            groupings.add(Grouping.PATIENT if patient_match else prefix_grouping)
    renamed_groups = {groups[name]: merged_names[key] for name, key in keys.items() if key in merged_keys}
    return {name: renamed_groups.get(group, group) for name, group in groups.items()}, groupings


def _find_ambiguous_names(names: Mapping[str, str]) -> dict[str, str]:
    """Return the identifier below each case's directory, if those may be patients as the directories may.

    An example is `a/case1` and `a/case2` beside `b/case1` or `b/case3`. With plain counters, as in `a/1` and `b/1`,
    the result is empty.
    """
    case_directories, inner_names = _split_nested_names(
        {
            case_name: name
            for case_name, name in names.items()
            if not PATIENT_PATTERN.search(name) and not find_patient_id(split_off_directory(name)[0])
        }
    )
    identifiers = find_identifiers(inner_names.values())
    case_identifiers = {case_name: identifiers[name] for case_name, name in inner_names.items()}
    repeated_identifiers = _find_repeated_keys(case_identifiers, case_directories)
    # A data set has more patients than acquisitions of each.
    directory_count = len(set(case_directories.values()))
    has_few_directories = directory_count < len(repeated_identifiers)
    shared_directories = _find_repeated_keys(case_directories, case_identifiers) if directory_count > 1 else set()
    for case_name, name in inner_names.items():
        identifier = case_identifiers[case_name]
        directory = case_directories[case_name]
        if identifier not in repeated_identifiers:
            is_ambiguous = directory in shared_directories and _is_case_of_patient(directory, name)
        elif find_patient_id(name):
            is_ambiguous = True
        else:
            is_ambiguous = has_few_directories and _is_name_or_code(identifier, case_name) and not _is_id(directory)
        if is_ambiguous:
            return case_identifiers
    return {}


def _is_case_of_patient(directory: str, inner_name: str) -> bool:
    """Return whether `inner_name` has a case number, and `directory` is named for no site or acquisition."""
    is_shared = SITE_PATTERN.match(directory) or ACQUISITION_PATTERN.fullmatch(directory)
    return bool(CASE_PATTERN.search(inner_name)) and not is_shared


def _is_id(directory: str) -> bool:
    """Return whether `directory` has a number of several digits, such as `007`, that denotes no site or date."""
    number_match = re.search(r"\d{2,}", directory)
    return number_match is not None and not YEAR_PATTERN.match(number_match[0]) and not SITE_PATTERN.match(directory)


def _is_name_or_code(identifier: str, case_name: str) -> bool:
    """Return whether `identifier` is a word such as `smith`, or the file of `case_name` has a code such as STS_001."""
    code_match = _match_code(case_name)
    word = code_match[1].lower() if code_match else identifier
    is_generic = GENERIC_WORD_PATTERN.fullmatch(word) or ACQUISITION_PATTERN.fullmatch(word)
    return word.isalpha() and len(word) > 1 and not is_generic


def _match_code(case_name: str) -> re.Match[str] | None:
    return CODE_PATTERN.match(case_name.rpartition("/")[2])


def _prepend_classes(groups: Mapping[str, str], case_classes: Mapping[str, str]) -> dict[str, str]:
    """Start the name of each group that lies in one class directory with that directory, to stratify the folds."""
    mixed_groups = _find_repeated_keys(groups, defaultdict(str, case_classes))
    qualified_groups = dict(groups)
    for name, class_directory in case_classes.items():
        if groups[name] not in mixed_groups and not groups[name].lower().startswith(f"{class_directory}/"):
            qualified_groups[name] = f"{class_directory}/{groups[name]}"
    return qualified_groups


def _has_digit(text: str) -> bool:
    return any(character.isdigit() for character in text)
