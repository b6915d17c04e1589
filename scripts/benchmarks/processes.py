"""Running a command in a new process, and measuring its time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

WSSEG_COMMAND = [sys.executable, "-m", "wsseg"]


class ResourceUsage(NamedTuple):
    """What one command used."""

    wall_seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def call_in_subprocess(function: Callable, *args: Any) -> None:
    """Call `function` without raising this process's peak memory, which each timed command would inherit."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *args).result()


def run_measured_command(command: list[str], working_directory: Path) -> ResourceUsage:
    """Run `command`, and return what it used. Exit with its output if it fails."""
    environment = os.environ | {"WSSEG_CACHE": str(working_directory / "cache")}
    start_time = time.perf_counter()
    with tempfile.TemporaryFile() as log_file:
        process = subprocess.Popen(command, cwd=working_directory, env=environment, stdout=log_file, stderr=log_file)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log_file.seek(0)
            sys.exit(log_file.read().decode())
    return ResourceUsage(
        time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    )
