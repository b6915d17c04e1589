import sys
from pathlib import Path

import pytest

from wsseg.io.pairing import index_files, pair_files


def pair_names(file_names, case_names, is_same_layout):
    """Pair files of distinct content. Return the file name of each case, and the error messages."""
    files = [(name, Path(f"{name}.png")) for name in file_names]
    for name, path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    error_messages = []
    pairs = pair_files(files, case_names, error_messages, is_same_layout=is_same_layout)
    return {name: path.with_suffix("").as_posix() for name, path in pairs.items()}, error_messages


@pytest.mark.parametrize("is_same_layout", [True, False])
@pytest.mark.parametrize("file_name", ["x/a", "x/a_gt", "x/a-MASK", "x/a.seg", "x/a_watershed_mask", "x/a.jpg"])
def test_pair_files_applies_one_naming_rule_in_both_layouts(file_name, is_same_layout):
    assert pair_names([file_name], ["x/a", "y/a"], is_same_layout) == ({"x/a": file_name}, [])


@pytest.mark.parametrize("file_name", ["a", "y/a", "y/x/a", "x/a_pred", "x/b"])
def test_pair_files_reports_unmatched_file_in_same_layout(file_name):
    pairs, (error_message,) = pair_names([file_name], ["x/a"], is_same_layout=True)
    assert not pairs
    assert f"{file_name}.png has no image" in error_message


def test_pair_files_prefers_exact_name_in_same_layout():
    assert pair_names(["a_gt"], ["a", "a_gt"], is_same_layout=True) == ({"a_gt": "a_gt"}, [])


@pytest.mark.parametrize(
    ("file_names", "case_name", "expected_pairs"),
    [
        (["a_pred"], "x/a_gt", {"x/a_gt": "a_pred"}),
        (["x/a"], "x/images/a", {"x/images/a": "x/a"}),
        (["a", "x/a"], "root/x/a", {"root/x/a": "x/a"}),
        (["old/x/a", "x/a"], "x/a", {"x/a": "x/a"}),
        (["a", "a_color_mask"], "a", {"a": "a"}),
        (["y/a", "x/b"], "x/a", {}),
    ],
)
def test_pair_files_selects_closest_path_in_other_layout(file_names, case_name, expected_pairs):
    assert pair_names(file_names, [case_name], is_same_layout=False) == (expected_pairs, [])


@pytest.mark.parametrize(
    ("file_names", "case_names", "is_same_layout", "expected_message"),
    [
        (["a", "a_gt"], ["a"], True, "both have the case name 'a'"),
        (["a", "a_gt"], ["a"], False, "both match the case 'a'"),
        (["a"], ["x/a", "y/a"], False, "matches both 'x/a' and 'y/a'"),
    ],
)
def test_pair_files_reports_ambiguous_match(file_names, case_names, is_same_layout, expected_message):
    _, (error_message,) = pair_names(file_names, case_names, is_same_layout)
    assert expected_message in error_message


def test_index_files_accepts_identical_copies(tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "a.PNG"]
    for path in paths:
        path.write_text("same content")
    error_messages = []
    assert index_files([("a", path) for path in paths], error_messages) == {"a": paths[0]}
    assert not error_messages


@pytest.mark.parametrize("is_same_layout", [True, False])
@pytest.mark.parametrize(
    ("file_name", "case_name"),
    [
        ("a_masks", "a"),
        ("a_cp_masks", "a"),
        ("a_Labels", "a"),
        ("a-labels", "a"),
        ("a-label", "a"),
        ("a_segmentation", "a"),
        ("a.tif-labels", "a"),
        ("a.ome.tif", "a"),
        ("a.ome-labels", "a"),
        ("a.ome", "a"),
        ("x/a", "x/a_0000"),
        ("a_gt", "a_0000"),
        ("a_0001", "a_0001_0000"),
    ],
)
def test_pair_files_accepts_names_of_other_tools(file_name, case_name, is_same_layout):
    assert pair_names([file_name], ["b", case_name], is_same_layout) == ({case_name: file_name}, [])


@pytest.mark.parametrize("is_same_layout", [True, False])
def test_pair_files_rejects_channels_of_one_case(is_same_layout):
    pairs, (error_message,) = pair_names(["a"], ["a_0000", "a_0001"], is_same_layout)
    assert not pairs
    assert "channels of one case" in error_message


@pytest.mark.parametrize("is_same_layout", [True, False])
def test_pair_files_keeps_numbered_cases_with_own_labels(is_same_layout):
    names = ["a_0000", "a_0001"]
    assert pair_names(names, [*names, "a_0002"], is_same_layout) == ({name: name for name in names}, [])


@pytest.mark.parametrize(
    ("file_names", "case_names"),
    [(["a"], ["a_0001"]), (["a", "a_0001"], ["a_0000", "a_0001"]), (["a", "a_0000"], ["a_0000"])],
)
def test_pair_files_does_not_guess_numbered_case(file_names, case_names):
    pairs, (error_message,) = pair_names(file_names, case_names, is_same_layout=True)
    assert "a" not in pairs.values()
    assert "a.png has no image" in error_message


@pytest.mark.parametrize("is_same_layout", [True, False])
def test_pair_files_prefers_case_name_to_alias(is_same_layout):
    assert pair_names(["a"], ["a", "a_0000"], is_same_layout) == ({"a": "a"}, [])


def test_pair_files_matches_first_channel_prediction_with_mask():
    assert pair_names(["a_0000", "b_0000", "b_0001"], ["a", "b"], is_same_layout=False) == ({"a": "a_0000"}, [])


def test_pair_files_resolves_overlapping_suffixes_only_by_elimination():
    _, (error_message,) = pair_names(["a_cp_masks"], ["a", "a_cp"], is_same_layout=True)
    assert "matches both" in error_message
    assert pair_names(["a_cp_masks", "a_cp"], ["a", "a_cp"], True) == ({"a": "a_cp_masks", "a_cp": "a_cp"}, [])


@pytest.mark.parametrize("is_same_layout", [True, False])
@pytest.mark.parametrize("case_name", ["x/a", "x/a_0000"])
def test_pair_files_returns_directory_of_class_files(case_name, is_same_layout):
    assert pair_names(["x/a/liver", "x/a/spleen"], [case_name], is_same_layout) == ({case_name: "x/a"}, [])


def test_pair_files_does_not_return_directory_of_other_cases():
    pairs, (error_message,) = pair_names(["a/1", "a/liver"], ["a", "a/1"], is_same_layout=True)
    assert pairs == {"a/1": "a/1"}
    assert "liver.png has no image" in error_message


def test_pair_files_reports_file_named_after_directory_of_cases():
    pairs, (error_message,) = pair_names(["a"], ["a/1", "a/2"], is_same_layout=True)
    assert not pairs
    assert "not one volume, but separate cases such as 'a/2'" in error_message


def test_pair_files_separates_annotations_from_json_metadata(tmp_path):
    name_to_text = {
        "a.json": '{"shapes": []}',
        "b.nii.gz": "",
        "b.json": '{"Modality": "MR"}',
        "c.json": "",
        "dataset.json": '{"labels": {}}',
        "project-1.json": '[{"annotations": []}]',
    }
    for name, text in name_to_text.items():
        (tmp_path / name).write_text(text)
    error_messages = []
    pairs = pair_files([(name.partition(".")[0], tmp_path / name) for name in name_to_text], "abc", error_messages)
    assert {name: path.name for name, path in pairs.items()} == {"a": "a.json", "b": "b.nii.gz", "c": "c.json"}
    (error_message,) = error_messages
    assert "project-1.json has no image" in error_message
    assert "Export one file for each image" in error_message


def count_executed_lines(function):
    """Return the number of Python lines that `function()` executes."""
    line_count = 0

    def count_line(frame, event, argument):
        nonlocal line_count
        line_count += 1
        return count_line

    previous_trace = sys.gettrace()
    sys.settrace(count_line)
    try:
        function()
    finally:
        sys.settrace(previous_trace)
    return line_count


@pytest.mark.parametrize("is_same_layout", [True, False])
@pytest.mark.parametrize("file_template", ["p{:05}/image", "p{:05}/image_gt", "p{:05}/image/liver"])
def test_pair_files_is_linear_in_cases_with_equal_file_names(file_template, is_same_layout):
    def pair_cases(case_count):
        files = [(file_template.format(index), Path(file_template.format(index))) for index in range(case_count)]
        case_names = [f"p{index:05}/image" for index in range(case_count)]
        assert len(pair_files(files, case_names, [], is_same_layout=is_same_layout)) == case_count

    assert count_executed_lines(lambda: pair_cases(400)) < 10.5 * count_executed_lines(lambda: pair_cases(40))
