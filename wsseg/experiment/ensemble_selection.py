"""`wsseg predict` with a `crossval` directory, in which a method's finished jobs are an ensemble."""

from pathlib import Path

from wsseg.errors import InputError, format_suggestion
from wsseg.experiment.crossval_directory import CrossValidationDirectory
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory


def select_runs(path: Path, method: str | None = None) -> list[RunDirectory]:
    """Return the run at `path`, or the finished jobs of `method` if `path` is a `crossval` directory.

    `method` may be None if there is only one.
    """
    directory = CrossValidationDirectory(path)
    if not directory.protocol_path.is_file():
        if method:
            raise InputError(f"--method selects the jobs of a crossval directory, and {path} is none. Omit it.")
        return [RunDirectory(path)]
    jobs = directory.read_jobs()
    methods = {job.method for job in jobs}
    if method is None and len(methods) > 1:
        raise InputError(f"{path} has several methods. Pass --method with one of: {', '.join(sorted(methods))}.")
    method = method or min(methods)
    if method not in methods:
        raise InputError(f"{path} has no method {method!r}. {format_suggestion(method, methods)}")
    runs = [directory.get_run(job) for job in jobs if job.method == method]
    finished_runs = [run for run in runs if run.is_finished()]
    if not finished_runs:
        raise InputError(f"No job of {method} in {path} is finished. Repeat the crossval command.")
    report_message(f"The ensemble has {len(finished_runs)} of the {len(runs)} jobs of {method}.")
    return finished_runs
