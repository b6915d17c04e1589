"""Running a function once for each job number, through submitit: in local processes, or as a Slurm array."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import submitit
import torch
from submitit.core.utils import FailedJobError
from submitit.helpers import Checkpointable

from wsseg.errors import InputError

POLL_SECONDS = 0.5
STDERR_DESCRIPTOR = 2
LOCAL_TIMEOUT_MINUTES = 10**6  # submitit requires a limit; a job's own budget ends it


@dataclass
class Task(Checkpointable):
    """Calls `function` in a new process. Slurm requeues it after preemption, and up to three times after a timeout."""

    function: Callable[[int], object]
    environment: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, number: int) -> None:
        os.environ.update(self.environment)
        if "OMP_NUM_THREADS" in self.environment:  # unpickling has already imported PyTorch, which reads it
            torch.set_num_threads(int(self.environment["OMP_NUM_THREADS"]))
        self.function(number)


def run_local_tasks(
    function: Callable[[int], object], numbers: Sequence[int], process_count: int, log_directory: Path
) -> Iterator[tuple[int, Path]]:
    """Call `function` for each of `numbers`, `process_count` at a time. Yield each number and its log as it ends."""
    executor = submitit.LocalExecutor(log_directory)
    executor.update_parameters(timeout_min=LOCAL_TIMEOUT_MINUTES, stderr_to_stdout=True)
    environments = divide_hardware(process_count)
    pending_numbers = list(numbers)
    running_tasks: dict[int, tuple[int, submitit.Job]] = {}  # by the index of the environment
    try:
        while pending_numbers or running_tasks:
            for index, environment in enumerate(environments):
                if index in running_tasks and running_tasks[index][1].done():
                    number, submission = running_tasks.pop(index)
                    yield number, submission.paths.stdout
                if index not in running_tasks and pending_numbers:
                    number = pending_numbers.pop(0)
                    with _redirect_stderr_descriptor(log_directory / "supervisors.log"):
                        running_tasks[index] = number, executor.submit(Task(function, environment), number)
            time.sleep(POLL_SECONDS)
    finally:
        for _, submission in running_tasks.values():
            submission.cancel()


@contextmanager
def _redirect_stderr_descriptor(path: Path) -> Iterator[None]:
    """submitit starts a supervisor process for each task, which inherits stderr and prints a traceback on Ctrl-C."""
    original_descriptor = os.dup(STDERR_DESCRIPTOR)
    try:
        with path.open("a") as file:
            os.dup2(file.fileno(), STDERR_DESCRIPTOR)
        yield
    finally:
        os.dup2(original_descriptor, STDERR_DESCRIPTOR)
        os.close(original_descriptor)


def divide_hardware(process_count: int) -> list[dict[str, str]]:
    """Return the environment variables that give each process its share of the threads, and the GPUs in turn."""
    thread_count = os.environ.get("OMP_NUM_THREADS") or str(max(1, torch.get_num_threads() // process_count))
    gpu_list = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count()))))
    gpus = gpu_list.split(",")
    return [
        {"OMP_NUM_THREADS": thread_count, "CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]}
        for index in range(process_count)
    ]


def validate_slurm_options(options: Mapping[str, str | bool]) -> None:
    """Raise `InputError` unless `submit_slurm_tasks` can be called with `options` on this machine."""
    if not isinstance(options.get("time"), str):
        raise InputError("--slurm needs each job's time limit, as in --slurm 'time=30 partition=gpu gres=gpu:1'.")
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("Slurm's sbatch and srun are not on the PATH. Run this on the cluster, or use --jobs alone.")


def submit_slurm_tasks(
    function: Callable[[int], object],
    numbers: Sequence[int],
    options: Mapping[str, str | bool],
    max_running_count: int | None,
    log_directory: Path,
) -> list[str]:
    """Submit a call of `function` for each of `numbers`, with sbatch's `options`, and return the Slurm job ids."""
    executor = submitit.SlurmExecutor(log_directory)
    executor.update_parameters(
        job_name="wsseg",
        stderr_to_stdout=True,
        array_parallelism=max_running_count or len(numbers),
        additional_parameters=dict(options),
    )
    try:
        return [submission.job_id for submission in executor.map_array(Task(function), numbers)]
    except FailedJobError as error:
        raise InputError(f"sbatch refused the jobs ({str(error).strip()}). Check --slurm.") from error
