"""nnU-Net's raw layout, and its `dataset.json`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tests import generate
from wsseg.data import read_dataset, split_cases, validate_split
from wsseg.data.content_record import record_split, validate_unchanged_data
from wsseg.data.layouts import read_masks
from wsseg.errors import InputError
from wsseg.report.dataset_summary import DatasetSummary

CLASSES = {"background": 0, "square": 1, "bar": 2}


def update_config(root, **fields):
    """Set the keys `fields` of `dataset.json`, and remove those that are None."""
    content = json.loads((root / "dataset.json").read_text()) | fields
    (root / "dataset.json").write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def get_error_messages(root):
    return DatasetSummary.from_manifest(read_dataset(root)).error_messages


def test_read_dataset_merges_channels_and_separates_scribbles_from_masks(tmp_path):
    manifest = read_dataset(generate.write_nnunet(tmp_path, ("T1", "FLAIR", "CT")))
    assert (manifest.error_messages, manifest.notices) == ([], [])
    assert manifest.channel_names == ["T1", "FLAIR", "CT"]
    assert manifest.encoding.classes == CLASSES
    assert [(case.name, bool(case.scribbles), bool(case.mask), case.test_set) for case in manifest.cases] == [
        *((f"case_00{index}", True, False, None) for index in range(4)),
        ("case_004", True, True, None),
        ("case_005", False, True, "test"),
        ("case_006", False, True, "test"),
    ]
    for index in (0, 4):
        image, mask, scribbles = generate.make_volume(index)
        case = manifest.cases[index]
        scan = case.read_image()
        assert np.array_equal(scan.pixels, np.stack(generate.make_channels(image, 3), -1))
        assert np.array_equal(scan.reorient_from_slices(case.scribbles.read_labels(scan)), mask if index else scribbles)


def test_test_label_with_few_ignored_pixels_is_a_mask(tmp_path):
    _, mask, scribbles = generate.make_volume(5)
    mask[:5] = generate.NNUNET_IGNORE
    generate.write_nnunet(tmp_path)
    generate.save_nifti(tmp_path / "labelsTs/case_005.nii.gz", mask)
    generate.save_nifti(tmp_path / "labelsTs/case_006.nii.gz", np.minimum(scribbles, generate.NNUNET_IGNORE))
    test_cases = read_dataset(tmp_path).cases[5:]
    assert [(bool(case.scribbles), bool(case.mask)) for case in test_cases] == [(False, True), (True, False)]
    assert not get_error_messages(tmp_path)


def test_test_images_without_labels_are_reported_and_not_trained_on(tmp_path):
    shutil.rmtree(generate.write_nnunet(tmp_path) / "labelsTs")
    manifest = read_dataset(tmp_path)
    assert len(manifest.cases) == 5
    assert "Skipped imagesTs/" in manifest.notices[0]


def rename_case(root, name, new_name):
    for path in root.glob(f"*/{name}*"):
        path.rename(path.with_name(path.name.replace(name, new_name)))


def test_cases_of_one_patient_are_one_group(tmp_path):
    generate.write_nnunet(tmp_path)
    rename_case(tmp_path, "case_000", "patient1_baseline")
    rename_case(tmp_path, "case_001", "patient1_followup")
    assert len({case.group for case in read_dataset(tmp_path).cases}) == 6
    rename_case(tmp_path, "case_006", "patient1_relapse")
    (error_message,) = get_error_messages(tmp_path)
    assert "patient1 is in both the training set and the set 'test'" in error_message


def test_training_and_test_cases_of_one_name_stay_distinct(tmp_path):
    generate.write_nnunet(tmp_path)
    rename_case(tmp_path, "case_000", "scan")
    rename_case(tmp_path, "case_005", "scan")
    cases = {case.name: case for case in read_dataset(tmp_path).cases}
    assert len(cases) == 7
    assert (cases["train/scan"].image.parent.name, cases["train/scan"].test_set) == ("imagesTr", None)
    assert (cases["test/scan"].mask.paths[0].parent.name, cases["test/scan"].test_set) == ("labelsTs", "test")


@pytest.mark.parametrize(
    ("suffix", "channel_names", "file_count", "expected_names"),
    [(".png", "RGB", 1, list("RGB")), (".tif", "RGB", 3, list("RGB")), (".png", ["color"], 1, [])],
)
def test_2d_case_has_an_rgb_file_or_a_file_for_each_channel(
    tmp_path, suffix, channel_names, file_count, expected_names
):
    image, _, scribbles = generate.make_scene()
    rgb_image = generate.convert_to_color(image)
    for number, channels in enumerate(np.split(rgb_image, file_count, axis=-1)):
        generate.save_image(tmp_path / f"imagesTr/a_{number:04}{suffix}", channels.squeeze())
    generate.save_image(tmp_path / f"labelsTr/a{suffix}", scribbles)
    content = {"channel_names": dict(enumerate(channel_names)), "labels": CLASSES | {"ignore": 255}}
    (tmp_path / "dataset.json").write_text(json.dumps(content))
    manifest = read_dataset(tmp_path)
    assert (manifest.cases[0].name, manifest.channel_names) == ("a", expected_names)
    assert manifest.count_channel_files() == file_count
    assert np.array_equal(manifest.cases[0].read_image().pixels[0], rgb_image)
    assert not get_error_messages(tmp_path)


def test_decathlon_case_is_one_4d_file_with_version_1_labels(tmp_path):
    for index in range(2):
        image, mask, _ = generate.make_volume(index)
        pixels = np.stack(generate.make_channels(image, 2), -1)
        generate.save_nifti(tmp_path / f"imagesTr/prostate_{index:04}.nii.gz", pixels)
        generate.save_nifti(tmp_path / f"labelsTr/prostate_{index:04}.nii.gz", mask)
    content = {"modality": {"1": "ADC", "0": "T2"}, "labels": {value: name for name, value in CLASSES.items()}}
    (tmp_path / "dataset.json").write_text(json.dumps(content), "utf-8-sig")
    manifest = read_dataset(tmp_path)
    assert (manifest.channel_names, manifest.encoding.classes) == (["T2", "ADC"], CLASSES)
    assert [case.name for case in manifest.cases] == ["prostate_0000", "prostate_0001"]
    assert [fingerprint.channel_count for fingerprint in validate_split(split_cases(manifest, 0), "mask")] == [2, 2]


def test_regions_are_refused_until_dataset_yaml_names_their_values(tmp_path):
    update_config(generate.write_nnunet(tmp_path), labels={"background": 0, "whole": [1, 2], "bar": [2], "ignore": 3})
    with pytest.raises(InputError, match=r"'whole' is a region.*dataset\.yaml"):
        read_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_text("classes: {background: 0, square: 1, bar: 2}")
    assert read_dataset(tmp_path).encoding.classes == CLASSES
    assert not get_error_messages(tmp_path)


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"channel_names": None}, "must number the channels from 0"),
        ({"channel_names": {"1": "T1", "2": "T2"}}, "must number the channels from 0"),
        ({"channel_names": dict.fromkeys(range(65), "T1")}, "65 channels, which exceeds the limit of 64"),
        ({"labels": None}, "must map names to values"),
        ({"labels": CLASSES | {"ignore": 2}}, "both a class and `ignore`"),
        ({"labels": CLASSES | {"bar": 1.5}}, "Write an integer"),
        ({"labels": {"0": "background", "1": "bar", "2": "bar"}}, "'bar' is duplicated"),
    ],
)
def test_invalid_config_is_refused_with_its_cause(tmp_path, fields, expected_text):
    update_config(generate.write_nnunet(tmp_path), **fields)
    with pytest.raises(InputError, match=rf"dataset\.json.*{expected_text}"):
        read_dataset(tmp_path)


def test_malformed_or_missing_config_is_refused(tmp_path):
    config_path = generate.write_nnunet(tmp_path) / "dataset.json"
    config_path.write_text('{\n"labels": {}, // classes\n}')
    with pytest.raises(InputError, match=r"dataset\.json, line 2"):
        read_dataset(tmp_path)
    config_path.unlink()
    with pytest.raises(InputError, match=r"dataset\.json cannot be read"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "expected_count"), [("case_002_0000*", 1), ("case_002_0001*", 1), ("case_*_0001*", 5)]
)
def test_missing_channel_files_are_reported(tmp_path, pattern, expected_count):
    for path in (generate.write_nnunet(tmp_path) / "imagesTr").glob(pattern):
        path.unlink()
    error_messages = set(get_error_messages(tmp_path))
    assert len(error_messages) == expected_count
    assert all(f"channel file {pattern[-6:-1]} is missing" in message for message in error_messages)


def test_changed_last_channel_is_a_cache_miss_and_changes_the_record(tmp_path):
    manifest = read_dataset(generate.write_nnunet(tmp_path))
    records = record_split(split_cases(manifest), "scribbles")
    generate.save_nifti(tmp_path / "imagesTr/case_001_0001.nii.gz", generate.make_volume(9)[0])
    with pytest.raises(InputError, match="the image of 'case_001' changed"):
        validate_unchanged_data(manifest, CLASSES, records, "the run")


def test_dense_labels_train_after_scribbles_are_simulated(tmp_path, run_wsseg):
    root = generate.write_nnunet(tmp_path / "data", has_ignore_label=False)
    assert "wsseg scribble" in run_wsseg("check", "data", fails=True)
    assert "square: 1" in run_wsseg("scribble", "data", "--out", "data/scribbles")
    assert "7: 5 with scribbles, 7 with dense masks" in run_wsseg("check", "data")
    assert not read_dataset(root).notices
    assert "holds a data set's images" in run_wsseg("scribble", "data", "--out", "data/imagesTr", fails=True)


@pytest.mark.parametrize("mask_path", ["data", "data/labelsTs"])
def test_evaluate_uses_class_names_of_config(tmp_path, run_wsseg, mask_path):
    root = generate.write_nnunet(tmp_path / "data")
    shutil.copytree(root / "labelsTs", "predictions")
    run_wsseg("evaluate", "predictions", mask_path, "--out", "out", "--subset")
    metrics = pd.read_csv("out/evaluation.csv")
    assert list(metrics["class"]) == ["square", "bar"] * 2
    assert (metrics.dice == 1).all()
    assert read_masks(root / "labelsTs").encoding.unlabeled_values == (generate.NNUNET_IGNORE,)
