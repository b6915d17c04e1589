"""Prediction from a file for each channel, a 4D file or an array, by the command line and the Python API."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

import wsseg
from tests import generate
from wsseg.workspace import Workspace

CHANNELS = generate.make_channels(generate.make_volume(5)[0], 2)


def read_array(path):
    return np.asarray(nibabel.load(path).dataobj)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    return generate.write_nnunet(tmp_path_factory.mktemp("channels") / "data")


@pytest.fixture(scope="module")
def model(dataset_directory):
    return wsseg.train(dataset_directory, dataset_directory.with_name("run"), steps=40, width=4, learning_rate=0.03)


def test_every_form_of_a_case_gives_the_same_mask(run_wsseg, dataset_directory, model):
    image_directory = dataset_directory / "imagesTs"
    run_wsseg("predict", model.run.path, image_directory, "--out", "all")
    assert sorted(path.name for path in Path("all").iterdir()) == ["case_005.nii.gz", "case_006.nii.gz"]
    expected_mask = read_array("all/case_005.nii.gz")
    assert expected_mask.shape == CHANNELS[0].shape
    assert len(np.unique(expected_mask)) > 1

    pixels = np.stack(CHANNELS, -1)
    run_wsseg("predict", model.run.path, image_directory / "case_005_0001.nii.gz", "--out", "single")
    run_wsseg("predict", model.run.path, generate.save_nifti(Path("input/a_4d.nii.gz"), pixels).parent, "--out", "4d")
    assert np.array_equal(read_array("single/case_005.nii.gz"), expected_mask)
    assert np.array_equal(read_array("4d/a_4d.nii.gz"), expected_mask)
    assert np.array_equal(model.predict(str(image_directory / "case_005_0000.nii.gz")).mask, expected_mask)
    assert np.array_equal(model.predict(pixels.swapaxes(0, 2), spacing=(8, 1.5, 1.5)).mask.T, expected_mask)


def test_case_with_missing_channel_is_reported_and_others_are_written(run_wsseg, model):
    for name, channel in zip(["a_0000", "b_0000", "b_0001"], [CHANNELS[0], *CHANNELS], strict=True):
        generate.save_nifti(Path(f"input/{name}.nii.gz"), channel)
    assert "_0001 is missing" in run_wsseg("predict", model.run.path, "input", "--out", "out", fails=True)
    assert [path.name for path in Path("out").iterdir()] == ["b.nii.gz"]


@pytest.mark.parametrize("scribbles_path", [".", "labelsTr"])
def test_scribbles_guide_case_with_channel_files(run_wsseg, dataset_directory, model, scribbles_path):
    image_path = dataset_directory / "imagesTr/case_000_0000.nii.gz"
    run_wsseg("predict", model.run.path, image_path, "--out", "out", "--scribbles", dataset_directory / scribbles_path)
    scribbles = generate.make_volume(0)[2]
    is_labeled = scribbles != generate.UNLABELED
    assert np.array_equal(read_array("out/case_000.nii.gz")[is_labeled], scribbles[is_labeled])


def test_workspace_serves_model_with_two_channels(tmp_path, model):
    workspace = Workspace(generate.write_nnunet(tmp_path / "data"), model.run.path)
    assert workspace.compute_case_uncertainty(workspace.get_case("case_000"), workspace.get_latest_model()) > 0


def test_one_channel_run_removes_suffix_only_if_trained_on_channel_files(tmp_path, run_wsseg, trained_run):
    generate.write_nnunet(tmp_path / "data", ["T2"])
    run_wsseg("train", "data", "--out", "run", "--steps", 1, "--set", "width=4")
    for run_path, expected_name in {"run": "case_005.nii.gz", trained_run: "case_005_0000.nii.gz"}.items():
        run_wsseg("predict", run_path, "data/imagesTs", "--out", "out")
        assert Path("out", expected_name).is_file()
