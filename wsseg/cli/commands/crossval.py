"""`wsseg crossval`."""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from wsseg.cli.settings import collect_settings, collect_sweeps
from wsseg.console import configure_console
from wsseg.errors import InputError, raise_input_errors

if TYPE_CHECKING:
    from wsseg.experiment.crossval import CrossValidation
    from wsseg.experiment.crossval_directory import TrainingJob
    from wsseg.experiment.external_predictions import ExternalPredictions

# Passes `tracking_uri` to submitted jobs. submitit saves their arguments in files, which must not have its password.
TRACKING_URI_VARIABLE = "WSSEG_JOB_TRACKING_URI"


def run_crossval_command(arguments: Namespace) -> None:
    """Train methods on the same folds, seeds and budget, and write a report that compares them."""
    from wsseg.experiment.job_submission import validate_slurm_options

    if arguments.jobs and arguments.cell is not None:
        raise InputError("--cell trains one job. Omit --jobs.")
    if arguments.slurm is not None:
        validate_slurm_options(arguments.slurm)
    cross_validation = _build_cross_validation(arguments)
    directory = cross_validation.directory
    if arguments.list:
        for job, number in cross_validation.number_jobs().items():
            print(number, job, directory.get_status(job))
        return
    predictions = None
    if arguments.cell is None:
        predictions = _read_predictions(cross_validation, arguments)  # so that an error comes before any training
    else:
        _get_numbered_job(cross_validation, arguments.cell)
    cross_validation.validate_stored_jobs()
    error_messages = []
    if not arguments.report:
        cross_validation.register_jobs()
        if arguments.slurm is None:
            error_messages = _train_jobs(cross_validation, arguments)
        elif jobs := _find_trainable_jobs(cross_validation):
            _submit_slurm_jobs(jobs, directory.log_directory, arguments)
            return
    cross_validation.rescore_stored_jobs()

    scored_count = len(directory.find_scored_jobs())
    # Of the processes of a cluster's array, only the last to finish writes the report.
    is_report_due = scored_count > 0 if arguments.cell is None else scored_count == len(directory.read_jobs())
    if arguments.report or is_report_due:
        try:
            _write_report(cross_validation, predictions or _read_predictions(cross_validation, arguments))
        finally:
            cross_validation.tracking.collect_jobs()
    raise_input_errors(error_messages)


def _build_cross_validation(arguments: Namespace) -> CrossValidation:
    from wsseg.experiment.crossval import CrossValidation
    from wsseg.experiment.crossval_directory import CrossValidationDirectory

    return CrossValidation(
        arguments.data,
        CrossValidationDirectory(arguments.out.resolve()),
        methods=arguments.method,
        bundle=arguments.bundle,
        recipe=arguments.recipe,
        fold_count=arguments.folds,
        selected_folds=arguments.fold,
        held_out_files=arguments.held_out,
        trial_count=arguments.trials,
        seed=arguments.seed,
        settings=collect_settings(arguments),
        sweeps=collect_sweeps(arguments),
        log_model=arguments.log_model,
    )


def _read_predictions(cross_validation: CrossValidation, arguments: Namespace) -> dict[str, ExternalPredictions]:
    from wsseg.experiment.external_predictions import read_external_predictions

    methods = {job.method for job in cross_validation.number_jobs()}
    predictions = read_external_predictions(arguments.predictions, cross_validation.manifest, methods)
    if not arguments.report:  # a report covers only the finished jobs
        for files in predictions.values():
            files.validate_coverage(cross_validation.list_held_out_names())
    return predictions


def _get_numbered_job(cross_validation: CrossValidation, number: int) -> TrainingJob:
    jobs = list(cross_validation.number_jobs())
    if not 1 <= number <= len(jobs):
        raise InputError(f"--cell is {number}. Choose from 1 to {len(jobs)}; --list names the jobs.")
    if jobs[number - 1] not in cross_validation.jobs:
        raise InputError(f"Job {number} is {jobs[number - 1]}. Repeat the options that added it, or see --list.")
    return jobs[number - 1]


def _find_trainable_jobs(cross_validation: CrossValidation) -> dict[int, TrainingJob]:
    """Return the command's jobs that are neither finished nor running, by their numbers."""
    numbers = cross_validation.number_jobs()
    return {
        numbers[job]: job
        for job in cross_validation.schedule_jobs()
        if cross_validation.directory.get_status(job) not in ("finished", "running")
    }


def _train_jobs(cross_validation: CrossValidation, arguments: Namespace) -> list[str]:
    """Train the jobs that `arguments` select on this machine, and return the error messages of any failures."""
    from wsseg.experiment.job_submission import run_local_tasks

    if arguments.cell is not None:
        return cross_validation.run_jobs([_get_numbered_job(cross_validation, arguments.cell)], is_concurrent=True)
    if (arguments.jobs or 1) == 1:
        return cross_validation.run_jobs(cross_validation.schedule_jobs())
    directory = cross_validation.directory
    jobs = _find_trainable_jobs(cross_validation)
    print(f"Training {len(jobs)} jobs, {arguments.jobs} at a time. Their output is in {directory.log_directory}")
    error_messages = []
    function = _bind_arguments(_run_local_job, arguments)
    for number, log_path in run_local_tasks(function, list(jobs), arguments.jobs, directory.log_directory):
        job = jobs[number]
        status = directory.get_status(job)
        print(number, job, status, flush=True)
        if status == "failed":
            error_messages.append(directory.get_error_path(job).read_text("utf-8"))
        elif status not in ("finished", "running"):
            error_messages.append(f"The process of {job} ended before the job did. See {log_path}")
    return error_messages


def _submit_slurm_jobs(jobs: dict[int, TrainingJob], log_directory: Path, arguments: Namespace) -> None:
    from wsseg.experiment.job_submission import submit_slurm_tasks

    function = _bind_arguments(_run_slurm_job, arguments)
    slurm_ids = submit_slurm_tasks(function, list(jobs), arguments.slurm, arguments.jobs, log_directory)
    for (number, job), slurm_id in zip(jobs.items(), slurm_ids, strict=True):
        print(f"{number} {job} is Slurm job {slurm_id}")
    print(f"Their output goes to {log_directory}. The last to finish writes the report; --list shows their status.")


def _bind_arguments(function: Callable[[Namespace, int], None], arguments: Namespace) -> Callable[[int], None]:
    """Return `function` with the arguments of a single job, for `_restore_arguments`."""
    settings = dict(arguments.set)
    os.environ[TRACKING_URI_VARIABLE] = settings.pop("tracking_uri", "")
    job_options = {"set": list(settings.items()), "jobs": None, "slurm": None}
    return partial(function, Namespace(**vars(arguments) | job_options))


def _restore_arguments(arguments: Namespace, number: int) -> Namespace:
    uri = os.environ.get(TRACKING_URI_VARIABLE)
    settings = [*arguments.set, ("tracking_uri", uri)] if uri else arguments.set
    return Namespace(**vars(arguments) | {"set": settings, "cell": number})


def _run_local_job(arguments: Namespace, number: int) -> None:
    """The submitting process writes the report."""
    configure_console()
    arguments = _restore_arguments(arguments, number)
    cross_validation = _build_cross_validation(arguments)
    cross_validation.register_jobs()  # refuses code or data that has changed since the submission
    _train_jobs(cross_validation, arguments)


def _run_slurm_job(arguments: Namespace, number: int) -> None:
    configure_console()
    run_crossval_command(_restore_arguments(arguments, number))


def _write_report(cross_validation: CrossValidation, predictions: dict[str, ExternalPredictions]) -> None:
    from wsseg.evaluation.tables import format_tables
    from wsseg.experiment.result_aggregation import aggregate_results

    directory = cross_validation.directory
    for results in aggregate_results(directory, cross_validation.manifest, predictions):
        print(f"\n{results.name}, {results.coverage}: {results.primary_metric_name} with 95% intervals")
        print(format_tables(results.format_primary_metric()))
    job_counts = f"{len(directory.find_scored_jobs())} of {len(directory.read_jobs())}"
    print(f"\n{job_counts} jobs are finished. The report: {directory.report_path}")
