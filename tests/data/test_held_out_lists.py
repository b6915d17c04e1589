"""Published lists of held-out cases."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests import generate
from wsseg.data import Case, read_cholecseg8k, split_cases
from wsseg.data.held_out_lists import read_held_out_lists
from wsseg.errors import InputError

CASES = [
    *(Case(name, Path(name), name[:3]) for name in ("ann/a1", "ann/scan", "bob/b1", "bob/scan")),
    Case("test1", Path("test1"), "test1", test_set="test"),
]


@pytest.mark.parametrize(
    ("files", "expected_lists"),
    [
        ({"1.txt": "\ufeff a1 \r\n\r\n", "2.txt": "/data/x/bob/scan.nii.gz"}, [["ann/a1"], ["bob/scan"]]),
        ({"1.txt": "C:\\data\\ann\\scan.png\nbob\n"}, [["ann/scan", "bob/b1", "bob/scan"]]),
        ({"all.json": json.dumps([{"train": ["b1"], "val": ["a1"]}, ["b1"]])}, [["ann/a1"], ["bob/b1"]]),
    ],
)
def test_entries_match_cases_by_name_path_or_group(files, expected_lists):
    for name, text in files.items():
        Path(name).write_bytes(text.encode())
    assert read_held_out_lists(list(files), CASES) == expected_lists


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('[["scan"]]', "may be ann/scan or bob/scan"),
        ('[["carl/scan"]]', "no case, patient or video"),
        ('[["a1"], ["ann"]]', "held out in 2 folds"),
        ('[["test1"]]', "in the test set"),
        ('[["a1"], []]', "at least one case for each fold"),
        ('{"val": ["a1"]}', "at least one case for each fold"),
        ("[", "cannot be read"),
    ],
)
def test_invalid_list_is_refused(text, expected_message):
    Path("folds.json").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_held_out_lists(["folds.json"], CASES)


def test_split_follows_list_across_a_video_and_declares_it(tmp_path):
    manifest = read_cholecseg8k(generate.write_cholecseg8k(tmp_path / "data"))
    first_case, second_case, *other_cases = manifest.cases
    manifest = replace(manifest, cases=[first_case, replace(second_case, group=first_case.group), *other_cases])
    Path("1.txt").write_text(f"/dataset/CholecSeg8k/{first_case.name}.png\n")
    Path("2.txt").write_text(other_cases[-1].group)
    first_split, second_split = (split_cases(manifest, fold, held_out_files=["1.txt", "2.txt"]) for fold in (1, 2))
    assert [case.name for case in first_split.held_out_cases] == [first_case.name]
    assert len(first_split.train) == len(manifest.cases) - 1
    assert first_split.description == "listed fold 1 of 2, with the same patients or videos on both sides"
    assert second_split.description == "listed fold 2 of 2"
