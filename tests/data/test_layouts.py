import shutil

import h5py
import numpy as np
import pytest
import SimpleITK as sitk

from tests import generate
from tests.generate import make_scene, save_image
from wsseg.data import read_cholecseg8k, read_dataset, split_cases
from wsseg.data.fingerprint import compute_fingerprint
from wsseg.data.labels import IGNORE
from wsseg.errors import InputError


def read_labels(case, label_kind="scribbles"):
    return getattr(case, label_kind).read_labels(case.read_image())


def create_dataset(root, case_names, extra_yaml=""):
    """Add a scribbled image for each of `case_names`, rewrite `dataset.yaml`, and return the manifest of `root`."""
    for index, name in enumerate(case_names):
        image, _, scribbles = make_scene(index)
        save_image(root / f"images/{name}.png", image)
        save_image(root / f"scribbles/{name}.png", scribbles)
    (root / "dataset.yaml").write_text(generate.DATASET_YAML + extra_yaml)
    return read_dataset(root)


def test_read_dataset_pairs_files_by_name_and_skips_non_images(tmp_path):
    image_to_scribble_name = {
        "a.jpg": "a.png",
        "b.JPG": "b_scribble.png",
        "x/a.tif": "x/a_gt.png",
        "y/a.tiff": "y/a.bmp",
        "é.1.png": "e\u0301.1.png",
    }
    for index, (image_name, scribble_name) in enumerate(image_to_scribble_name.items()):
        image, _, scribbles = make_scene(index)
        save_image(tmp_path / "images" / image_name, image)
        save_image(tmp_path / "scribbles" / scribble_name, scribbles)
    save_image(tmp_path / "images/0 unlabeled.png", make_scene()[0])
    for skipped_name in (".DS_Store", "Thumbs.db", "README.md", "README", "._a.png", "__MACOSX/x/._a.png"):
        path = tmp_path / "images" / skipped_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not an image")
    (tmp_path / "images/x/cycle").symlink_to(tmp_path / "images")
    manifest = read_dataset(tmp_path)
    unlabeled_case, *cases = manifest.cases
    assert not manifest.error_messages
    assert unlabeled_case.scribbles is None
    assert [case.name for case in cases] == ["a", "b", "x/a", "y/a", "é.1"]
    assert all(np.array_equal(read_labels(case)[0], make_scene(index)[2]) for index, case in enumerate(cases))


@pytest.mark.parametrize(
    ("case_names", "extra_yaml", "expected_groups"),
    [
        (["a", "b"], "", ["a", "b"]),
        (["ann/1", "ann/2", "bob/1"], "", ["ann", "ann", "bob"]),
        (["ED/Patient1", "ES/patient1", "ES/patient10"], "", ["patient1", "patient1", "patient10"]),
        (["t80_VID03_000000", "t80_VID03_000030"], "", ["vid03", "vid03"]),
        (["p1/clip1/a", "p1/clip2/a", "p2/clip1/a"], "", ["p1", "p1", "p2"]),
        (["a1", "b2"], r"groups: (a\d)|(b\d)", ["a1", "b2"]),
        (["a", "pt2_x", "pt2_y"], "groups: {one: a}", ["one", "pt2", "pt2"]),
        (["x_frame1", "x_frame2", "y_slice_3"], "", ["x", "x", "y"]),
        (["a-1", "a-2", "b-1"], r"groups: ^(\w+)-", ["a", "a", "b"]),
        (["a1", "a2", "b", "c"], "groups: {one: [a*, b.png]}", ["one", "one", "one", "c"]),
    ],
)
def test_read_dataset_derives_groups_from_names_and_config(tmp_path, case_names, extra_yaml, expected_groups):
    assert [case.group for case in create_dataset(tmp_path, case_names, extra_yaml).cases] == expected_groups


def test_read_dataset_groups_dicom_series_by_patient_id(tmp_path):
    image, _, scribbles = generate.make_volume()
    series = sitk.ReadImage(generate.save_nifti(tmp_path / "a.nii", image.astype(np.int16)))
    for name, patient in {"a": "one", "b": "one", "c": "two"}.items():
        generate.save_dicom(tmp_path / "images" / name, series, patient=patient, suffix="")
        generate.save_nifti(tmp_path / f"scribbles/{name}.nii.gz", scribbles)
    cases = read_dataset(tmp_path).cases
    assert [(case.name, case.group) for case in cases] == [("a", "a"), ("b", "a"), ("c", "c")]
    assert np.array_equal(read_labels(cases[0]), scribbles.T)


@pytest.mark.parametrize("seed", range(5))
def test_split_cases_partitions_groups_into_folds(tmp_path, seed):
    rng = np.random.default_rng(seed)
    case_names = [f"g{group}/{index}" for group in range(5 + seed) for index in range(rng.integers(1, 4))]
    manifest = create_dataset(tmp_path, case_names)
    tested_cases = []
    for fold in range(1, 6):
        split = split_cases(manifest, fold)
        (held_out_cases,) = split.held_out.values()
        assert not {case.group for case in held_out_cases} & {case.group for case in split.train}
        assert len(held_out_cases) + len(split.train) == len(manifest.cases)
        tested_cases += held_out_cases
    assert sorted(case.name for case in tested_cases) == sorted(case.name for case in manifest.cases)


def test_split_cases_rejects_explicit_fold_with_too_few_groups(tmp_path):
    manifest = create_dataset(tmp_path, ["a/1", "a/2", "b/1"])
    assert [case.name for case in split_cases(manifest).train] == ["b/1"]
    with pytest.raises(InputError, match=r"5 folds need 5 .* there are 2"):
        split_cases(manifest, 1)


def test_split_cases_reports_group_in_training_and_test_sets(tmp_path):
    split = split_cases(create_dataset(tmp_path, ["a/1", "a/2", "b/1"], "test: [a/2]"))
    assert "a is in both the training set" in split.manifest.error_messages[0]


def test_read_dataset_rejects_case_in_two_groups(tmp_path):
    with pytest.raises(InputError, match="puts 'a/1' in both"):
        create_dataset(tmp_path, ["a/1", "a/2", "b/1"], "groups: {x: a, y: a/1}")


def test_split_cases_follows_train_val_and_test_directories(tmp_path):
    split = split_cases(create_dataset(tmp_path, ["train/pt1_a", "train/pt2_a", "val/pt3_a", "test/pt2_b"]))
    assert [case.name for case in split.train] == ["train/pt1_a", "train/pt2_a"]
    assert list(split.held_out) == ["test", "val"]
    assert "pt2 is in both" in split.manifest.error_messages[0]
    # Test sets without labels cannot be evaluated, so a fold is held out instead.
    for directory_name in ("val", "test"):
        shutil.rmtree(tmp_path / "scribbles" / directory_name)
    assert list(split_cases(read_dataset(tmp_path)).held_out) == ["fold1"]


@pytest.mark.parametrize(("layout", "pattern"), [("acdc", "*/*/*_frame01.nii.gz"), ("cholecseg8k", "*/*/*_endo.png")])
def test_read_dataset_reports_prediction_with_image_name_in_public_layout(tmp_path, layout, pattern):
    image_path = next(generate.LAYOUT_WRITERS[layout](tmp_path).glob(pattern))
    prediction_path = tmp_path / "predictions" / image_path.parent.name / image_path.name
    prediction_path.parent.mkdir(parents=True)
    prediction_path.write_bytes(b"a mask")
    assert "both have the case name" in read_dataset(tmp_path).error_messages[0]


def test_read_dataset_includes_and_reports_unsupported_format(tmp_path):
    create_dataset(tmp_path, ["a"])
    np.save(tmp_path / "images/b.npy", make_scene()[0])
    with pytest.raises(InputError, match=r"b\.npy is in a format"):
        read_dataset(tmp_path).cases[1].read_image()


def test_read_acdc_finds_scribbles_in_patient_directories(tmp_path):
    generate.write_acdc(tmp_path)
    for path in (tmp_path / "acdc_scribbles").iterdir():
        shutil.move(path, tmp_path / "training" / path.name.partition("_")[0])
    cases = read_dataset(tmp_path).cases
    assert [case.fold for case in cases] == [1, 2, 3, 4, 5]
    assert cases[0].read_image().spacing == (8, 1.5, 1.5)
    assert np.array_equal(read_labels(cases[0]), generate.make_volume(1, class_count=4)[2].T)


def test_read_polyp_returns_test_sets_and_merged_scribbles(tmp_path):
    split = split_cases(read_dataset(generate.write_polyp(tmp_path)))
    assert {name: len(cases) for name, cases in split.held_out.items()} == {"CVC-300": 2, "Kvasir": 2}
    assert [bool(compute_fingerprint(case, "scribbles").labeled_slice_indices) for case in split.train] == [
        True
    ] * 5 + [False] * 3
    _, mask, scribbles = make_scene(len("TrainDataset"), class_count=2)
    assert np.array_equal(read_labels(split.train[0])[0], scribbles)
    assert np.array_equal(read_labels(split.train[0], "mask")[0], mask)


def test_read_cholecseg8k_groups_by_video_and_ignores_undeclared_values(tmp_path):
    manifest = read_dataset(generate.write_cholecseg8k(tmp_path))
    assert [case.group for case in split_cases(manifest, 2).held_out["fold2"]] == ["video02"] * 2
    _, expected_mask, expected_scribbles = make_scene(1)
    expected_mask[0] = IGNORE
    expected_mask[1, :3] = IGNORE
    assert np.array_equal(read_labels(manifest.cases[0], "mask")[0], expected_mask)
    assert np.array_equal(read_labels(read_cholecseg8k(tmp_path, "annotators").cases[0])[0], expected_scribbles)
    assert "same clips on both sides" in split_cases(read_cholecseg8k(tmp_path, by_frame=True), 1).description


def test_read_autolaparo_returns_official_split_and_simulated_scribbles(tmp_path):
    split = split_cases(read_dataset(generate.write_autolaparo(tmp_path)))
    held_out_groups = {name: [case.group for case in cases] for name, cases in split.held_out.items()}
    assert [case.group for case in split.train] == ["001", "170"]
    assert held_out_groups == {"validation": ["171", "227"], "test": ["228", "300"]}
    assert set(np.unique(read_labels(split.train[0]))) == {0, 1, 9, IGNORE}


def test_read_hdf5_skips_slice_copies_of_volumes(tmp_path):
    image, mask, scribbles = (array.T for array in generate.make_volume())
    for name, index in {"volumes/patient001_frame01": ..., "slices/patient001_frame01_slice_0": 0}.items():
        path = tmp_path / f"ACDC_training_{name}.h5"
        path.parent.mkdir()
        with h5py.File(path, "w") as file:
            file.update(image=image[index], label=mask[index], scribble=scribbles[index])
    (case,) = read_dataset(tmp_path).cases
    assert np.array_equal(read_labels(case), scribbles)
    assert np.array_equal(read_labels(case, "mask"), mask)


def test_real_acdc_has_published_folds_and_pixdim_spacing(real_data_directory):
    manifest = read_dataset(real_data_directory / "acdc")
    held_out_cases = split_cases(manifest, 2).held_out["fold2"]
    assert len(manifest.cases) == 200
    assert len(held_out_cases) == 40
    assert {case.group for case in held_out_cases} == {f"patient{number:03}" for number in range(21, 41)}
    assert manifest.cases[0].read_image().spacing == (10, 1.5625, 1.5625)
    scribbles = read_labels(held_out_cases[0])
    mask = read_labels(held_out_cases[0], "mask")
    assert (scribbles == mask)[scribbles != IGNORE].mean() > 0.97


@pytest.mark.parametrize("style", ["skeleton", "human", "annotators"])
def test_real_cholecseg8k_scribbles_agree_with_mask(real_data_directory, style):
    (case,) = read_cholecseg8k(real_data_directory / "cholecseg8k", style).cases
    scribbles = read_labels(case)
    mask = read_labels(case, "mask")
    assert set(np.unique(mask)) == set(np.unique(scribbles)) == {0, 2, 3, 4, 10, IGNORE}
    assert (scribbles == mask)[scribbles != IGNORE].mean() > (0.99 if style == "annotators" else 0.99999)
