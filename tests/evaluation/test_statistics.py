import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from wsseg.evaluation import average_by_set
from wsseg.evaluation.statistics import (
    apply_holm_correction,
    compute_bootstrap_interval,
    compute_uncertainty_correlation,
    run_paired_tests,
)
from wsseg.evaluation.tables import INDEX_COLUMNS


def build_metrics(group_dice, cases_per_group=1):
    """Return a table of one class, in which all cases of a group have that group's value in `group_dice`."""
    rows = [
        ("s", f"{group_index}_{case_index}", "x", str(group_index), dice)
        for group_index, dice in enumerate(group_dice)
        for case_index in range(cases_per_group)
    ]
    return pd.DataFrame(rows, columns=[*INDEX_COLUMNS, "group", "dice"]).set_index(INDEX_COLUMNS)


def test_bootstrap_interval_matches_scipy_on_groups():
    dice = np.random.default_rng(0).random(40)
    expected = stats.bootstrap([dice], np.mean, method="percentile", rng=0).confidence_interval
    mean, *interval = compute_bootstrap_interval(build_metrics(dice, cases_per_group=9), "dice")
    assert mean == pytest.approx(average_by_set(build_metrics(dice)).dice["s"])
    assert interval == pytest.approx(expected, abs=0.006)


def test_bootstrap_interval_is_nan_for_single_group():
    _, *interval = compute_bootstrap_interval(build_metrics([0.5], cases_per_group=9), "dice")
    assert np.isnan(interval).all()


def test_bootstrap_weights_classes_equally_when_case_counts_differ():
    rows = [("s", "a", "x", "a", 1.0), ("s", "b", "x", "b", 0.6), ("s", "a", "y", "a", 0.2)]
    metrics = pd.DataFrame(rows, columns=[*INDEX_COLUMNS, "group", "dice"]).set_index(INDEX_COLUMNS)
    assert compute_bootstrap_interval(metrics, "dice")[0] == pytest.approx((0.8 + 0.2) / 2)


def test_paired_tests_pair_methods_by_group():
    first_dice, second_dice = np.random.default_rng(0).random((2, 12))
    metrics_by_method = {
        "a": build_metrics(first_dice, cases_per_group=3),
        "b": build_metrics(second_dice[:10], cases_per_group=3)[::-1],
        "c": build_metrics(first_dice),
    }
    comparisons = run_paired_tests(metrics_by_method, "dice")
    assert comparisons.p["a", "b"] == pytest.approx(stats.wilcoxon(first_dice[:10], second_dice[:10]).pvalue)
    assert comparisons.groups.tolist() == [10, 12, 10]


def test_paired_tests_return_p_value_of_one_for_identical_metrics():
    metrics = build_metrics(np.random.default_rng(0).random(12))
    assert run_paired_tests({"a": metrics, "b": metrics}, "dice").holm_p.item() == 1


def test_paired_tests_return_signed_differences_and_holm_adjusted_p_values():
    dice = np.random.default_rng(0).random((3, 12)) * [[1.0], [0.5], [0.2]]
    metrics_by_method = {"a": build_metrics(dice[0]), "b": build_metrics(dice[1]), "c": build_metrics(dice[2])}
    comparisons = run_paired_tests(metrics_by_method, "dice")
    assert comparisons.difference["a", "c"] == pytest.approx(dice[0].mean() - dice[2].mean())
    np.testing.assert_allclose(comparisons.holm_p, multipletests(comparisons.p, method="holm")[1])


@pytest.mark.parametrize("seed", range(5))
def test_holm_correction_matches_statsmodels(seed):
    p_values = np.random.default_rng(seed).random(12) ** 4
    np.testing.assert_allclose(apply_holm_correction(p_values), multipletests(p_values, method="holm")[1])


def test_uncertainty_correlation_is_one_when_uncertainty_increases_with_error():
    metrics = build_metrics([0.9, 0.2, 0.5]).assign(case_uncertainty=[0.1, 0.9, 0.2])
    assert compute_uncertainty_correlation(metrics) == 1
