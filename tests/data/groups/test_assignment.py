"""Groups and test sets from names, `dataset.yaml` and DICOM headers."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from tests import generate
from wsseg.data.groups import case_patterns, find_groups, find_test_sets

SITE_PATIENTS = [f"{site}_{index:02}" for site in ("BMC", "UCL") for index in range(10)]


def create_paths(case_names):
    return {name: Path(f"images/{name}.png") for name in case_names}


def compute_partition(case_names, group_rule=None):
    """Return the groups as a set of sets of case names."""
    group_cases = defaultdict(set)
    for name, group in find_groups(create_paths(case_names), group_rule)[0].items():
        group_cases[group].add(name)
    return set(map(frozenset, group_cases.values()))


def expand_template(template, patients, acquisitions):
    """Return, for each of `patients`, the set of its case names."""
    return {
        frozenset(template.format(patient=patient, acquisition=acquisition) for acquisition in acquisitions)
        for patient in patients
    }


@pytest.mark.parametrize(
    ("template", "patients", "acquisitions"),
    [
        ("subject_{patient}/case{acquisition}", "ab", "12345"),
        ("P0{patient}/case{acquisition}", "12", "12345"),
        ("{acquisition}/P0{patient}", "123", ["baseline", "followup"]),
        ("{acquisition}/00{patient}", "123", ["T1", "T2", "FLAIR"]),
        ("{acquisition}/{patient}", ["ann", "bob"], ["Week 0", "Week 12"]),
        ("{acquisition}/{patient}/img", ["ann", "bob"], ["pre", "post"]),
        ("{acquisition}/case_{patient}", "123", ["visit1", "visit2"]),
        ("{acquisition}_P0{patient}", "123", ["baseline", "followup"]),
        ("P0{patient}_{acquisition}", "123", "01"),
        ("P0{patient}V{acquisition}", "123", "12"),
        ("P0{patient}_video{acquisition}", "123", "12"),
        ("P0{patient}_{acquisition}/img", "123", "01"),
        ("s{patient}_{acquisition}", "123", "01"),
        ("00{patient}-{acquisition}", "123", "ab"),
        ("study_STS_00{patient}_{acquisition}", "123", "01"),
        ("{patient}_{acquisition}", ["ann", "bob"], "123"),
        ("Image_0{patient}{acquisition}", "123", "LR"),
        ("TCGA-G9-634{patient}-0{acquisition}Z", "123", "12"),
        ("{patient}/frame{acquisition}", ["day1", "day2"], "123"),
        ("{patient}/img_00{acquisition}", ["ann", "bob"], "12345"),
        ("{patient}/IM000{acquisition}", ["ann", "bob"], "12345"),
        ("{patient}/{acquisition}", ["control_1", "tumor_1", "tumor_2"], "123"),
        ("benign/{patient}/{acquisition}", ["ann", "bob"], "123"),
        ("P{acquisition}/patient{patient}", "01234", "12"),
        ("case{patient}{acquisition}_patient{patient}", "01234", "01"),
        ("{patient}/{acquisition}", SITE_PATIENTS, "012"),
        ("{patient}_slice{acquisition}", SITE_PATIENTS, "012"),
        ("{patient}_{acquisition}", SITE_PATIENTS, "012"),
        ("TCGA_{patient}_19960909/{acquisition}", ["CS_4941", "CS_4942", "DU_5849", "DU_5851"], "012"),
        ("{patient}_{acquisition}", ["1001", "2001", "2002"], "012"),
        ("BraTS-{patient}-00{acquisition}", ["GLI-00001", "GLI-00002", "MEN-00001", "MEN-00002"], "01"),
        ("{patient}/US_000{acquisition}", ["ann", "bob"], "01234"),
        ("{patient}/{acquisition}", ["ann", "bob"], ["apex", "base", "mid", "lax"]),
        ("00{patient}/{acquisition}", "012", ["apex", "base", "mid", "lax"]),
        ("00{patient}/{acquisition}", "012", ["upper", "lower", "inner", "outer"]),
    ],
)
def test_find_groups_returns_one_group_per_patient(template, patients, acquisitions):
    expected_partition = expand_template(template, patients, acquisitions)
    assert compute_partition(sorted(frozenset.union(*expected_partition))) == expected_partition


def test_find_groups_ignores_spelling_of_patient_id():
    case_names = ["patient1_0", "Patient_1_1", "pt01_2", "patient10_0"]
    assert compute_partition(case_names) == {frozenset(case_names[:3]), frozenset(case_names[3:])}


@pytest.mark.parametrize(
    "template",
    [
        "s{}",
        "t{}",
        "{:03}",
        "img_{:03}",
        "hippocampus_{:03}",
        "{:03}_HC",
        "P{:02}",
        "day_{}",
        "ct_{}",
        "2024_{:03}",
        "BraTS20_Training_{:03}",
        "TCGA-CS-49{:02}",
        "cju0q{}kwl35piu",
        "图像_{}",
    ],
)
def test_find_groups_names_each_numbered_file_after_itself(template):
    case_names = [template.format(index) for index in range(12)]
    assert find_groups(create_paths(case_names), None) == ({name: name for name in case_names}, "file")


@pytest.mark.parametrize(
    "case_names",
    [
        SITE_PATIENTS,
        [f"{organ}_{index}" for organ in ("liver", "lung") for index in range(10)],
        [f"Screenshot {year}-03-{day:02} at 10.{day:02}.11" for year in (2023, 2024) for day in range(1, 21)],
        [f"{root}.{index}" for root in ("1.2.840.113619.2", "1.3.6.1.4.1") for index in range(20)],
        [*(f"scan_2023_{index:03}" for index in range(39)), "scan_2024_001"],
        [*(f"hippocampus_{index:03}" for index in range(20)), "atlas"],
    ],
)
def test_find_groups_does_not_merge_files_by_site_organ_year_or_uid_root(case_names):
    assert find_groups(create_paths(case_names), None) == ({name: name for name in case_names}, "file")


@pytest.mark.parametrize(
    "prefix_counts",
    [
        {"surgA_": 900, "surgB_": 100},
        {"benign/ann_": 5, "malignant/bob_": 5, "malignant/cy_": 5},
        {"ann/case1": 5, "bob/case2": 5, "cy/case3": 5},
    ],
)
def test_find_groups_returns_one_group_per_prefix(prefix_counts):
    expected_partition = {
        frozenset(f"{prefix}{index:04}" for index in range(count)) for prefix, count in prefix_counts.items()
    }
    assert compute_partition(sorted(frozenset.union(*expected_partition))) == expected_partition


@pytest.mark.parametrize("directories", [["data"], ["site_a", "site_b"], ["ct", "mr"]])
def test_find_groups_keeps_case_numbers_below_shared_directories(directories):
    case_names = [f"{directories[index % len(directories)]}/case{index}" for index in range(6)]
    assert list(find_groups(create_paths(case_names), None)[0].values()) == [f"case{index}" for index in range(6)]


@pytest.mark.parametrize("pattern", ["^(.+)_slice", r"^(\w+)_"])
def test_find_groups_does_not_shorten_capture_to_site(pattern):
    expected_groups = {f"{patient}_slice{index}": patient for patient in SITE_PATIENTS for index in range(3)}
    assert find_groups(create_paths(expected_groups), re.compile(pattern))[0] == expected_groups


def test_find_groups_keeps_capture_before_literal_text():
    assert len(compute_partition(["s1_1_slice0", "s1_2_slice0", "s2_1_slice0"], re.compile("^(.+)_slice"))) == 3


def test_find_groups_keeps_spelling_of_unmerged_patient_ids():
    groups, _ = find_groups(create_paths(["Patient03_a", "Patient03_b", "case_12", "case_13"]), None)
    assert list(groups.values()) == ["patient03", "patient03", "case_12", "case_13"]


def test_find_groups_separates_counters_that_restart_in_each_set():
    assert len(compute_partition(["train/1_a", "train/1_b", "train/2_a", "test/1_a", "test/2_a"])) == 4


@pytest.mark.parametrize("patients", [["p01", "p02", "p03", "p04"], ["ann", "bob", "eve"], ["001", "002"]])
def test_find_groups_shortens_greedy_capture_to_patient(patients):
    expected_partition = expand_template("{patient}_{acquisition}", patients, ["v1_1", "v1_2", "v2_1", "v3_1"])
    case_names = sorted(frozenset.union(*expected_partition))
    groups, _ = find_groups(create_paths(case_names), re.compile(r"^(\w+)_"))
    assert groups == {name: name.partition("_")[0] for name in case_names}


def test_find_groups_keeps_greedy_capture_of_site_and_patient():
    case_names = [f"site{site}_0{patient}_a" for site in (1, 2) for patient in (1, 2)]
    assert len(compute_partition(case_names, re.compile(r"^(\w+)_"))) == 4


def test_find_groups_adds_unlisted_case_to_group_of_its_patient():
    groups, _ = find_groups(create_paths(["P1_a", "P1_b", "P2_a"]), {"ann": ["P1_a"]})
    assert groups == {"P1_a": "ann", "P1_b": "ann", "P2_a": "P2_a"}


@pytest.mark.parametrize("group_rule", [None, re.compile("(.*)")])
def test_find_groups_names_dicom_patient_after_first_case(tmp_path, group_rule):
    series = sitk.GetImageFromArray(np.ones((2, 4, 4), np.int16))
    patients = {"a": "SECRET-2", "b": "SECRET-1", "c": "SECRET-2"}
    paths = {name: generate.save_dicom(tmp_path / name, series, patient=patient) for name, patient in patients.items()}
    assert find_groups(paths, group_rule)[0] == {"a": "a", "b": "b", "c": "a"}


@pytest.mark.parametrize("template", ["p{:05}/*", "*{:05}/im?ge", "p{:05}", "[pq]*{:05}*/image.png"])
def test_group_table_tests_each_case_against_few_patterns(monkeypatch, template):
    tested_names = []

    class CountingName(str):
        def startswith(self, prefix):
            tested_names.append(self)
            return super().startswith(prefix)

    case_count = 600
    case_names = [CountingName(f"p{index:05}/image") for index in range(case_count)]
    table = {f"g{index}": [template.format(index)] for index in range(case_count)}
    groups, _ = find_groups(create_paths(case_names), table)
    assert list(groups.values()) == list(table)
    assert case_count <= len(tested_names) <= 2 * case_count


def test_match_case_patterns_agrees_with_fnmatch():
    rng = np.random.default_rng(0)
    case_names = sorted({"".join(rng.choice(list("ab1_"), 5)) for _ in range(200)})
    globs = {"".join(rng.choice(["a", "b", "1", "*", "*", "?", "[ab]", "[!a]"], 4)) for _ in range(200)}
    matches = {glob: [name for name in case_names if fnmatchcase(name, glob)] for glob in globs}
    expected_matches = {glob: names for glob, names in matches.items() if names}
    assert len(expected_matches) > 50
    assert case_patterns.match_case_patterns(case_names, expected_matches, "test") == expected_matches


@pytest.mark.parametrize(
    ("case_names", "test_patterns", "expected_test_sets"),
    [
        (["train/a", "val/b", "test/c"], ["val"], {"val/b": "val", "test/c": "test"}),
        (["train/a", "train/b", "test/c"], ["train/b"], {"train/b": "test", "test/c": "test"}),
        (["train/a", "val/b"], ["val"], {"val/b": "test"}),
        (["val/b", "test/c"], ["test"], {"test/c": "test"}),
        (["test/a", "test/b"], [], {}),
    ],
)
def test_find_test_sets_holds_out_directories_beside_listed_cases(case_names, test_patterns, expected_test_sets):
    assert find_test_sets(create_paths(case_names), test_patterns) == expected_test_sets
