"""Detection of patients and equal images that could be on both sides of a split."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.fingerprint import CaseFingerprint
from wsseg.data.groups.merging import merge_groups
from wsseg.data.groups.names import UNCERTAIN_GROUPINGS, Grouping, find_name_groups

# Results on these are comparable only with the split as published, so equal images across it are no error.
PUBLISHED_SPLIT_LAYOUTS = ("ACDC", "polyp", "AutoLaparo")


def resolve_leakage(manifest: DatasetManifest, fingerprints: Mapping[str, CaseFingerprint]) -> DatasetManifest:
    """Return `manifest` with the groups of equal images merged, and an error for each leak into a test set.

    Args:
        fingerprints: of the readable cases, by case name.
    """
    # A blank image carries nothing of its patient, and would merge all patients that have one.
    digests = {name: fingerprint.image_digest for name, fingerprint in fingerprints.items() if not fingerprint.is_blank}
    groups = merge_groups({case.name: case.group for case in manifest.cases}, digests)
    error_messages = list(manifest.error_messages)
    notices = [*manifest.notices, *_describe_equal_images(manifest.cases, digests)]
    if manifest.layout in PUBLISHED_SPLIT_LAYOUTS:
        notices += _describe_leaked_images(manifest.cases, digests, "The published split is kept.")
    else:
        error_messages += _describe_leaked_images(manifest.cases, digests, "Remove one of them, with its labels.")
    if manifest.grouping in UNCERTAIN_GROUPINGS:
        notices += _describe_possible_leaks(manifest.cases)
    else:
        error_messages += _find_shared_group_errors(manifest.cases)
    if manifest.grouping == Grouping.CONFIG:
        notices += _describe_divided_patients(groups)
    cases = [replace(case, group=groups[case.name]) for case in manifest.cases]
    return replace(manifest, cases=cases, error_messages=error_messages, notices=notices)


def _find_leaked_cases(cases: Sequence[Case], case_keys: Mapping[str, str]) -> list[tuple[Case, Case]]:
    """Return each test case whose key a case outside the test sets has too, followed by such a case."""
    keyed_cases = [(case_keys[case.name], case) for case in cases if case.name in case_keys]
    training_cases = {key: case for key, case in keyed_cases if not case.test_set}
    return [(case, training_cases[key]) for key, case in keyed_cases if case.test_set and key in training_cases]


def _describe_leaked_images(cases: Sequence[Case], digests: Mapping[str, str], hint: str) -> Iterator[str]:
    for test_case, training_case in _find_leaked_cases(cases, digests):
        yield (
            f"{test_case.image} in the set {test_case.test_set!r} has the same pixels as the training image "
            f"{training_case.image}. {hint}"
        )


def _find_shared_group_errors(cases: Sequence[Case]) -> Iterator[str]:
    for test_case, _ in _find_leaked_cases(cases, {case.name: case.group for case in cases}):
        yield (
            f"{test_case.group} is in both the training set and the set {test_case.test_set!r}. Assign all of its "
            "cases to one set, or, if they are of different patients, set `groups` in dataset.yaml."
        )


def _describe_possible_leaks(cases: Sequence[Case]) -> list[str]:
    leaked_cases = _find_leaked_cases(cases, {case.name: case.group for case in cases})
    return [
        f"By their names, {len(leaked_cases)} test cases may be of training patients, such as {test_case.name} beside "
        f"{training_case.name}. Set `groups` in dataset.yaml to say which cases are of one patient."
        for test_case, training_case in leaked_cases[:1]
    ]


def _describe_equal_images(cases: Sequence[Case], digests: Mapping[str, str]) -> list[str]:
    name_pairs = _find_divided_keys({case.name: case.group for case in cases}, digests)
    return [
        f"Equal images are one group, such as {first_name} and {second_name} ({len(name_pairs)} in total)."
        for first_name, second_name in name_pairs[:1]
    ]


def _describe_divided_patients(declared_groups: Mapping[str, str]) -> list[str]:
    """Return a notice if `groups` in dataset.yaml divides what the case names identify as one patient."""
    name_groups, grouping = find_name_groups(declared_groups)
    if grouping in (Grouping.AMBIGUOUS, Grouping.DIRECTORY):  # a directory may as well be a hospital
        return []
    name_pairs = _find_divided_keys(declared_groups, name_groups)
    return [
        f"`groups` in dataset.yaml separates {first_name} from {second_name}, which are named like one patient "
        f"({len(name_pairs)} such patients in total). If they are, correct `groups`, or the scores will be too high."
        for first_name, second_name in name_pairs[:1]
    ]


def _find_divided_keys(case_groups: Mapping[str, str], case_keys: Mapping[str, str]) -> list[list[str]]:
    """Return, for each key that occurs in several groups, the names of two of its cases in different groups."""
    first_names: dict[str, dict[str, str]] = defaultdict(dict)  # by key, and then by group
    for name, key in case_keys.items():
        first_names[key].setdefault(case_groups[name], name)
    return [list(names.values())[:2] for names in first_names.values() if len(names) > 1]
