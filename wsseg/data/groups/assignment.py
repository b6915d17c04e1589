"""The group and the test set of each case, from `dataset.yaml`, DICOM headers and case names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from wsseg.data.dataset_config import GroupRule
from wsseg.data.groups.case_patterns import match_case_patterns
from wsseg.data.groups.identifiers import find_identifiers, find_patient_id, search_patient_id
from wsseg.data.groups.merging import merge_groups
from wsseg.data.groups.names import PATIENT_PATTERN, Grouping, find_name_groups
from wsseg.data.groups.words import SPLIT_DIRECTORY_PATTERN
from wsseg.errors import InputError, raise_input_errors
from wsseg.io.formats import dicom, get_format_suffix

# A regular expression that ends in a greedy capture and a separator, such as ^(\w+)_
GREEDY_CAPTURE_PATTERN = re.compile(r"\((?:\\w|\\S|\.)[+*]\)(?:\\?[-_ ]|\[[-_ \\]+\])$")
VISIT_SUFFIX_PATTERN = re.compile(r"(?<=.)[-_ ]v\d$")


def find_groups(image_paths: Mapping[str, Path], group_rule: GroupRule | None) -> tuple[dict[str, str], str]:
    """Return the group of each case by case name, and a description of the grouping.

    A case's group comes from the first of these that applies: `group_rule`, the DICOM patient ID, and the case name.
    """
    patient_groups = _find_dicom_groups(image_paths)
    if isinstance(group_rule, re.Pattern):
        return merge_groups(_extract_groups(image_paths, group_rule), patient_groups), Grouping.CONFIG.value

    case_groups, grouping = find_name_groups([name for name in image_paths if name not in patient_groups])
    if patient_groups:
        named_patients = {
            name: find_patient_id(name.lower()) for name in image_paths if PATIENT_PATTERN.search(name.lower())
        }
        case_groups = merge_groups(case_groups | patient_groups, named_patients)
        grouping = Grouping.DICOM
    if group_rule:
        return _apply_group_table(case_groups, group_rule), Grouping.CONFIG.value
    return case_groups, grouping.value


def find_test_sets(image_paths: Mapping[str, Path], test_patterns: Sequence[str]) -> dict[str, str]:
    """Return the test set of each held-out case by case name.

    The cases that match `test_patterns` are the set "test". Directories such as `val` and `test` are test sets too,
    unless that leaves no training case.
    """
    pattern_matches = match_case_patterns(image_paths, test_patterns, "test")
    listed_sets = {name: "test" for names in pattern_matches.values() for name in names}
    test_sets = dict(listed_sets)
    for name in image_paths:
        match = SPLIT_DIRECTORY_PATTERN.match(name)
        if match and not match[1].lower().startswith("train"):
            test_sets[name] = match[1].lower()
    return test_sets if len(listed_sets) < len(test_sets) < len(image_paths) else listed_sets


def _find_dicom_groups(image_paths: Mapping[str, Path]) -> dict[str, str]:
    """Return the group of each DICOM case that has a patient ID, named after its first case so as to hide the ID.

    One ID for all cases is taken for an anonymizer's placeholder, and gives no groups.
    """
    patient_keys = {
        name: dicom.read_patient_key(path)
        for name, path in sorted(image_paths.items())
        if get_format_suffix(path) in ("", *dicom.SUFFIXES)
    }
    if len(set(patient_keys.values())) < 2:
        return {}
    first_names: dict[str, str] = {}
    return {name: first_names.setdefault(key, name) for name, key in patient_keys.items() if key}


def _apply_group_table(derived_groups: Mapping[str, str], table: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the group that `table` gives each case. An unlisted case follows a listed one of its derived group."""
    all_patterns = [pattern for patterns in table.values() for pattern in patterns]
    pattern_matches = match_case_patterns(derived_groups, all_patterns, "groups")
    listed_groups: dict[str, str] = {}
    error_messages = []
    for group, patterns in table.items():
        for name in (name for pattern in patterns for name in pattern_matches[pattern]):
            first_group = listed_groups.setdefault(name, group)
            if first_group != group:
                error_messages.append(
                    f"dataset.yaml puts {name!r} in both {first_group!r} and {group!r}. List it in one group only."
                )
    raise_input_errors(error_messages)
    renamed_groups = {derived_groups[name]: group for name, group in listed_groups.items()}
    return {name: renamed_groups.get(group, group) for name, group in derived_groups.items()} | listed_groups


def _extract_groups(case_names: Collection[str], pattern: re.Pattern[str]) -> dict[str, str]:
    """Return the first non-empty capture of `pattern` in each case name, or the entire match if there is none."""
    matches = {name: pattern.search(name) for name in case_names}
    unmatched_names = [name for name, match in matches.items() if not match]
    if unmatched_names:
        raise InputError(
            f"`groups` in dataset.yaml does not match {unmatched_names[0]!r} ({len(unmatched_names)} cases in total)."
        )
    captures = {name: next(filter(None, match.groups()), match[0]) for name, match in matches.items() if match}
    return _shorten_greedy_captures(captures) if GREEDY_CAPTURE_PATTERN.search(pattern.pattern) else captures


def _shorten_greedy_captures(captures: Mapping[str, str]) -> dict[str, str]:
    r"""Merge the captures that start with one identifier: `^(\w+)_` captures `p01_v1` of `p01_v1_1`, not `p01`."""
    split_captures = {
        capture: VISIT_SUFFIX_PATTERN.sub("", capture.lower()).rpartition("/") for capture in captures.values()
    }
    stems = {stem for _, _, stem in split_captures.values()}
    identifiers = find_identifiers(stems, numbered_names=stems)
    short_captures = {}
    for capture, (directory, separator, stem) in split_captures.items():
        patient_match = search_patient_id(stem)
        short_captures[capture] = directory + separator + (patient_match[0] if patient_match else identifiers[stem])
    counts = Counter(short_captures.values())
    return {
        name: short_captures[capture] if counts[short_captures[capture]] > 1 else capture
        for name, capture in captures.items()
    }
