"""A finished run as an MLflow pyfunc model. Logged models name this module, so its path is permanent."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.models import Model as ModelDescription
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from wsseg.bundle_files import get_package_versions
from wsseg.data import DatasetManifest
from wsseg.engine.mlflow_store import MLflowStore
from wsseg.errors import InputError
from wsseg.experiment.model import Model, load
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory

MODEL_NAME = "model"
IDENTIFYING_PARAMETERS = ("_method", "recipe", "fold", "seed")  # they tell the models apart in MLflow's list
EXAMPLE_LENGTH = 8  # of each spatial axis of the blank image that shows the masks' type


@dataclass(frozen=True)
class BatchPredictor:
    """What `mlflow.pyfunc.load_model` wraps."""

    model: Model

    def predict(self, model_input: np.ndarray | Mapping[str, np.ndarray], params: Any = None) -> np.ndarray:
        """Return the mask of each image along the first axis. `params` may have the `spacing` of `Model.predict`."""
        images = model_input["image"] if isinstance(model_input, Mapping) else model_input
        spacing = list((params or {}).get("spacing", ())) or None
        return np.stack([self.model.predict(image, spacing).mask for image in images])


def _load_pyfunc(data_path: str) -> BatchPredictor:
    """MLflow calls this function by its name."""
    return BatchPredictor(load(data_path))


def store_model(store: MLflowStore, run: RunDirectory, manifest: DatasetManifest) -> None:
    """Add the weights, configs and code of `run`, which was trained on `manifest`, to its MLflow run, once.

    Raises:
        InputError: if the store fails. Unlike other logging, this was requested, and is waited for.
    """
    advice = f"The run in {run.path} is complete, but its model was not logged. Check the tracking URI."
    if not run.mlflow_run_id_path.exists():
        raise InputError(f"The MLflow store has no record of this training. {advice}")
    with store.open_client(advice) as client:
        logged_run = client.get_run(run.mlflow_run_id_path.read_text())
        if not (logged_run.outputs and logged_run.outputs.model_outputs):
            _upload_model(client, logged_run, run, _build_signature(load(run.path), manifest))


def _upload_model(client: MlflowClient, logged_run: Run, run: RunDirectory, signature: ModelSignature) -> None:
    run_info = logged_run.info
    parameters = {key: value for key, value in logged_run.data.params.items() if key in IDENTIFYING_PARAMETERS}
    model_id = client.create_logged_model(
        run_info.experiment_id, MODEL_NAME, run_info.run_id, None, parameters
    ).model_id
    with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be a patient's image
        deployed_run = RunDirectory(Path(temporary_directory, "run"))
        # The other files of a run name cases, or show their images.
        for directory in filter(Path.is_dir, (run.config_directory, run.code_directory, run.model_directory)):
            exports = shutil.ignore_patterns("*.onnx*", "*.pt2*")
            shutil.copytree(directory, deployed_run.path / directory.name, ignore=exports)
        model_directory = str(Path(temporary_directory, MODEL_NAME))
        mlflow.pyfunc.save_model(
            model_directory,
            loader_module=__name__,
            data_path=str(deployed_run.path),
            mlflow_model=ModelDescription(run_id=run_info.run_id, model_id=model_id),
            signature=signature,
            pip_requirements=[f"{package}=={version}" for package, version in get_package_versions().items()],
        )
        client.log_model_artifacts(model_id, model_directory)
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_info.run_id, [LoggedModelOutput(model_id, step=0)])
    report_message(f"The MLflow model is models:/{model_id}")


def _build_signature(model: Model, manifest: DatasetManifest) -> ModelSignature:
    """Unsigned images keep their type, which sets their full range. Any others are float32."""
    scan = manifest.cases[0].read_image()
    dtype = np.dtype(scan.pixels.dtype if scan.pixels.dtype in (np.uint8, np.uint16) else np.float32)
    spatial_dims = 2 if scan.is_2d else 3
    channel_count = model.segmenter.preprocessing.channels
    channel_shape = (channel_count,) if channel_count > 1 else ()
    mask = model.predict(np.zeros((EXAMPLE_LENGTH,) * spatial_dims + channel_shape, dtype)).mask
    batch_shape = (-1,) * (1 + spatial_dims)
    return ModelSignature(
        inputs=Schema([TensorSpec(dtype, batch_shape + channel_shape)]),
        outputs=Schema([TensorSpec(mask.dtype, batch_shape + mask.shape[spatial_dims:])]),
        params=ParamSchema([ParamSpec("spacing", "double", default=[], shape=(-1,))]),
    )
