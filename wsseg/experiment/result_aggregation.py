"""From the finished jobs of a cross-validation to its report."""

from collections.abc import Iterable, Mapping

import pandas as pd
from PIL import Image

from wsseg.data import DatasetManifest
from wsseg.errors import InputError
from wsseg.evaluation.tables import read_metrics
from wsseg.experiment.crossval_directory import CrossValidationDirectory, TrainingJob
from wsseg.experiment.example_rendering import ExampleRenderer
from wsseg.experiment.external_predictions import ExternalPredictions
from wsseg.io.json_files import read_json
from wsseg.report.page import write_report
from wsseg.report.results import Results
from wsseg.report.split_description import describe_splits
from wsseg.run_directory import RunDirectory

POOLED_FOLDS_NAME = "Held-out folds"
BUDGET_IDS = ("minutes", "steps", "epochs")


def aggregate_results(
    directory: CrossValidationDirectory, manifest: DatasetManifest, predictions: Mapping[str, ExternalPredictions]
) -> list[Results]:
    """Write the report of all finished jobs in `directory`, and return each held-out set's results.

    Args:
        predictions: other tools' masks, by the name of their row.
    """
    if not directory.find_scored_jobs():
        raise InputError(f"No job in {directory.path} is finished, so there is nothing to report.")
    with directory.lock_shared_files():
        jobs = directory.find_scored_jobs()
        results_by_set = _read_results(directory, jobs, manifest, predictions)
        history = pd.concat(pd.read_csv(directory.get_run(job).history_path).assign(method=job.method) for job in jobs)
        renderer = ExampleRenderer(directory, manifest, predictions)
        montages: dict[tuple[str, str], Image.Image] = {}
        comparisons = {}
        for results in results_by_set:
            comparisons[results.name], method_montages = renderer.render_examples(results)
            montages |= {(results.name, method): montage for method, montage in method_montages.items()}
        protocol = _describe_protocol(directory, jobs, manifest)
        if predictions:
            protocol["Other tools"] = f"{_join_items(predictions)}, from files; split and budget are not verified"
        write_report(
            directory.path,
            results_by_set,
            protocol,
            _count_jobs(directory, jobs, history),
            history.dropna(subset="score"),
            montages,
            comparisons,
            manifest.class_names,
        )
    return results_by_set


def _read_results(
    directory: CrossValidationDirectory,
    jobs: list[TrainingJob],
    manifest: DatasetManifest,
    predictions: Mapping[str, ExternalPredictions],
) -> list[Results]:
    tables = {}
    for job in jobs:
        table = read_metrics(directory.get_run(job).metrics_path)
        tables[job.method, str(job)] = table.rename(lambda _: POOLED_FOLDS_NAME, level="set") if job.fold else table
    job_metrics = pd.concat(tables.values())
    tables |= {(name, name): files.select_metrics(job_metrics) for name, files in predictions.items()}
    results_by_set = []
    for set_name, set_table in pd.concat(tables, names=["method", "cell"]).groupby("set", sort=False):
        metrics = set_table.dropna(axis=1, how="all")
        metrics_by_method = {method: metrics.xs(method) for method in metrics.index.unique("method")}
        results_by_set.append(Results(set_name, metrics_by_method, manifest.cavity_class_names))
    return results_by_set


def _count_jobs(
    directory: CrossValidationDirectory, scored_jobs: list[TrainingJob], history: pd.DataFrame
) -> pd.DataFrame:
    """Return, for each method, its finished jobs (`cells`), its registered jobs (`planned`) and their mean steps."""

    def count_by_method(jobs: list[TrainingJob]) -> pd.Series:
        return pd.Series([job.method for job in jobs], name="method").value_counts(sort=False)

    mean_steps = history[history.spent == 1].groupby("method").step.mean().round().astype(int)
    counts = count_by_method(scored_jobs).to_frame("cells")
    return counts.assign(planned=count_by_method(directory.read_jobs()), mean_steps=mean_steps)


def _describe_protocol(
    directory: CrossValidationDirectory, jobs: list[TrainingJob], manifest: DatasetManifest
) -> dict[str, str]:
    """Return the report's account of how the results were produced, by topic."""
    protocol = directory.read_protocol()
    budgets = {job.method: _describe_budget(directory.get_run(job)) for job in jobs}
    budget = f"{budgets[jobs[0].method]} for each training"
    if len(set(budgets.values())) > 1:
        budget = _join_items(f"{text} for {method}" for method, text in budgets.items())
    seeds = sorted({protocol["seed"] + job.trial - 1 for job in jobs})
    omitted_ids = ("cases", "bundle", "folds", "seed", "held_out", *BUDGET_IDS)
    overrides = [f"{id} = {value}" for id, value in protocol.items() if id not in omitted_ids]
    recipe = f"the bundle {protocol['bundle']}" if protocol["bundle"] else "derived from each training set"
    description = {
        "Data": f"{manifest.root.name}, {len(manifest.cases)} cases",
        "Split": describe_splits(map(directory.get_run, jobs)),
        "Seeds": _join_items(seeds),
        "Budget": budget,
        "Settings": _join_items([recipe, *overrides]),
        "Scored": "the last step's weights; no checkpoint was selected",
    }
    if manifest.has_model_labels:
        description["Labels"] = "model-labelled masks"
    missing_jobs = [job for job in directory.read_jobs() if job not in jobs]
    if missing_jobs:
        description["Missing"] = f"{_join_items(missing_jobs)}, so the means cover different cases"
    return description


def _describe_budget(run: RunDirectory) -> str:
    config = read_json(run.train_config_path)
    limits = {name: config[name] for name in BUDGET_IDS if config.get(name)}
    return " or ".join(f"{limit:g} {name}" for name, limit in (limits or config["budget"]["default"]).items())


def _join_items(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
