"""Splits of data sets whose names or equal images could put a patient on both sides."""

import re
import shutil

import numpy as np
import pytest

from tests import generate
from tests.generate import make_scene, save_image
from wsseg.data import read_dataset, split_cases, validate_split
from wsseg.errors import InputError


def write_dataset(root, case_names, extra_yaml=""):
    for index, name in enumerate(case_names):
        image, _, scribbles = make_scene(index)
        save_image(root / f"images/{name}.png", image)
        save_image(root / f"scribbles/{name}.png", scribbles)
    (root / "dataset.yaml").write_text(generate.DATASET_YAML + extra_yaml)
    return root


def get_held_out_names(split):
    return [case.name for cases in split.held_out.values() for case in cases]


@pytest.mark.parametrize(
    ("suffix", "convert_image"),
    [
        (".png", np.copy),
        (".tif", lambda image: image.astype(np.uint16)),
        (".tif", lambda image: image.astype(np.float32)),
        (".bmp", lambda image: np.dstack([image] * 3)),
    ],
)
def test_split_cases_merges_groups_of_equal_images(tmp_path, suffix, convert_image):
    write_dataset(tmp_path, ["ann/1", "bob/1", "eve/1", "eve/2"])
    (tmp_path / "images/eve/2.png").unlink()
    save_image(tmp_path / f"images/eve/2{suffix}", convert_image(make_scene(0)[0]))
    split = split_cases(read_dataset(tmp_path))
    assert [(case.name, case.group) for case in split.held_out["fold1"]] == [
        ("ann/1", "ann"),
        ("eve/1", "ann"),
        ("eve/2", "ann"),
    ]
    assert [(case.name, case.group) for case in split.train] == [("bob/1", "bob")]


def test_equal_images_within_one_fold_do_not_shift_other_folds(tmp_path):
    write_dataset(tmp_path, "abcdef")
    save_image(tmp_path / "images/b.png", make_scene(0)[0])
    manifest = read_dataset(tmp_path)
    held_out_names = [get_held_out_names(split_cases(manifest, fold, 3)) for fold in (1, 2, 3)]
    assert held_out_names == [["a", "b"], ["c", "d"], ["e", "f"]]


def test_split_cases_keeps_published_split_and_reports_its_equal_images(tmp_path, caplog):
    generate.write_polyp(tmp_path)
    shutil.copy(tmp_path / "TrainDataset/images/0.jpg", tmp_path / "TestDataset/Kvasir/images/1.jpg")
    split = split_cases(read_dataset(tmp_path))
    assert len(validate_split(split, "scribbles")) == len(list(tmp_path.glob("TrainDataset/images/*")))
    assert re.search(r"1\.jpg in the set 'Kvasir' has the same pixels as .*0\.jpg", caplog.text)


def test_split_cases_does_not_merge_blank_images(tmp_path):
    write_dataset(tmp_path, ["ann/1", "bob/1"])
    for path in tmp_path.glob("images/*/1.png"):
        save_image(path, np.zeros((40, 60), np.uint8))
    assert get_held_out_names(split_cases(read_dataset(tmp_path))) == ["ann/1"]


def test_validate_split_rejects_equal_images_in_training_and_test_sets(tmp_path):
    write_dataset(tmp_path, ["train/1", "train/2", "test/77"])
    save_image(tmp_path / "images/test/77.png", make_scene(1)[0])
    with pytest.raises(InputError, match=r"77\.png in the set 'test' has the same pixels as .*2\.png"):
        validate_split(split_cases(read_dataset(tmp_path)), "scribbles")


def test_validate_split_rejects_patient_in_training_and_test_sets(tmp_path):
    write_dataset(tmp_path, ["train/P01_0", "train/P02_0", "test/P01_1"])
    with pytest.raises(InputError, match="p01 is in both"):
        validate_split(split_cases(read_dataset(tmp_path)), "scribbles")


@pytest.mark.parametrize(
    "template", ["{directory}/{directory} ({index})", "{directory}/{initial}_{index}", "{directory}/patient{number}"]
)
def test_split_cases_holds_out_each_class_directory_in_each_fold(tmp_path, template):
    case_names = [
        template.format(directory=directory, initial=directory[0], index=index, number=offset + index)
        for directory, offset, case_count in [("benign", 10, 5), ("malignant", 20, 10)]
        for index in range(case_count)
    ]
    manifest = read_dataset(write_dataset(tmp_path, case_names))
    for fold in range(1, 6):
        directories = [name.partition("/")[0] for name in get_held_out_names(split_cases(manifest, fold))]
        assert directories == ["benign", "malignant", "malignant"]


@pytest.mark.parametrize("stems", [["case1", "case2"], ["P01", "P02"], ["smith", "jones", "meier"]])
def test_split_cases_asks_for_groups_if_directory_or_file_name_may_be_patient(tmp_path, stems):
    case_names = [f"{directory}/{stem}" for directory in ("north", "south") for stem in stems]
    manifest = read_dataset(write_dataset(tmp_path, case_names))
    assert len(validate_split(split_cases(manifest, 0), "scribbles")) == len(case_names)
    with pytest.raises(InputError, match="either the directory or the file name"):
        validate_split(split_cases(manifest), "scribbles")
    with pytest.raises(InputError) as error:
        split_cases(manifest, 1)

    directory_rule, file_rule = re.findall("`(groups: .*?)`", str(error.value))
    for rule, expected_groups in [(directory_rule, {"north", "south"}), (file_rule, set(stems))]:
        assert {case.group for case in read_dataset(write_dataset(tmp_path, [], rule)).cases} == expected_groups


def test_uncertain_groups_do_not_overrule_declared_test_set(tmp_path, caplog):
    write_dataset(tmp_path, ["north/case1", "north/case2", "south/case1", "south/case2"], "test: [south]")
    assert len(validate_split(split_cases(read_dataset(tmp_path), 0), "scribbles")) == 2
    assert "2 test cases may be of training patients" in caplog.text


@pytest.mark.parametrize(
    "case_names",
    [
        ["train/IMG_20230101_100000", "train/IMG_20230102_100000", "test/IMG_20230101_180000"],
        ["train/BMC_01_slice0", "train/UCL_01_slice0", "test/BMC_02_slice0"],
    ],
)
def test_validate_split_accepts_date_or_site_in_training_and_test_sets(tmp_path, case_names):
    assert len(validate_split(split_cases(read_dataset(write_dataset(tmp_path, case_names))), "scribbles")) == 2


def test_split_cases_reports_pattern_that_divides_patient(tmp_path, caplog):
    write_dataset(tmp_path, ["p01_v1_1", "p01_v2_1", "p02_v1_1"], r"groups: ^(p\d+_v\d+)")
    split_cases(read_dataset(tmp_path))
    assert caplog.text.count("separates p01_v1_1 from p01_v2_1") == 1
