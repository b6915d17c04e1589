"""Trainings that are reused once finished, so that a script can be interrupted and repeated."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from wsseg.run_directory import RunDirectory


def train_once(run_path: Path, arguments: list[str], thread_count: int) -> pd.DataFrame:
    """Run `python -m ARGUMENTS` unless `run_path` already holds its result, and return the run's metrics.

    The first line of the run's log records `arguments`, so that a run from another command is rejected.
    """
    run = RunDirectory(run_path)
    log_path = run_path.with_name(f"{run_path.name}.log")
    log_heading = shlex.join(arguments) + "\n"
    if run.is_scored():
        if not log_path.read_text().startswith(log_heading):
            sys.exit(f"{run_path} was not trained by this command. Set --out to another directory.")
        return pd.read_csv(run.metrics_path)

    if run.is_started():  # and was interrupted
        shutil.rmtree(run_path)
    run_path.parent.mkdir(parents=True, exist_ok=True)
    log_path.write_text(log_heading)
    print(f"Training {run_path.name}; see {log_path}", file=sys.stderr)
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    with log_path.open("a") as log_file:
        process = subprocess.run([sys.executable, "-m", *arguments], stdout=log_file, stderr=log_file, env=environment)
    if process.returncode:
        sys.exit(f"{run_path.name} failed: {log_path.read_text().splitlines()[-1]}")
    return pd.read_csv(run.metrics_path)
