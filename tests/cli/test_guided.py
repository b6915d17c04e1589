"""`wsseg predict --scribbles`, and the uncertainty ranking that selects the next case to scribble."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import wsseg
from tests import generate
from tests.generate import make_scene, recode_labels, save_image
from tests.settings import TRAINED_RUN_VALUES

ENCODED_SCRIBBLES = recode_labels(make_scene()[2], TRAINED_RUN_VALUES)


def read_mask(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize("scribbles_path", ["data", "data/scribbles"])
def test_predict_matches_scribbles_and_propagates_them(tmp_path, trained_run, run_wsseg, scribbles_path):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data", case_count=2, values=TRAINED_RUN_VALUES)
    (dataset_directory / "scribbles/c1.png").unlink()
    image, _, scribbles = make_scene(0)
    image[28:36, 36:50] = 55  # an object whose contrast is too low for the model
    scribbles[32, 38:48] = 2
    encoded_scribbles = recode_labels(scribbles, TRAINED_RUN_VALUES)
    save_image(dataset_directory / "images/c0.png", image)
    save_image(dataset_directory / "scribbles/c0.png", encoded_scribbles)

    command = ("predict", trained_run, dataset_directory / "images")
    run_wsseg(*command, "--out", "unguided")
    assert "1 of 2 images" in run_wsseg(*command, "--out", "guided", "--scribbles", scribbles_path)
    unguided_mask = read_mask("unguided/c0.png")
    guided_mask = read_mask("guided/c0.png")
    is_labeled = scribbles != 255
    np.testing.assert_equal(guided_mask[is_labeled], encoded_scribbles[is_labeled])
    assert np.mean(unguided_mask[30:35, 38:48] == 200) < 0.1
    assert np.mean(guided_mask[30:35, 38:48] == 200) > 0.6
    np.testing.assert_equal(read_mask("unguided/c1.png"), read_mask("guided/c1.png"))


def test_predict_rejects_scribbles_with_mismatched_name_shape_or_classes(tmp_path, trained_run, run_wsseg):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data", case_count=1, values=TRAINED_RUN_VALUES)
    command = ("predict", trained_run, dataset_directory / "images", "--out", "out", "--scribbles", "annotations")
    save_image(tmp_path / "annotations/other.png", ENCODED_SCRIBBLES)
    assert "no scribbles for any" in run_wsseg(*command, fails=True)
    save_image(tmp_path / "annotations/c0_scribble.png", ENCODED_SCRIBBLES[1:])
    assert "is 60×39" in run_wsseg(*command, fails=True)
    (tmp_path / "annotations/dataset.yaml").write_text("classes: {background: 0, bar: 7, square: 200}")
    assert "Make them agree" in run_wsseg(*command, fails=True)


def test_uncertainty_ranking_sorts_descending_and_keeps_earlier_cases(tmp_path, trained_run, run_wsseg):
    save_image(tmp_path / "first/001.png", make_scene(1)[0])
    save_image(tmp_path / "second/=noise.png", np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8))
    options = ("--out", "out", "--uncertainty")
    for input_directory in ("first", "second"):
        run_wsseg("predict", trained_run, input_directory, *options)

    image_paths = {"001": "first/001.png", "'=noise": "second/=noise.png"}
    uncertainties = {name: wsseg.load(trained_run).predict(path).case_uncertainty for name, path in image_paths.items()}
    ranking = pd.read_csv("out/uncertainty.csv", index_col="case").uncertainty
    pd.testing.assert_series_equal(ranking, pd.Series(uncertainties).sort_values(ascending=False), check_names=False)

    (tmp_path / "out/uncertainty.csv").write_text("unrelated content")
    assert "another table" in run_wsseg("predict", trained_run, "first", *options, "--overwrite", fails=True)
    run_wsseg("predict", trained_run, "first", "--out", "out", "--overwrite")
    assert (tmp_path / "out/uncertainty.csv").read_text() == "unrelated content"


def test_predict_never_pairs_image_with_scribbles_of_another_patient(tmp_path, trained_run, run_wsseg):
    save_image(tmp_path / "images/p2/frame.png", make_scene()[0])
    save_image(tmp_path / "annotations/p1/frame.png", ENCODED_SCRIBBLES)
    command = ("predict", trained_run, "images/p2", "--out", "out", "--scribbles", "annotations")
    assert "no scribbles for any" in run_wsseg(*command, fails=True)
    save_image(tmp_path / "annotations/p2/frame.png", ENCODED_SCRIBBLES)
    assert "1 of 1" in run_wsseg(*command)
