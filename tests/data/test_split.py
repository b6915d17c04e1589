from dataclasses import replace
from pathlib import Path

import pytest

from tests import generate
from wsseg.data import Case, DatasetManifest, Encoding, read_acdc, split_cases
from wsseg.data.labels.sources import LabelFile

ENCODING = Encoding({"background": 0, "organ": 1})


def create_case(name, **attributes):
    """A case with scribbles, in a group of its own. Its files do not exist."""
    case = Case(name, Path(f"images/{name}.png"), name, LabelFile(Path(f"scribbles/{name}.png"), ENCODING))
    return replace(case, **attributes)


def compute_split_names(cases, fold, fold_count):
    """Return the names of the training cases and of the held-out cases."""
    split = split_cases(DatasetManifest("test", Path(), cases, ENCODING), fold, fold_count)
    return [case.name for case in split.train], [case.name for case in split.held_out[f"fold{fold}"]]


def test_split_cases_distributes_labeled_and_unlabeled_groups_over_all_folds():
    cases = [create_case("a"), create_case("b"), create_case("c", scribbles=None), create_case("d", scribbles=None)]
    assert compute_split_names(cases, fold=1, fold_count=2) == (["b", "d"], ["a"])
    assert compute_split_names(cases, fold=2, fold_count=2) == (["a", "c"], ["b"])


def test_split_cases_uses_published_folds_instead_of_name_order():
    cases = [create_case("a", fold=2), create_case("b", fold=1), create_case("c", fold=2)]
    assert compute_split_names(cases, fold=1, fold_count=2) == (["a", "c"], ["b"])


def test_split_cases_ignores_published_folds_when_fold_count_differs():
    cases = [create_case(name, fold=fold) for fold, name in enumerate("abcd", start=1)]
    assert compute_split_names(cases, fold=2, fold_count=2) == (["a", "b"], ["c", "d"])


def test_split_cases_excludes_official_test_set_from_folds():
    cases = [create_case("a"), create_case("b"), create_case("c", test_set="test")]
    assert compute_split_names(cases, fold=1, fold_count=2) == (["b"], ["a"])


@pytest.mark.parametrize(
    ("patient_number", "expected_fold", "expected_test_set"),
    [(20, 1, None), (21, 2, None), (100, 5, None), (101, None, "testing")],
)
def test_read_acdc_assigns_20_patients_per_fold(tmp_path, patient_number, expected_fold, expected_test_set):
    (case,) = read_acdc(generate.write_acdc(tmp_path, patients=[patient_number])).cases
    assert (case.fold, case.test_set) == (expected_fold, expected_test_set)
