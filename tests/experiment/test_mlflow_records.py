"""What a training logs to MLflow, where, and its model."""

import os
import shutil
from pathlib import Path
from unittest.mock import patch

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image

import wsseg
from tests import generate
from tests.engine.test_mlflow_store import get_logged_run
from wsseg.data import read_dataset
from wsseg.engine.mlflow_store import MLflowStore
from wsseg.experiment.mlflow_model import store_model
from wsseg.run_directory import RunDirectory

SETTINGS = {"method": "pce", "steps": 2, "width": 4, "batch_size": 2}


@pytest.fixture
def data(tmp_path):
    return generate.write_directory_dataset(tmp_path / "data")


def test_parameters_have_settings_recipe_and_fingerprint_but_no_path_or_case(data, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "my study")
    model = wsseg.train(data, "first", **SETTINGS, **{"train#dataset#most_repeats": 3})
    generate.save_image(data / "scribbles/c4.png", generate.make_scene(9)[2])
    wsseg.train(shutil.move(data, "moved"), "second", recipe="acdc", size=[32, 32], **SETTINGS)
    client = MlflowClient()
    first_run, second_run = (get_logged_run(client, name) for name in ("first", "second"))
    parameters, second_parameters = first_run.data.params, second_run.data.params

    assert {client.get_experiment(run.info.experiment_id).name for run in (first_run, second_run)} == {"my study"}
    assert parameters["train.dataset.most_repeats"] == "3"
    assert parameters["derived.crop"] == str(model.segmenter.patch_size)
    assert (parameters["recipe"], second_parameters["recipe"]) == ("default", "acdc")
    assert parameters["fingerprint.images"] == second_parameters["fingerprint.images"]
    assert parameters["fingerprint.split"] != second_parameters["fingerprint.split"]
    assert not [value for value in parameters.values() if tmp_path.name in value or "'c0'" in value]
    assert not client.search_logged_models([first_run.info.experiment_id])
    assert model.metrics["dice"] == pytest.approx(pd.read_csv("first/scores.csv").dice.mean())
    assert model.metrics["dice_bar"] == first_run.data.metrics["val/dice_bar"]


def test_training_nests_inside_active_run_and_logs_model_on_request(data, tmp_path):
    client = MlflowClient()
    experiment_id = client.create_experiment("outer", (tmp_path / "artifacts").as_uri())
    with patch.dict(os.environ), mlflow.start_run(experiment_id=experiment_id) as outer_run:
        model = wsseg.train(data, "run", fold=0, log_model=True, **SETTINGS)
        assert client.get_run(outer_run.info.run_id).info.status == "RUNNING"
    logged_run = get_logged_run(client, "run")
    assert logged_run.data.tags["mlflow.parentRunId"] == outer_run.info.run_id
    assert logged_run.info.experiment_id == outer_run.info.experiment_id
    (output,) = logged_run.outputs.model_outputs
    assert client.get_logged_model(output.model_id).params["_method"] == "pce"
    assert model.metrics == {}


def test_registered_model_gives_masks_of_predict_and_holds_no_patient_data(trained_run, run_wsseg):
    run = RunDirectory(trained_run)
    data = run.read_dataset_directory()
    for _ in range(2):
        store_model(MLflowStore.from_run(run), run, read_dataset(data))
    logged_run = get_logged_run(MlflowClient(), trained_run)
    assert len(logged_run.outputs.model_outputs) == 1
    mlflow.register_model(f"runs:/{logged_run.info.run_id}/model", "segmenter")
    model = mlflow.pyfunc.load_model("models:/segmenter/1")

    run_wsseg("predict", trained_run, data / "images", "--out", "masks")
    images, expected_masks = (
        np.stack([Image.open(directory / f"c{index}.png") for index in range(2)])
        for directory in (data / "images", Path("masks"))
    )
    assert len(np.unique(expected_masks)) == 3
    np.testing.assert_equal(model.predict(images), expected_masks)
    assert model.metadata.signature.inputs.inputs[0].shape == (-1, -1, -1)
    model_directory = Path(mlflow.artifacts.download_artifacts("models:/segmenter/1", dst_path="download"))
    assert {path.name for path in (model_directory / "data/run").iterdir()} == {"configs", "models"}


def test_failure_to_log_requested_model_is_an_error_that_keeps_the_run(data):
    with pytest.raises(wsseg.InputError, match="complete, but its model was not logged"):
        wsseg.train(data, "run", log_model=True, tracking_uri="unknown://localhost", **SETTINGS)
    assert RunDirectory(Path("run")).is_scored()
