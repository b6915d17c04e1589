"""`wsseg evaluate`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests import generate
from tests.generate import make_scene, save_image
from wsseg.io import read_scan, write_scan
from wsseg.io.provenance import OutputKind


def read_metrics(path):
    return pd.read_csv(path, dtype={"case": str}).set_index(["case", "class"])


def test_evaluate_scores_shifted_missed_and_absent_classes(tmp_path, run_wsseg):
    image, mask, _ = make_scene()
    mask_pairs = {
        "x/a": (np.roll(mask, 3, 1), mask),
        "y/a": (mask * (mask == 1), mask),
        "b": (np.zeros_like(mask), np.zeros_like(mask)),
    }
    for case_name, (predicted_mask, true_mask) in mask_pairs.items():
        save_image(tmp_path / f"predictions/{case_name}.png", predicted_mask)
        save_image(tmp_path / f"predictions/{case_name}_uncertainty.png", image)
        save_image(tmp_path / f"masks/{case_name}_gt.png", true_mask)
    output = run_wsseg("evaluate", "predictions", "masks", "--out", "out")
    assert "Distances are in pixels" in output
    assert "1 of the 3 masks have no foreground: b_gt" in output
    metrics = read_metrics("out/evaluation.csv")[["dice", "hd95", "surface_dice", "misses"]]
    np.testing.assert_allclose(metrics.loc["x/a_gt", "class1"].iloc[:2], [0.7, 3])
    np.testing.assert_equal(metrics.loc["y/a_gt"].to_numpy(), [[1, 0, 1, 0], [0, np.nan, 0, 1]])
    assert metrics.loc["b_gt"].isna().all(axis=None)


def test_evaluate_reports_missing_predictions(tmp_path, run_wsseg):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data")
    save_image(tmp_path / "predictions/c1.png", make_scene(1)[1])
    command = ("evaluate", "predictions")
    assert "4 of the 5 masks: c0, c2, c3, c4" in run_wsseg(*command, dataset_directory / "masks", fails=True)
    assert "Only the masks that have a prediction" in run_wsseg(*command, dataset_directory, "--subset")
    (tmp_path / "predictions/c1.png").unlink()
    assert "5 of the 5" in run_wsseg(*command, dataset_directory, "--subset", fails=True)


def test_evaluate_refuses_masks_that_all_lack_foreground(tmp_path, run_wsseg):
    generate.write_directory_dataset(tmp_path / "data", case_count=1)
    save_image(tmp_path / "predictions/c0.png", make_scene()[1])
    save_image(tmp_path / "data/masks/c0.png", np.zeros((40, 60), np.uint8))
    assert "no foreground" in run_wsseg("evaluate", "predictions", "data", fails=True)


@pytest.mark.parametrize("suffix", ["_uncertainty", "_confidence", "_overlay"])
def test_evaluate_never_pairs_auxiliary_file_as_prediction(tmp_path, run_wsseg, suffix):
    for directory in ("data/images", "data/masks", "predictions"):
        for name in ("a", f"a{suffix}"):
            save_image(tmp_path / directory / f"{name}.png", make_scene()[1])
    assert f"1 of the 2 masks: a{suffix}" in run_wsseg("evaluate", "predictions", "data", fails=True)


def test_evaluate_pairs_prediction_of_case_that_is_named_like_overlay(tmp_path, run_wsseg):
    for name in ("masks/a_overlay", "predictions/a_overlay"):
        save_image(tmp_path / f"{name}.png", make_scene()[1])
    run_wsseg("evaluate", "predictions", "masks", "--out", "out")
    assert read_metrics("out/evaluation.csv").dice.tolist() == [1, 1]


def test_evaluate_reports_skipped_directory_of_dataset(tmp_path, run_wsseg):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data", case_count=1)
    save_image(dataset_directory / "more_masks/c0.png", make_scene()[1])
    assert "more_masks" in run_wsseg("evaluate", "data/masks", "data")


def test_evaluate_reports_model_labelled_masks(tmp_path, run_wsseg):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data", case_count=1, include_masks=False)
    prediction = read_scan(save_image(tmp_path / "predictions/c0.png", make_scene()[1]))
    write_scan(dataset_directory / "masks/c0", prediction.pixels, prediction, kind=OutputKind.PREDICTION)
    (dataset_directory / "dataset.yaml").write_text(generate.DATASET_YAML + "model_labels: true\n")
    assert "model-labelled" in run_wsseg("evaluate", "predictions", "data")


def test_evaluate_replaces_its_own_table_but_no_other_file(tmp_path, run_wsseg):
    generate.write_directory_dataset(tmp_path / "data", case_count=1)
    command = ("evaluate", "data/masks", "data", "--out", "out")
    run_wsseg(*command)
    run_wsseg(*command)
    table_path = tmp_path / "out/evaluation.csv"
    table_path.write_text("reader,grade\nA,3\n")
    assert "evaluation.csv" in run_wsseg(*command, fails=True)
    assert table_path.read_text() == "reader,grade\nA,3\n"


@pytest.mark.parametrize("tolerance", ["-1", "nan"])
def test_evaluate_refuses_invalid_tolerance(tmp_path, run_wsseg, tolerance):
    generate.write_directory_dataset(tmp_path / "data", case_count=1)
    assert "--tolerance" in run_wsseg("evaluate", "data/masks", "data", f"--tolerance={tolerance}", fails=True)


def test_evaluate_imports_neither_torch_nor_monai(tmp_path):
    generate.write_acdc(tmp_path / "data", patients=(1,))
    generate.save_nifti(tmp_path / "predictions/patient001_frame01.nii.gz", generate.make_volume()[1], np.eye(4))
    program = (
        "import sys; from wsseg.cli import main; "
        "print(main(['evaluate', 'predictions', 'data']), {'torch', 'monai'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1] == "0 set()"


@pytest.mark.parametrize("layout", generate.LAYOUT_WRITERS)
def test_evaluate_reproduces_dice_of_run_from_predicted_files(tmp_path, run_wsseg, layout):
    generate.LAYOUT_WRITERS[layout](tmp_path / "data")
    run_wsseg("train", "data", "--out", "run", "--steps", 40, "--set", "width=8", "--set", "learning_rate=0.02")
    run_wsseg("predict", "run", "data", "--out", "predictions")
    run_wsseg("evaluate", "predictions", "data", "--out", "out")
    run_dice = read_metrics("run/scores.csv").dice
    evaluated_dice = read_metrics("out/evaluation.csv").dice
    assert run_dice.max() > 0
    pd.testing.assert_series_equal(run_dice, evaluated_dice[run_dice.index])


def test_evaluate_computes_phase_dice_volumes_and_ejection_fraction(tmp_path, run_wsseg):
    patient_directory = generate.write_acdc(tmp_path / "data", patients=(1,)) / "training/patient001"
    image = generate.make_volume()[0]
    for frame, true_width, predicted_width in [("01", 10, 10), ("12", 4, 5)]:
        true_mask = np.zeros(image.shape, np.uint8)
        true_mask[:true_width, :10] = 3
        predicted_mask = np.zeros(image.shape, np.uint8)
        predicted_mask[:predicted_width, :10] = 3
        generate.save_nifti(patient_directory / f"patient001_frame{frame}.nii.gz", image)
        generate.save_nifti(patient_directory / f"patient001_frame{frame}_gt.nii.gz", true_mask)
        generate.save_nifti(tmp_path / f"predictions/patient001_frame{frame}.nii.gz", predicted_mask)
    assert "lv ES 0.889" in " ".join(run_wsseg("evaluate", "predictions", "data", "--out", "out").split())
    cardiac_metrics = pd.read_csv("out/heart.csv").set_index(["class", "measure"])[["predicted", "true"]].sort_index()
    np.testing.assert_allclose(cardiac_metrics.loc["lv"], [[5.4, 5.4], [2.7, 2.16], [50, 60]])
    assert ("myocardium", "ejection fraction (%)") not in cardiac_metrics.index


@pytest.mark.parametrize("layout", ["folder", "acdc"])
def test_evaluate_reproduces_calibration_of_run_from_predicted_files(tmp_path, run_wsseg, layout):
    generate.LAYOUT_WRITERS[layout](tmp_path / "data")
    run_wsseg("train", "data", "--out", "run", "--steps", 30, "--set", "width=8", "--set", "scorer#details=True")
    run_wsseg("predict", "run", "data", "--out", "predictions", "--uncertainty", "--confidence")
    run_wsseg("evaluate", "predictions", "data", "--out", "out")
    columns = ["calibration_error", "error_auroc", "hd95"]
    run_metrics = read_metrics("run/scores.csv")[columns]
    evaluated_metrics = read_metrics("out/evaluation.csv")[columns]
    assert run_metrics.calibration_error.min() > 0
    pd.testing.assert_frame_equal(run_metrics, evaluated_metrics.loc[run_metrics.index], atol=0.02)
