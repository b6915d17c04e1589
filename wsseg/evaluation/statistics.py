"""Confidence intervals and paired tests. The sampling unit is the group (patient or video), not the case."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

RESAMPLE_COUNT = 2000
BOOTSTRAP_SEED = 0
INTERVAL_PERCENTILES = (2.5, 97.5)


def compute_bootstrap_interval(metrics: pd.DataFrame, metric_name: str) -> tuple[float, float, float]:
    """Return the mean over cases and then classes, and the bounds of its 95% percentile interval over groups.

    The bounds are NaN for a single group, and all three values are NaN for none.
    """
    grouped_values = metrics.dropna(subset=metric_name).groupby(["group", "class"])[metric_name]
    sums = grouped_values.sum().unstack(fill_value=0).to_numpy(float)  # (groups, classes)
    counts = grouped_values.count().unstack(fill_value=0).to_numpy(float)
    group_count = len(sums)
    if group_count == 0:
        return np.nan, np.nan, np.nan
    mean = float(np.mean(sums.sum(0) / counts.sum(0)))
    if group_count == 1:
        return mean, np.nan, np.nan
    rng = np.random.default_rng(BOOTSTRAP_SEED)
    group_weights = rng.multinomial(group_count, np.full(group_count, 1 / group_count), RESAMPLE_COUNT)
    with np.errstate(invalid="ignore"):  # a resample may have no case of a class
        resampled_means = np.nanmean((group_weights @ sums) / (group_weights @ counts), axis=1)
        lower_bound, upper_bound = np.percentile(resampled_means, INTERVAL_PERCENTILES)
    return mean, lower_bound, upper_bound


def run_paired_tests(metrics_by_method: Mapping[str, pd.DataFrame], metric_name: str) -> pd.DataFrame:
    """Return Wilcoxon's signed-rank test for each pair of methods, on the means of the groups that both have.

    The index is (method, against). The columns are `groups`, `difference` (method - against), `p` and `holm_p`.
    """
    group_means = {
        method: metrics.groupby(["group", "class"])[metric_name].mean().groupby("group").mean()
        for method, metrics in metrics_by_method.items()
    }
    rows = []
    for method, reference_method in combinations(group_means, 2):
        differences = (group_means[method] - group_means[reference_method]).dropna()
        p_value = stats.wilcoxon(differences).pvalue if differences.any() else 1.0
        rows.append((method, reference_method, len(differences), differences.mean(), p_value))
    table = pd.DataFrame(rows, columns=["method", "against", "groups", "difference", "p"])
    return table.assign(holm_p=apply_holm_correction(table.p.to_numpy(float))).set_index(["method", "against"])


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` (N,) adjusted to control the family-wise error rate (Holm, 1979)."""
    sort_indices = p_values.argsort()
    multipliers = np.arange(len(p_values), 0, -1)
    adjusted_p_values = np.maximum.accumulate(p_values[sort_indices] * multipliers).clip(max=1)
    return adjusted_p_values[sort_indices.argsort()]


def compute_uncertainty_correlation(metrics: pd.DataFrame, metric_name: str = "dice") -> float:
    """Return Spearman's correlation, over cases, between `case_uncertainty` and the error `1 - metric`."""
    case_means = metrics.groupby(["set", "case"])[["case_uncertainty", metric_name]].mean()
    return -case_means.corr("spearman").iloc[0, 1]
