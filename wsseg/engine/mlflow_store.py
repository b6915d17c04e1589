"""Access to an MLflow store that never blocks a training, and never shows its credentials."""

import logging
import os
import re
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from sqlalchemy import URL, make_url

from wsseg.errors import InputError
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory
from wsseg.timeouts import BackgroundCaller

SQLITE_SCHEME = "sqlite:///"
ARTIFACT_DIRECTORY_NAME = "mlartifacts"
ARTIFACT_COLUMNS = {"runs": "artifact_uri", "logged_models": "artifact_location", "model_versions": "storage_location"}
DATASET_TAG = "dataset_id"
TIMEOUT_SECONDS = 7
MAX_ERROR_LENGTH = 300


class MLflowStore:
    """The first of: `uri`, the caller's active MLflow run's, `MLFLOW_TRACKING_URI`, and that of `default_directory`.

    Calls to a local SQLite store are made at once, and calls to a server on a background thread. A failure or a
    timeout is reported as a warning, and is never raised.

    Attributes:
        active_run: the caller's active MLflow run, if it is in this store.
    """

    def __init__(self, default_directory: Path, uri: str | None = None) -> None:
        active_uri = mlflow.get_tracking_uri() if mlflow.active_run() else None
        self.uri = uri or active_uri or os.environ.get("MLFLOW_TRACKING_URI") or get_local_uri(default_directory)
        self.active_run = mlflow.active_run() if self.uri == active_uri else None
        self.is_local = self.uri.startswith(SQLITE_SCHEME)
        self._client: MlflowClient | None = None
        self._pending_calls: deque[Future] = deque()
        self._has_warned = False

    @classmethod
    def from_run(cls, run: RunDirectory, uri: str | None = None) -> MLflowStore:
        """Return the store of `run`. By default it lies beside the run, so that sibling runs can be compared."""
        parent = run.path.parent
        return cls(parent if not parent.exists() or os.access(parent, os.W_OK) else run.path, uri)

    @contextmanager
    def open_client(self, advice: str) -> Iterator[MlflowClient]:
        """Yield the client for calls without a timeout. A failure is an `InputError` that ends with `advice`."""
        try:
            yield self._get_client()
        except InputError:
            raise
        except Exception as error:  # as in `submit_call`
            # The cause is suppressed, because its message may have the password.
            raise InputError(
                f"The MLflow store cannot be used ({self._summarize_error(str(error))}). {advice}"
            ) from None

    def submit_call(self, function: Callable[[MlflowClient], object]) -> None:
        """Call `function` with the store's client, after the calls that were submitted earlier."""
        if not self.is_local:
            self._pending_calls.append(_get_caller(self.uri).submit_call(lambda: function(self._get_client())))
            return
        try:
            function(self._get_client())
        except Exception as error:  # MLflow, SQLAlchemy and the file system each have their own exception types
            self._warn_once(str(error))

    def report_failures(self) -> None:
        """Warn if a submitted call has failed, or has lasted over `TIMEOUT_SECONDS`. It does not wait."""
        while self._pending_calls and self._pending_calls[0].done():
            error = self._pending_calls.popleft().exception()
            if error:
                self._warn_once(str(error))
        if self._pending_calls and _get_caller(self.uri).is_blocked(TIMEOUT_SECONDS):
            self._warn_once(f"no answer within {TIMEOUT_SECONDS} s")

    def wait_for_calls(self) -> None:
        """Wait until the submitted calls are done, or until one of them has lasted `TIMEOUT_SECONDS`."""
        if self._pending_calls:
            _get_caller(self.uri).wait_for_call(self._pending_calls[-1], TIMEOUT_SECONDS)
        self.report_failures()

    def open_experiment(self, client: MlflowClient, name: str, dataset_id: str | None) -> str:
        """Return the id of the active experiment of the data set `dataset_id`, which is created if there is none.

        Its name is `name`, or `name (2)` and so on if that is deleted or belongs to another data set. Without
        `dataset_id`, an experiment of any data set will do.
        """
        with self._lock_database():
            numbered_name = name
            number = 1
            while experiment := client.get_experiment_by_name(numbered_name):
                is_own = not dataset_id or experiment.tags.get(DATASET_TAG) in (dataset_id, None)
                if experiment.lifecycle_stage == "active" and is_own:
                    if dataset_id:
                        client.set_experiment_tag(experiment.experiment_id, DATASET_TAG, dataset_id)
                    return experiment.experiment_id
                number += 1
                numbered_name = f"{name} ({number})"
            artifact_location = self._artifact_directory.as_uri() if self.is_local else None
            tags = {DATASET_TAG: dataset_id} if dataset_id else None
            return client.create_experiment(numbered_name, artifact_location, tags)

    @property
    def _database_path(self) -> Path:
        return Path(make_url(self.uri).database or "").resolve()

    @property
    def _artifact_directory(self) -> Path:
        return self._database_path.with_name(ARTIFACT_DIRECTORY_NAME)

    def _lock_database(self) -> FileLock | nullcontext:
        """Without this lock, trainings that start together would both create the store's tables or an experiment."""
        return FileLock(f"{self._database_path}.lock") if self.is_local else nullcontext()

    def _get_client(self) -> MlflowClient:
        if self._client is None:
            with self._lock_database():
                client = MlflowClient(self.uri)
                if self.is_local:
                    self._relocate_artifacts()
            self._client = client
        return self._client

    def _relocate_artifacts(self) -> None:
        """Point the store at the artifact directory beside it, in case both were moved.

        MLflow records absolute artifact locations, and has no API that changes them.
        """
        root_uri = self._artifact_directory.as_uri()
        pattern = f"file:%/{ARTIFACT_DIRECTORY_NAME}"
        with closing(sqlite3.connect(self._database_path)) as connection, connection:
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE artifact_location LIKE ?", (root_uri, pattern)
            )
            for table, column in ARTIFACT_COLUMNS.items():
                rows = connection.execute(f"SELECT {column} FROM {table} WHERE {column} LIKE ?", (f"{pattern}/%",))
                for (stored_uri,) in rows.fetchall():
                    relative_path = stored_uri.rpartition(f"/{ARTIFACT_DIRECTORY_NAME}/")[2]
                    current_uri = f"{root_uri}/{relative_path}"
                    if stored_uri != current_uri and (self._artifact_directory / relative_path).parent.is_dir():
                        statement = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                        connection.execute(statement, (current_uri, stored_uri))

    def _summarize_error(self, reason: str) -> str:
        return _remove_credentials(reason.strip().partition("\n")[0], self.uri)[:MAX_ERROR_LENGTH]

    def _warn_once(self, reason: str) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        summary = self._summarize_error(reason)
        report_message(
            f"The MLflow store cannot be used ({summary}), so its record may be incomplete. The run itself is not "
            "affected. Check the tracking URI.",
            logging.WARNING,
        )


def get_local_uri(directory: Path) -> str:
    """Return the URI of the store `mlflow.db` in `directory`."""
    return str(URL.create("sqlite", database=f"{directory}/mlflow.db"))


@cache
def _get_caller(uri: str) -> BackgroundCaller:
    """Share a thread for each server, so that many trainings wait for an unreachable one only once."""
    return BackgroundCaller()


def _remove_credentials(text: str, uri: str) -> str:
    """Remove the password and the query string of `uri` from `text`, and the user information of any URL."""
    for secret in re.findall(r"^[^:/]+://[^:/]*:(.+)@|\?(.+)$", uri):
        text = text.replace("".join(secret), "***")
    return re.sub(r"://\S*@", "://***@", text)
