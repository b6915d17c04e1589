"""A directory of comparable runs: one for each method, fold and trial, on the same data and budget."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from wsseg.config_resumption import OPERATIONAL_IDS
from wsseg.errors import InputError
from wsseg.io.json_files import find_changed_keys, read_json, write_json
from wsseg.run_directory import RunDirectory

# Keys of `crossval.json`. Every other key is part of the protocol.
JOBS_KEY = "cells"
DIGESTS_KEY = "method_digests"
PLAN_DEVICE_KEY = "plan_device"
REPORT_FILE_NAMES = ("report.html", "results.csv", "results.tex", "tests.csv")
UNSTORED_IDS = (*OPERATIONAL_IDS, "code_dir")  # a method's digest covers its code
LOCK_TIMEOUT_SECONDS = 0.5  # `get_status` holds a job's lock for an instant

type JobStatus = Literal["pending", "running", "interrupted", "failed", "finished"]


@dataclass(frozen=True)
class TrainingJob:
    """One training, whose `str` is its directory's name. Fold 0 is scored on the official test sets."""

    method: str
    fold: int
    trial: int

    def __str__(self) -> str:
        fold_part = f"-fold{self.fold}" if self.fold else ""
        return f"{self.method}{fold_part}-trial{self.trial}"

    @classmethod
    def parse_name(cls, name: str) -> TrainingJob:
        """Return the job whose `str` is `name`."""
        match = re.fullmatch(r"(.+?)(?:-fold(\d+))?-trial(\d+)", name)
        assert match
        return cls(method=match[1], fold=int(match[2] or 0), trial=int(match[3]))


@dataclass(frozen=True)
class CrossValidationDirectory:
    """The `--out` directory of `wsseg crossval`. Several processes may train its jobs at the same time."""

    path: Path

    @property
    def protocol_path(self) -> Path:
        """The file of the protocol and the registered jobs."""
        return self.path / "crossval.json"

    @property
    def report_path(self) -> Path:
        """The HTML report."""
        return self.path / "report.html"

    @property
    def log_directory(self) -> Path:
        """The output of the jobs of `--jobs` and `--slurm`."""
        return self.path / "logs"

    def lock_shared_files(self) -> FileLock:
        """Return the lock to hold while writing a file that the jobs share."""
        return FileLock(self.path / ".lock")

    def lock_job(self, job: TrainingJob) -> FileLock:
        """Return the lock to hold while training `job`. Acquiring it raises `filelock.Timeout` if it is held."""
        return FileLock(self.path / f".{job}.lock", timeout=LOCK_TIMEOUT_SECONDS)

    def get_error_path(self, job: TrainingJob) -> Path:
        """Return the file that has the error message of `job`, if its last attempt has failed."""
        return self.path / f".{job}.error"

    def get_store_directory(self, job: TrainingJob) -> Path:
        """Return the directory of an MLflow store for `job` alone."""
        return self.path / f".{job}.mlflow"

    def get_status(self, job: TrainingJob) -> JobStatus:
        """Return the status of `job`. One that waits in a cluster's queue has the status that it had before."""
        run = self.get_run(job)
        if run.is_finished():
            return "finished"
        lock = self.lock_job(job)
        if Path(lock.lock_file).exists():
            try:
                lock.acquire(blocking=False)
            except Timeout:
                return "running"
            lock.release()
        if self.get_error_path(job).exists():
            return "failed"
        return "interrupted" if run.is_started() else "pending"

    def get_run(self, job: TrainingJob) -> RunDirectory:
        """Return the run of `job`, which need not exist."""
        return RunDirectory(self.path / str(job))

    def read_protocol(self) -> dict[str, Any]:
        """Return the data's digest, the folds, the seed and the settings that all jobs share."""
        other_keys = (JOBS_KEY, DIGESTS_KEY, PLAN_DEVICE_KEY, *UNSTORED_IDS)
        return {key: value for key, value in self._read_protocol_file().items() if key not in other_keys}

    def read_jobs(self) -> list[TrainingJob]:
        """Return the jobs that any command has registered."""
        return [TrainingJob.parse_name(name) for name in self._read_protocol_file().get(JOBS_KEY, [])]

    def find_scored_jobs(self) -> list[TrainingJob]:
        """Return the registered jobs that are finished and scored."""
        return [job for job in self.read_jobs() if self.get_run(job).is_scored()]

    def number_jobs(self, jobs: Iterable[TrainingJob], protocol: Mapping[str, Any]) -> list[TrainingJob]:
        """Return the registered jobs, followed by the other `jobs`. A job's number is its index plus 1.

        Jobs that were registered under another `protocol` are omitted if none of them has been started.
        """
        is_obsolete = self._find_changed_keys(protocol) and not self._find_started_methods()
        return list(dict.fromkeys([*([] if is_obsolete else self.read_jobs()), *jobs]))

    def register_jobs(
        self, jobs: Iterable[TrainingJob], protocol: Mapping[str, Any], digests: Mapping[str, str | None]
    ) -> None:
        """Add `jobs`. Raise `InputError` if a job has been started under another `protocol` or digest.

        Args:
            digests: of each method's own settings and code, by its name. An installed method has None.
        """
        with self.lock_shared_files():
            if not self.read_jobs():
                self._validate_unused_names()
            content = self._read_protocol_file()
            changed_keys = self._find_changed_keys(protocol)
            started_methods = self._find_started_methods()
            if changed_keys and started_methods:
                stored_values = ", ".join(f"{key} {content.get(key)}" for key in changed_keys)
                raise InputError(
                    f"{self.path} was started with {stored_values}. Repeat that, or set --out to another directory."
                )
            stored_digests = content.get(DIGESTS_KEY, {})
            for method in started_methods & digests.keys():
                if digests[method] != stored_digests.get(method):
                    raise InputError(
                        f"The method {method} has changed since its jobs in {self.path} were started. Restore its "
                        "settings and code, or give its JSON file another name to compare the two versions."
                    )
            job_names = [str(job) for job in self.number_jobs(jobs, protocol)]
            stored_protocol = {key: value for key, value in protocol.items() if key not in UNSTORED_IDS}
            content = stored_protocol if changed_keys else content
            write_json(content | {JOBS_KEY: job_names, DIGESTS_KEY: stored_digests | dict(digests)}, self.protocol_path)

    def select_plan_device(self, job: TrainingJob, device_type: str) -> str:
        """Return the type of device that all jobs plan for. It is that of `job`, if no job has used another yet."""
        with self.lock_shared_files():
            content = self._read_protocol_file()
            other_statuses = (self.get_status(other_job) for other_job in self.read_jobs() if other_job != job)
            if PLAN_DEVICE_KEY not in content or not (self._find_started_methods() or "running" in other_statuses):
                content[PLAN_DEVICE_KEY] = device_type
                write_json(content, self.protocol_path)
            return content[PLAN_DEVICE_KEY]

    def _find_changed_keys(self, protocol: Mapping[str, Any]) -> list[str]:
        return [key for key in find_changed_keys(self.read_protocol(), dict(protocol)) if key not in UNSTORED_IDS]

    def _find_started_methods(self) -> set[str]:
        return {job.method for job in self.read_jobs() if self.get_run(job).is_started()}

    def _validate_unused_names(self) -> None:
        """Raise `InputError` if a directory without jobs has a user's file under the name of one of the outputs."""
        for path in (self.protocol_path, *(self.path / name for name in REPORT_FILE_NAMES)):
            if path.exists():
                raise InputError(f"{path} exists, and crossval would replace it. Set --out to another directory.")

    def _read_protocol_file(self) -> dict[str, Any]:
        return read_json(self.protocol_path) if self.protocol_path.is_file() else {}
