"""Nesting a method's MLflow runs under one parent run."""

import re
from collections.abc import Sequence

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.time import get_current_time_millis

from wsseg.engine.handlers.mlflow_logging import TRAINING_METRIC_PATTERN
from wsseg.engine.mlflow_parameters import PER_JOB_PARAMETER_PATTERN
from wsseg.run_directory import RunDirectory


def log_parent_run(client: MlflowClient, method: str, runs: Sequence[RunDirectory]) -> None:
    """Nest finished `runs` under a parent that has their common settings, and each final metric's mean and `_std`."""
    logged_runs = [
        client.get_run(run.mlflow_run_id_path.read_text()) for run in runs if run.mlflow_run_id_path.exists()
    ]
    children = [logged_run for logged_run in logged_runs if logged_run.info.lifecycle_stage == "active"]
    if not children:
        return
    parent_id = _open_parent_run(client, method, children)
    for child in children:
        client.set_tag(child.info.run_id, MLFLOW_PARENT_RUN_ID, parent_id)

    final_metrics = pd.DataFrame([child.data.metrics for child in children]).filter(
        regex=f"^(?!{TRAINING_METRIC_PATTERN})"
    )
    statistics = pd.concat([final_metrics.mean(), final_metrics.std().add_suffix("_std")]).dropna().to_dict()
    statistics["trainings"] = len(children)
    metrics = [Metric(name, value, get_current_time_millis(), len(children)) for name, value in statistics.items()]
    common_parameters = set.intersection(*(set(child.data.params.items()) for child in children))
    parameters = [
        Param(name, value) for name, value in common_parameters if not re.match(PER_JOB_PARAMETER_PATTERN, name)
    ]
    client.log_batch(parent_id, metrics, parameters)
    client.set_terminated(parent_id)


def _open_parent_run(client: MlflowClient, method: str, children: Sequence[Run]) -> str:
    """Return the id of the children's parent, which is created if none of them has one."""
    tags = {"method": method, "level": "method"}
    for parent_id in filter(None, (child.data.tags.get(MLFLOW_PARENT_RUN_ID) for child in children)):
        if client.get_run(parent_id).data.tags.get("level") == "method":
            return parent_id
        tags[MLFLOW_PARENT_RUN_ID] = parent_id  # the caller's active run
    start_time = min(child.info.start_time for child in children)
    return client.create_run(children[0].info.experiment_id, start_time, tags, method).info.run_id
