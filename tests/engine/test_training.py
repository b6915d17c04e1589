"""Complete trainings of a few steps: reproducibility, leakage, budgets and MLflow logging."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient
from mlflow.telemetry.utils import is_telemetry_disabled

from tests import generate
from tests.settings import TINY_SETTINGS
from tests.weights import read_weights
from wsseg.errors import InputError
from wsseg.experiment import train_model


def train_weights(dataset_directory, run_path, method, **settings):
    """Train a tiny network, and return its state dict as one vector."""
    train_model(
        dataset_directory, run_path, method, **{"steps": 4, "batch_size": 2, **TINY_SETTINGS[method], **settings}
    )
    return torch.cat([tensor.flatten() for tensor in read_weights(run_path).values()])


def find_mlflow_run(run_name):
    client = MlflowClient()
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiment_ids, f"run_name = '{run_name}'")[0]


@pytest.mark.parametrize("layout", generate.LAYOUT_WRITERS)
@pytest.mark.parametrize("method", TINY_SETTINGS)
def test_every_method_trains_on_every_layout(tmp_path, method, layout):
    dataset_directory = generate.LAYOUT_WRITERS[layout](tmp_path / "data")
    assert train_weights(dataset_directory, tmp_path / "run", method).isfinite().all()
    assert pd.read_csv(tmp_path / "run/scores.csv").dice.between(0, 1).any()


@pytest.mark.parametrize("method", TINY_SETTINGS)
def test_weights_depend_on_seed_and_only_for_full_on_training_masks(tmp_path, method):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data")
    reference_weights = train_weights(dataset_directory, tmp_path / "reference", method)
    assert not torch.equal(reference_weights, train_weights(dataset_directory, tmp_path / "seed1", method, seed=1))
    for case_name in json.loads((tmp_path / "reference/split.json").read_text())["train"]:
        generate.save_image(dataset_directory / f"masks/{case_name}.png", generate.make_scene()[1][::-1])
    weights = train_weights(dataset_directory, tmp_path / "changed_masks", method)
    assert torch.equal(reference_weights, weights) == (method != "full")


def test_weights_are_independent_of_held_out_cases(tmp_path):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data")
    reference_weights = train_weights(dataset_directory, tmp_path / "reference", "pce", steps=100)
    for subdirectory, array in zip(("images", "masks", "scribbles"), generate.make_scene(99, (70, 50)), strict=True):
        generate.save_image(dataset_directory / subdirectory / "c0.png", array)
    assert torch.equal(reference_weights, train_weights(dataset_directory, tmp_path / "changed_case", "pce", steps=100))


def test_training_accepts_mixed_shapes_missing_scribbles_and_no_masks(tmp_path):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data", include_masks=False)
    image, _, scribbles = generate.make_scene(7, (77, 45), class_count=2)
    for case_name, labels in {"one class": scribbles, "empty": np.full_like(scribbles, 255), "none": None}.items():
        generate.save_image(dataset_directory / f"images/z {case_name}.png", image)
        if labels is not None:
            generate.save_image(dataset_directory / f"scribbles/z {case_name}.png", labels)
    assert train_weights(dataset_directory, tmp_path / "run", "bayesian", steps=12, batch_size=1).isfinite().all()
    assert list(pd.read_csv(tmp_path / "run/scores.csv"))[3:] == ["stroke_dice", "stroke_iou", "estimated_dice"]


def test_trained_run_exceeds_minimum_dice(trained_run):
    assert pd.read_csv(trained_run / "scores.csv").dice.mean() > 0.7


@pytest.mark.parametrize(("limits", "expected_step_count"), [({"steps": 7}, 7), ({"steps": None, "epochs": 3}, 6)])
def test_budget_spans_all_stages(tmp_path, limits, expected_step_count):
    run_name = f"budget{expected_step_count}"
    train_weights(generate.write_directory_dataset(tmp_path / "data"), tmp_path / run_name, "bayesian", **limits)
    run_id = find_mlflow_run(run_name).info.run_id
    generator_history = MlflowClient().get_metric_history(run_id, "loss/generator/total")
    segmenter_history = MlflowClient().get_metric_history(run_id, "loss/segmenter/total")
    logged_steps = [metric.step for metric in [*generator_history, *segmenter_history]]
    assert logged_steps == list(range(1, expected_step_count + 1))
    assert len(segmenter_history) == expected_step_count // 2


def test_divergence_stops_training_and_marks_mlflow_run_failed(tmp_path):
    dataset_directory = generate.write_directory_dataset(tmp_path / "data")
    with pytest.raises(InputError, match="Lower the learning rate"):
        train_weights(dataset_directory, tmp_path / "diverged", "pce", steps=30, learning_rate=1e30)
    assert find_mlflow_run("diverged").info.status == "FAILED"
    assert not any((tmp_path / "diverged").iterdir())


def test_training_continues_after_mlflow_store_fails(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(MlflowClient, "log_batch", lambda *_, **__: 1 / 0)
    dataset_directory = generate.write_directory_dataset(tmp_path / "data")
    assert train_weights(dataset_directory, tmp_path / "run", "pce").isfinite().all()
    assert "The MLflow store cannot be used" in caplog.text


def test_mlflow_telemetry_is_disabled(monkeypatch):
    monkeypatch.setattr("mlflow.telemetry.utils._IS_IN_CI_ENV_OR_TESTING", False)
    assert is_telemetry_disabled()
