"""The bundles, through MONAI's own commands."""

import os
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from mlflow import MlflowClient
from monai.bundle import run as run_bundle
from monai.transforms import LoadImage

from tests import generate
from tests.engine.test_metadata import assert_valid_bundle
from wsseg.bundle_files import BUNDLES, DEFAULT_BUNDLE
from wsseg.engine.run_configs import build_inference_config, build_metadata
from wsseg.experiment.workflows import open_training_workflow
from wsseg.io.json_files import read_json, write_json

PAPER_BUNDLES = ("acdc", "autolaparo", "cholecseg8k", "polyp")
ACDC_CONFIG_PATH = BUNDLES / "acdc/configs/train.json"


def run_bundle_subprocess(*arguments, **settings):
    """Run `python -m monai.bundle run` with the default MLflow store, and return the completed process."""
    options = [f"--{id}={value}" for id, value in settings.items()]
    command = [sys.executable, "-m", "monai.bundle", "run", *arguments, *options]
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment)


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_paper_bundle_has_the_inference_config_and_metadata_that_its_runs_get(tmp_path, bundle):
    dataset_directory = generate.LAYOUT_WRITERS[bundle](tmp_path / "data")
    settings = {"batch_size": 1, "pretrained": False}
    with open_training_workflow(dataset_directory, tmp_path / "run", None, bundle, settings) as workflow:
        parser = workflow.parser
        manifest = parser.get_parsed_content("data")
        write_json(build_inference_config(parser, manifest), tmp_path / "inference.json")
        write_json(build_metadata(parser, manifest, parser.get_parsed_content("train#trainer")), tmp_path / "meta.json")
    config_directory = BUNDLES / bundle / "configs"
    assert read_json(tmp_path / "inference.json") == read_json(config_directory / "inference.json")
    expected_format = read_json(config_directory / "metadata.json")["network_data_format"]
    assert read_json(tmp_path / "meta.json")["network_data_format"] == expected_format


def test_default_bundle_predicts_with_the_components_that_it_trains():
    """Their arguments depend on the data, so `inference.json` has an example."""
    train_config, inference_config = (
        read_json(BUNDLES / DEFAULT_BUNDLE / "configs" / name) for name in ("train.json", "inference.json")
    )
    for id in ("network_def", "preprocessing", "inferer", "postprocessing"):
        assert inference_config[id]["_target_"] == train_config[id]["_target_"]
    assert inference_config["segmenter"] == train_config["segmenter"] | {"calibration": "@calibration"}


def test_monai_bundle_run_trains_evaluates_and_predicts(tmp_path):
    dataset_directory = generate.write_acdc(tmp_path / "data")
    parent_directory = tmp_path / "é 50%? #1"
    settings = {"steps": 4, "size": "32,32", "width": 4, "fold": 2, "pretrained": False}
    process = run_bundle_subprocess(
        "training", config_file=ACDC_CONFIG_PATH, dataset_dir="data", output_dir=parent_directory / "run", **settings
    )
    assert process.returncode == 0, process.stderr
    assert "published fold 2 of 5" in process.stdout
    assert (parent_directory / "mlflow.db").is_file()

    client = MlflowClient(process.stdout.rpartition("--backend-store-uri ")[2].strip().strip("'"))
    (mlflow_run,) = client.search_runs([client.get_experiment_by_name("data").experiment_id])
    logged_metrics = mlflow_run.data.metrics
    run_metrics = pd.read_csv(parent_directory / "run/scores.csv")
    assert mlflow_run.info.status == "FINISHED"
    assert mlflow_run.data.params.items() >= {"fold": "2", "method.gamma": "1e-08"}.items()
    assert logged_metrics["val/dice"] == pytest.approx(run_metrics.dice.mean())
    assert {f"loss/generator/{name}" for name in ("pce", "kl", "reconstruction", "crf")} < logged_metrics.keys()
    assert {"loss/segmenter/ce", "val/dice_rv"} < logged_metrics.keys()
    artifact_paths = {artifact.path for artifact in client.list_artifacts(mlflow_run.info.run_id)}
    assert artifact_paths == {"configs", "preview.png", "scores.csv"}
    assert "version.monai" in mlflow_run.data.tags

    run_path = shutil.move(parent_directory / "run", tmp_path / "moved")
    config_directory = run_path / "configs"
    assert_valid_bundle(config_directory, dataset_directory)
    evaluation_config_paths = [str(config_directory / "train.json"), str(config_directory / "evaluate.json")]
    run_bundle(config_file=evaluation_config_paths, bundle_root=str(run_path), output_dir="evaluation")
    pd.testing.assert_frame_equal(pd.read_csv("evaluation/scores.csv"), run_metrics)

    with pytest.raises(RuntimeError) as leakage_error:
        run_bundle(config_file=evaluation_config_paths, bundle_root=str(run_path), fold=1)
    assert "was trained on patient001" in str(leakage_error.value.__cause__)

    process = run_bundle_subprocess(
        config_file=config_directory / "inference.json",
        bundle_root=run_path,
        dataset_dir=dataset_directory,
        output_dir="out",
    )
    assert process.returncode == 0, process.stderr
    assert len(list(tmp_path.glob("out/**/*.gz"))) == 5
    relative_path = "training/patient001/patient001_frame01.nii.gz"
    image_path = dataset_directory / relative_path
    mask_path = tmp_path / "out" / relative_path
    assert np.array_equal(nibabel.load(image_path).affine, nibabel.load(mask_path).affine)
    assert np.array_equal(LoadImage()(image_path).affine, LoadImage()(mask_path).affine)
    mask = sitk.ReadImage(mask_path)
    assert sitk.ReadImage(image_path).IsSameImageGeometryAs(mask)
    assert mask.GetSpacing() == (1.5, 1.5, 8)


def test_monai_bundle_run_rejects_misspelled_override_without_traceback(tmp_path):
    process = run_bundle_subprocess(
        "training", config_file=ACDC_CONFIG_PATH, dataset_dir=".", output_dir="run", stpes=3
    )
    assert process.returncode == 1
    assert "'stpes' is not a setting of this bundle and method. Did you mean 'steps'?" in process.stderr
    assert "Traceback" not in process.stderr
    assert not (tmp_path / "run").exists()
