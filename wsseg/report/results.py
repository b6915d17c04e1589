"""The tables that compare methods on one held-out set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from wsseg.evaluation import cardiac
from wsseg.evaluation.statistics import compute_bootstrap_interval, compute_uncertainty_correlation, run_paired_tests
from wsseg.evaluation.tables import UNIT_METRICS, average_by_set, format_unit_description, mask_mixed_units

CLASS_MEAN_LABEL = "mean of classes"
INTERVAL_METRICS = ["dice", "iou", "sensitivity", "specificity", *UNIT_METRICS, "stroke_dice"]
CALIBRATION_METRICS = ["calibration_error", "error_auroc"]
MISSING_VALUE_TEXT = "–"


@dataclass
class Results:
    """The metrics of all methods on one held-out set. `page.html` calls its methods.

    Attributes:
        name: of the set.
        metrics_by_method: for each method, a table with the index (cell, set, case, class). `cell` names the job.
        cavity_class_names: the names of the classes that have an ejection fraction.
    """

    name: str
    metrics_by_method: Mapping[str, pd.DataFrame]
    cavity_class_names: Sequence[str] = ()

    @cached_property
    def pooled_metrics(self) -> pd.DataFrame:
        """The tables of all methods, concatenated under the index level `method`."""
        return pd.concat(self.metrics_by_method, names=["method"])

    @property
    def primary_metric_name(self) -> str:
        """The name of the primary metric: `dice`, or `stroke_dice` if no case has a mask."""
        return "dice" if "dice" in self.pooled_metrics else "stroke_dice"

    @property
    def class_names(self) -> list[str]:
        """The classes that have a value of the primary metric."""
        return list(self.pooled_metrics.dropna(subset=self.primary_metric_name).index.unique("class"))

    @property
    def coverage(self) -> str:
        """The numbers of cases and groups that have a value of the primary metric, as text."""
        evaluated_rows = self.pooled_metrics.dropna(subset=self.primary_metric_name)
        return f"{len(evaluated_rows.index.unique('case'))} cases in {evaluated_rows.group.nunique()} groups"

    @property
    def unit_description(self) -> str:
        """The unit of the mean distances, as a sentence."""
        return format_unit_description(self.pooled_metrics)

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The `mean` and its 95% interval from `low` to `high`, for each method, metric and class."""
        metrics_by_method = {method: mask_mixed_units(metrics) for method, metrics in self.metrics_by_method.items()}
        rows = {
            (method, metric_name, class_name): compute_bootstrap_interval(class_metrics, metric_name)
            for method, metrics in metrics_by_method.items()
            for class_name, class_metrics in [(CLASS_MEAN_LABEL, metrics), *metrics.groupby("class", sort=False)]
            for metric_name in metrics.columns.intersection(INTERVAL_METRICS)
        }
        index = pd.MultiIndex.from_tuples(rows, names=["method", "metric", "class"])
        return pd.DataFrame(list(rows.values()), index, ["mean", "low", "high"])

    def format_primary_metric(self) -> pd.DataFrame:
        """Return the primary metric's intervals as text, with a row for each method and a column for each class.

        If there are several classes, the first column is their mean.
        """
        interval_texts = self.intervals.xs(self.primary_metric_name, level="metric").apply(format_interval, axis=1)
        columns = [CLASS_MEAN_LABEL, *self.class_names] if len(self.class_names) > 1 else self.class_names
        return (
            interval_texts.unstack()
            .reindex(index=list(self.metrics_by_method), columns=columns)
            .fillna(MISSING_VALUE_TEXT)
        )

    def compute_metric_means(self) -> pd.DataFrame:
        """Return each method's mean of every metric except those of uncertainty."""
        means = self._apply_to_methods(average_by_set)
        return means.drop(columns=[*CALIBRATION_METRICS, "case_uncertainty"], errors="ignore")

    def compare_methods(self) -> pd.DataFrame:
        """Return the paired test of the primary metric for each pair of methods."""
        return run_paired_tests(self.metrics_by_method, self.primary_metric_name)

    def compute_uncertainty_metrics(self) -> pd.DataFrame:
        """Return each method's calibration metrics, and the correlation of its cases' uncertainty with their error."""
        means = self._apply_to_methods(average_by_set).filter(CALIBRATION_METRICS)
        correlations = [
            compute_uncertainty_correlation(metrics, self.primary_metric_name)
            for metrics in self.metrics_by_method.values()
        ]
        return means.assign(case_correlation=correlations)

    def compute_cardiac_tables(self) -> list[pd.DataFrame]:
        """Return the metrics by phase and the agreement of the cardiac measures, or no table if there are no phases."""
        if not cardiac.has_phases(self.pooled_metrics):
            return []
        agreement = self._apply_to_methods(
            lambda metrics: cardiac.compute_agreement(
                cardiac.compute_cardiac_measures(metrics, self.cavity_class_names)
            )
        )
        phase_means = self._apply_to_methods(cardiac.average_by_phase).unstack("phase", sort=False)
        column_names = [f"{metric_name} {phase}" for metric_name, phase in phase_means]
        return [phase_means.set_axis(column_names, axis=1), agreement]

    def select_example_cases(self, method: str) -> dict[str, tuple[str, str, float]]:
        """Return (case name, job name, primary metric) of the `best`, `median` and `worst` case of `method`."""
        case_means = (
            self.metrics_by_method[method]
            .groupby(["case", "cell"])[self.primary_metric_name]
            .mean()
            .dropna()
            .sort_values()
        )
        if case_means.empty:
            return {}
        indices = {"best": -1, "median": len(case_means) // 2, "worst": 0}
        return {rank: (*case_means.index[index], case_means.iloc[index]) for rank, index in indices.items()}

    def _apply_to_methods(self, compute_table: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        """Concatenate `compute_table` of each method's metrics, with the index level `method` instead of `set`."""
        tables = {method: compute_table(metrics) for method, metrics in self.metrics_by_method.items()}
        return pd.concat(tables, names=["method"]).droplevel("set")


def format_interval(interval: pd.Series) -> str:
    """Return a row of `Results.intervals` as text."""
    if pd.isna(interval["mean"]):
        return MISSING_VALUE_TEXT
    if pd.isna(interval.low):
        return f"{interval['mean']:.3f}"
    return f"{interval['mean']:.3f} [{interval.low:.3f}, {interval.high:.3f}]"
