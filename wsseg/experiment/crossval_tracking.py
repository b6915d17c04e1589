"""The MLflow runs of a cross-validation's jobs.

SQLite is unsafe when several machines write one file. So a job that may run beside others logs to a store of its own,
and the process that writes the report moves the finished jobs into the shared store.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from mlflow import MlflowClient
from mlflow.entities import Param
from mlflow.utils.file_utils import local_file_uri_to_path

from wsseg.data import DatasetManifest
from wsseg.engine.mlflow_store import DATASET_TAG, MLflowStore, get_local_uri
from wsseg.experiment.crossval_directory import CrossValidationDirectory, TrainingJob
from wsseg.experiment.mlflow_parent_run import log_parent_run
from wsseg.experiment.workflows import silence_loggers
from wsseg.io.atomic import write_bytes


@dataclass
class CrossValidationTracking:
    """Selects each job's store, and completes the shared store's record of finished jobs.

    Args:
        uri: the setting `tracking_uri`.
        log_model: store each job's model too.
    """

    directory: CrossValidationDirectory
    manifest: DatasetManifest
    uri: str | None = None
    log_model: bool = False

    @cached_property
    def _store(self) -> MLflowStore:
        return MLflowStore(self.directory.path, self.uri)

    def open_job_store(self, job: TrainingJob, is_concurrent: bool) -> str | None:
        """Return the `tracking_uri` of `job`. A local store is created now, since that takes seconds of a budget."""
        if not self._store.is_local:
            return self.uri
        store_directory = self.directory.get_store_directory(job)
        uri = get_local_uri(store_directory) if is_concurrent or store_directory.exists() else self.uri
        with silence_loggers():
            MLflowStore(self.directory.path, uri).submit_call(lambda _: None)
        return uri

    def record_finished_job(self, job: TrainingJob) -> None:
        """Complete the record of `job`, unless it has a store of its own."""
        if not self._has_own_store(job):
            self._complete_records([job])

    def collect_jobs(self) -> None:
        """Complete the record of each scored job that has a store of its own, or may lack its model."""
        jobs = [job for job in self.directory.find_scored_jobs() if self.log_model or self._has_own_store(job)]
        if jobs:
            self._complete_records(jobs)

    def _has_own_store(self, job: TrainingJob) -> bool:
        return self._store.is_local and self.directory.get_store_directory(job).exists()

    def _complete_records(self, jobs: Sequence[TrainingJob]) -> None:
        with self.directory.lock_shared_files(), silence_loggers():
            for job in filter(self._has_own_store, jobs):
                self._store.submit_call(partial(self._move_run, job=job))
            recorded_jobs = [job for job in self.directory.find_scored_jobs() if not self._has_own_store(job)]
            for method in dict.fromkeys(job.method for job in jobs):
                runs = [self.directory.get_run(job) for job in recorded_jobs if job.method == method]
                self._store.submit_call(partial(log_parent_run, method=method, runs=runs))
            self._store.wait_for_calls()
            if self.log_model:
                from wsseg.experiment.mlflow_model import store_model  # importing mlflow.pyfunc is slow

                for job in jobs:
                    store_model(self._store, self.directory.get_run(job), self.manifest)

    def _move_run(self, client: MlflowClient, job: TrainingJob) -> None:
        """Copy the MLflow run of `job` from its own store, which is then deleted, to that of `client`."""
        store_directory = self.directory.get_store_directory(job)
        run_id_path = self.directory.get_run(job).mlflow_run_id_path
        source_store = MLflowStore(store_directory, get_local_uri(store_directory))
        with source_store.open_client(f"It is in {store_directory}.") as source:
            run = source.get_run(run_id_path.read_text())
            experiment = source.get_experiment(run.info.experiment_id)
            metrics = [point for key in run.data.metrics for point in source.get_metric_history(run.info.run_id, key)]
        experiment_id = self._store.open_experiment(client, experiment.name, experiment.tags.get(DATASET_TAG))
        run_id = client.create_run(experiment_id, run.info.start_time, run.data.tags, run.info.run_name).info.run_id
        client.log_batch(run_id, metrics, [Param(key, value) for key, value in run.data.params.items()])
        client.log_artifacts(run_id, local_file_uri_to_path(run.info.artifact_uri))
        client.set_terminated(run_id, "FINISHED", run.info.end_time)
        write_bytes(run_id.encode(), run_id_path)
        shutil.rmtree(store_directory, ignore_errors=True)
