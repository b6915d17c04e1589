"""Partition of a data set into training and held-out cases."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.fingerprint import CaseFingerprint, compute_image_fingerprints
from wsseg.data.groups.names import Grouping
from wsseg.data.groups.words import are_class_directories, split_off_directory
from wsseg.data.held_out_lists import read_held_out_lists
from wsseg.data.leakage import resolve_leakage
from wsseg.errors import InputError
from wsseg.io.discovery import PathLike
from wsseg.progress import report_message

LEAKAGE_DESCRIPTION = ", with the same patients or videos on both sides"


@dataclass(frozen=True)
class Split:
    """The training cases and the held-out sets of a data set.

    Attributes:
        held_out: the cases of each held-out set, by set name. Cases without labels, and empty sets, are omitted.
        description: which cases are held out, for display.
    """

    manifest: DatasetManifest
    train: list[Case]
    held_out: dict[str, list[Case]]
    description: str

    @property
    def held_out_cases(self) -> list[Case]:
        """The cases of all held-out sets."""
        return [case for cases in self.held_out.values() for case in cases]


def split_cases(
    collection: DatasetManifest, fold: int | None = None, folds: int = 5, held_out_files: Sequence[PathLike] = ()
) -> Split:
    """Split the cases of `collection` by group (patient or video), and report its notices.

    Cases with equal images are one group, so every image is read, or its fingerprint taken from the cache.

    Args:
        fold: the fold to hold out, from 1 to `folds`. With 0, only the official test sets are held out. None selects
            0 if those have labels, and otherwise fold 1, with `folds` reduced to the number of labeled groups.
        folds: the fold count.
        held_out_files: list the cases of each fold, in place of `folds`. They are followed even across a group.
    """
    held_out_lists = read_held_out_lists(held_out_files, collection.cases)
    split = partition_cases(collection, compute_image_fingerprints(collection.cases), fold, folds, held_out_lists)
    for notice in split.manifest.notices:
        report_message(notice, logging.WARNING)
    return split


def partition_cases(
    collection: DatasetManifest,
    fingerprints: Mapping[str, CaseFingerprint],
    fold: int | None = None,
    folds: int = 5,
    held_out_lists: Sequence[Sequence[str]] = (),
) -> Split:
    """Split as `split_cases` does, given the `fingerprints` by case name. It reads no file and reports nothing."""
    manifest = resolve_leakage(collection, fingerprints)
    if held_out_lists and fold != 0:
        return _partition_by_list(manifest, held_out_lists, fold or 1)
    development_cases = [case for case in manifest.cases if case.test_set is None]
    test_cases = [case for case in manifest.cases if case.test_set is not None]
    group_count = len(_find_labeled_groups(development_cases))
    if fold is None and any(map(_has_labels, test_cases)):
        fold = 0
    if fold != 0 and manifest.grouping == Grouping.AMBIGUOUS and group_count < (folds if fold else 2):
        error_messages = [*manifest.error_messages, _format_ambiguity_error(development_cases)]
        if fold:
            raise InputError(*error_messages)
        manifest = replace(manifest, error_messages=error_messages)
    if fold is None:
        folds = min(folds, group_count)
        fold = 1 if folds > 1 else 0

    if fold:
        unmerged_cases = [case for case in collection.cases if case.test_set is None]
        held_out_groups, description = _select_fold_groups(development_cases, unmerged_cases, fold, folds)
        training_cases = [case for case in development_cases if case.group not in held_out_groups]
        held_out_sets = {f"fold{fold}": [case for case in development_cases if case.group in held_out_groups]}
        description += f", by {manifest.grouping}"
    else:
        training_cases = development_cases
        set_names = sorted({str(case.test_set) for case in test_cases})
        held_out_sets = {name: [case for case in test_cases if case.test_set == name] for name in set_names}
        description = "the official test sets" if test_cases else "nothing held out"
    return _build_split(manifest, training_cases, held_out_sets, description)


def _partition_by_list(manifest: DatasetManifest, held_out_lists: Sequence[Sequence[str]], fold: int) -> Split:
    """Hold out the cases that the list of `fold` names, and declare any group that is then on both sides."""
    if not 1 <= fold <= len(held_out_lists):
        raise InputError(f"There is no fold {fold}: --held-out lists {len(held_out_lists)} folds.")
    held_out_names = set(held_out_lists[fold - 1])
    held_out_cases = [case for case in manifest.cases if case.name in held_out_names]
    training_cases = [case for case in manifest.cases if case.name not in held_out_names and not case.test_set]
    if not training_cases:
        raise InputError(f"The list of fold {fold} holds out every case. List only the held-out cases of each fold.")
    description = f"listed fold {fold} of {len(held_out_lists)}"
    shared_groups = {case.group for case in held_out_cases} & {case.group for case in training_cases}
    if shared_groups:
        description += LEAKAGE_DESCRIPTION
        notice = (
            f"The list of fold {fold} puts {len(shared_groups)} patients or videos on both sides, such as "
            f"{min(shared_groups)}. Its scores are higher than those of new patients will be."
        )
        manifest = replace(manifest, notices=[*manifest.notices, notice])
    return _build_split(manifest, training_cases, {f"fold{fold}": held_out_cases}, description)


def _build_split(
    manifest: DatasetManifest, training_cases: list[Case], held_out_sets: Mapping[str, list[Case]], description: str
) -> Split:
    if manifest.has_model_labels:
        description += ", with model-labelled data"
    labeled_sets = {name: list(filter(_has_labels, cases)) for name, cases in held_out_sets.items()}
    return Split(
        manifest=manifest,
        train=training_cases,
        held_out={name: cases for name, cases in labeled_sets.items() if cases},
        description=description,
    )


def _select_fold_groups(
    cases: list[Case], unmerged_cases: list[Case], fold: int, fold_count: int
) -> tuple[set[str], str]:
    """Return the groups that `fold` holds out, and its description. Published folds apply if there are `fold_count`.

    Args:
        unmerged_cases: `cases` with their groups from before equal images were merged. Their folds are kept if they
            divide no merged group, so that a duplicate within one fold does not shift the others.
    """
    fold_numbers = range(1, fold_count + 1)
    if fold not in fold_numbers or fold_count < 2:
        raise InputError(
            f"There is no fold {fold!r} of {fold_count}. Set fold to a value from 1 to {fold_count}, "
            "or to 0 to train on all folds."
        )
    if {case.fold for case in cases} == set(fold_numbers):
        return {case.group for case in cases if case.fold == fold}, f"published fold {fold} of {fold_count}"
    case_folds = _assign_folds(unmerged_cases, fold_count)
    if len({(case.group, case_folds[case.name]) for case in cases}) > len({case.group for case in cases}):
        case_folds = _assign_folds(cases, fold_count)
    return {case.group for case in cases if case_folds[case.name] == fold}, f"fold {fold} of {fold_count}"


def _assign_folds(cases: list[Case], fold_count: int) -> dict[str, int]:
    """Return each case's fold: a contiguous range of the sorted groups, since adjacent ones are likely to be similar.

    Labeled and unlabeled groups are partitioned separately, so that every fold has scribbles.
    """
    labeled_groups = _find_labeled_groups(cases)
    if len(labeled_groups) < fold_count:
        raise InputError(
            f"{fold_count} folds need {fold_count} labeled patients, videos or images, "
            f"but there are {len(labeled_groups)}. "
            "In train, omit --fold, or pass --fold 0 to train on all folds. In crossval, pass fewer --folds. "
            "If `wsseg check` shows wrong groups, set `groups` in dataset.yaml."
        )
    unlabeled_groups = {case.group for case in cases} - labeled_groups
    group_folds: dict[str, int] = {}
    for groups in (labeled_groups, unlabeled_groups):
        partitions = np.array_split(np.array(_sort_groups(groups), dtype=object), fold_count)
        for fold, partition in enumerate(partitions, start=1):
            group_folds |= dict.fromkeys(partition, fold)
    return {case.name: group_folds[case.group] for case in cases}


def _sort_groups(groups: set[str]) -> list[str]:
    """Return `groups` sorted by name, with those of class directories interleaved so that each range has each class."""
    directory_groups = defaultdict(list)
    for group in sorted(groups):
        directory, _ = split_off_directory(group)
        directory_groups[directory.lower()].append(group)
    if not are_class_directories(directory_groups.keys() - {""}):
        return sorted(groups)
    quantiles = {
        group: (index + 0.5) / len(siblings)
        for siblings in directory_groups.values()
        for index, group in enumerate(siblings)
    }
    return sorted(groups, key=lambda group: (quantiles[group], group))


def _format_ambiguity_error(cases: list[Case]) -> str:
    return (
        f"In names such as {cases[0].name}, either the directory or the file name may identify the patient. Add to "
        "dataset.yaml `groups: '([^/]+)/[^/]+$'` for the directory, or `groups: '([^/]+)$'` for the file name. "
        "To train on all cases instead, pass --fold 0."
    )


def _find_labeled_groups(cases: list[Case]) -> set[str]:
    """Return the groups that have scribbles, or all groups if none has."""
    return {case.group for case in cases if case.scribbles} or {case.group for case in cases}


def _has_labels(case: Case) -> bool:
    return bool(case.mask or case.scribbles)
