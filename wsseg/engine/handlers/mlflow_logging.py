"""Logging a training to MLflow."""

import hashlib
import os
import re
import shlex
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from statistics import fmean

import pandas as pd
from ignite.engine import Events
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from wsseg.bundle_files import get_package_versions
from wsseg.config import get_running_parser
from wsseg.engine.events import RunEvents
from wsseg.engine.mlflow_parameters import collect_parameters
from wsseg.engine.mlflow_store import MLflowStore
from wsseg.engine.trainer import Trainer
from wsseg.evaluation.metric_summary import summarize_metrics
from wsseg.io.atomic import write_bytes
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory

POINTS_PER_CURVE = 200  # each point is the mean loss since the previous one
MAX_KEY_LENGTH = 240  # MLflow's 250, less room for a checksum
TRAINING_METRIC_PATTERN = "loss/|watch/|learning_rate"


class MLflowLoggingHandler:
    """Logs a training as one MLflow run: settings, versions, loss terms, metrics, the preview and the configs.

    A store that fails or does not answer gives a warning, and training continues. Inside an active MLflow
    run, the training is nested under that run, in its store and experiment.

    Args:
        run: by default the store is `mlflow.db` in its parent directory, so that sibling runs can be compared.
        experiment: the name of the MLflow experiment, unless `MLFLOW_EXPERIMENT_NAME` is set.
        uri: another store. `MLFLOW_TRACKING_URI` also names one, but patients' images and case names go to a server
            only if it is named here.
    """

    def __init__(self, run: RunDirectory, experiment: str, uri: str | None = None) -> None:
        self._parser = get_running_parser()
        self._store = MLflowStore.from_run(run, uri)
        self._has_patient_artifacts = bool(uri) or self._store.is_local
        self._run = run
        self._experiment = experiment
        self._requested_experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._pending_losses: dict[str, list[float]] = defaultdict(list)
        self._unsent_metrics: SimpleQueue[Metric] = SimpleQueue()
        self._point_count = 0
        self._run_id = ""

    def attach(self, trainer: Trainer) -> None:
        """Register the handler's events on `trainer`."""
        trainer.add_event_handler(Events.STARTED, self._log_settings)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._log_losses)
        trainer.add_event_handler(RunEvents.VALIDATED, self._log_validation)
        trainer.add_event_handler(RunEvents.RESULTS_WRITTEN, self._log_results)
        trainer.add_event_handler(Events.COMPLETED, self._finish_run)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, self._fail_run)

    def _log_settings(self, trainer: Trainer) -> None:
        parameters = collect_parameters(self._parser, trainer.outputs.train_config, self._run)
        tags = {"method": parameters["_method"], "level": "training"}
        tags |= {f"version.{package}": version for package, version in get_package_versions().items()}
        self._store.submit_call(partial(self._open_run, tags=tags, dataset_directory=trainer.outputs.dataset_directory))
        self._submit_run_call(partial(self._send_parameters, parameters=parameters))
        self._submit_run_call(
            lambda client: client.log_artifacts(self._run_id, str(self._run.config_directory), "configs")
        )

    def _open_run(self, client: MlflowClient, tags: dict[str, str], dataset_directory: Path | None) -> None:
        with suppress(FileNotFoundError, MlflowException):  # a new run, or one that this store lacks or has deleted
            run_id = self._run.mlflow_run_id_path.read_text()
            client.update_run(run_id, "RUNNING")
            self._run_id = run_id
            return
        parent_run = self._store.active_run
        if parent_run:
            experiment_id = parent_run.info.experiment_id
            tags = tags | {MLFLOW_PARENT_RUN_ID: parent_run.info.run_id}
        elif self._requested_experiment:
            experiment_id = self._store.open_experiment(client, self._requested_experiment, None)
        else:
            # A digest tells apart two data sets whose directories have one name, without sending a path to a server.
            dataset_id = hashlib.sha256(ascii(str(dataset_directory)).encode()).hexdigest()[:16]
            experiment_id = self._store.open_experiment(client, self._experiment, dataset_id)
        self._run_id = client.create_run(experiment_id, tags=tags, run_name=self._run.path.name).info.run_id
        if self._run.is_started():  # a training that has failed meanwhile has deleted its files
            write_bytes(self._run_id.encode(), self._run.mlflow_run_id_path)

    def _send_parameters(self, client: MlflowClient, parameters: Mapping[str, str]) -> None:
        """MLflow refuses to change a parameter, so a resumed run keeps those that it has, such as its first device."""
        logged_keys = client.get_run(self._run_id).data.params
        entities = [Param(_sanitize_key(key), value) for key, value in parameters.items()]
        client.log_batch(self._run_id, params=[entity for entity in entities if entity.key not in logged_keys])

    def _submit_run_call(self, function: Callable[[MlflowClient], object]) -> None:
        """Submit `function`, to be called only if the MLflow run could be opened."""
        self._store.submit_call(lambda client: self._run_id and function(client))

    def _log_losses(self, trainer: Trainer) -> None:
        self._store.report_failures()
        for name, value in (trainer.loss_terms | {"total": sum(trainer.loss_terms.values())}).items():
            self._pending_losses[f"loss/{trainer.stage.name}/{name}"].append(value)
        point_count = int(trainer.budget_fraction * POINTS_PER_CURVE)
        if point_count > self._point_count or trainer.budget_fraction >= trainer.stage_end:
            self._point_count = point_count
            values = {key: fmean(losses) for key, losses in self._pending_losses.items()}
            values["learning_rate"] = max(group["lr"] for group in trainer.optimizer.param_groups)
            self._log_metrics(trainer, values)
            self._pending_losses.clear()

    def _log_validation(self, trainer: Trainer) -> None:
        metrics = trainer.outputs.validation_metrics
        self._log_metrics(trainer, {f"watch/{name}": value for name, value in metrics.items()})

    def _log_results(self, trainer: Trainer) -> None:
        """Log `val/dice` whichever fold is held out, so that runs compare, or `<set>/dice` for several sets."""
        if trainer.outputs.metrics is None:
            return
        self._log_metrics(trainer, summarize_metrics(trainer.outputs.metrics, "val/"))
        if self._has_patient_artifacts:
            self._submit_run_call(lambda client: client.log_artifact(self._run_id, str(self._run.metrics_path)))
            self._submit_run_call(lambda client: client.log_artifact(self._run_id, str(self._run.preview_path)))

    def _log_metrics(self, trainer: Trainer, values: Mapping[str, float]) -> None:
        timestamp_ms = int(time.time() * 1000)
        for name, value in values.items():
            if pd.notna(value):
                self._unsent_metrics.put(Metric(_sanitize_key(name), value, timestamp_ms, trainer.state.iteration))
        self._submit_run_call(self._send_metrics)

    def _send_metrics(self, client: MlflowClient) -> None:
        """Send all unsent metrics in one batch, so that no backlog of requests builds up for a slow server."""
        metrics = [self._unsent_metrics.get() for _ in range(self._unsent_metrics.qsize())]
        if metrics:
            client.log_batch(self._run_id, metrics=metrics)

    def _finish_run(self) -> None:
        self._terminate_run("FINISHED")
        if self._store.is_local and self._run_id:
            command = f"MLFLOW_DISABLE_TELEMETRY=true mlflow ui --backend-store-uri {shlex.quote(self._store.uri)}"
            report_message(f"Its curves: {command}")

    def _fail_run(self, trainer: Trainer, error: BaseException) -> None:
        if trainer.outputs.train_config:  # otherwise the run was refused before it was opened
            self._terminate_run("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")

    def _terminate_run(self, status: str) -> None:
        self._submit_run_call(lambda client: client.set_terminated(self._run_id, status))
        self._store.wait_for_calls()


def _sanitize_key(name: str) -> str:
    """Return `name` if MLflow accepts it as a key. Otherwise replace its forbidden characters, and add a checksum."""
    key = re.sub(r"[^\w\-./ ]|(?<![^/])[./]|/$", "_", name)[:MAX_KEY_LENGTH]
    return name if key == name else f"{key}_{zlib.crc32(name.encode()):08x}"
