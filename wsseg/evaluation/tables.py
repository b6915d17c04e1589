"""Averaging, formatting and reading tables of metrics, which have one row for each set, case and class."""

from pathlib import Path

import numpy as np
import pandas as pd

from wsseg.evaluation.surface import DISTANCE_METRICS
from wsseg.io.csv_files import read_csv

INDEX_COLUMNS = ["set", "case", "class"]
TEXT_COLUMNS = [*INDEX_COLUMNS, "group", "phase", "unit"]
UNIT_METRICS = [*DISTANCE_METRICS, "surface_dice"]  # their values depend on the column `unit`
CASE_COUNT_COLUMNS = {"dice": "cases", "stroke_dice": "stroke_cases"}
ESTIMATE_EXPLANATION = (
    "This is a cautious estimate, at most 0.90, from the model's calibrated probabilities and the held-out scribbles.\n"
    "stroke_dice counts only scribbled pixels, which avoid borders, so it is too high. Add masks/ to measure Dice."
)
MIN_FIXED_POINT_VALUE = 0.01  # three decimals show fewer than two digits of a smaller value


def average_by_class(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the mean over cases, for each set and class."""
    return average_metrics(metrics, ["set", "class"])


def average_by_set(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the mean over cases and then over classes, for each set."""
    return average_metrics(average_by_class(metrics), ["set"])


def average_metrics(metrics: pd.DataFrame, group_keys: list[str]) -> pd.DataFrame:
    """Return each metric's mean for each value of `group_keys`. `misses` is summed, and volumes are dropped."""
    metrics = mask_mixed_units(metrics)
    metric_names = [name for name in metrics if name not in TEXT_COLUMNS and not name.endswith("volume_ml")]
    aggregations = {name: "sum" if name == "misses" else "mean" for name in metric_names}
    table = metrics.groupby(group_keys, sort=False).agg(aggregations)
    return table.astype({"misses": int} if "misses" in table else {})


def mask_mixed_units(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return `metrics`, with NaN for the surface metrics in pixels of each set that also has some in mm."""
    if "unit" not in metrics or metrics.unit.nunique() < 2:
        return metrics
    is_in_pixels = metrics.unit == "pixels"
    has_millimeters = (metrics.unit == "mm").groupby("set").transform("any")
    masked_metrics = metrics.copy()
    masked_metrics.loc[is_in_pixels & has_millimeters, metrics.columns.intersection(UNIT_METRICS)] = np.nan
    return masked_metrics


def format_unit_description(metrics: pd.DataFrame) -> str:
    """Return a sentence that names the unit of the mean distances."""
    if metrics.unit.nunique() == 1:
        return f"Distances are in {metrics.unit.dropna().iloc[0]}."
    return (
        "Distances are in mm, or in pixels for images without a spacing. "
        "In a set that has both, the mean distances and surface Dice cover only the images with a spacing."
    )


def format_summary(metrics: pd.DataFrame) -> str:
    """Return a text table with a line for each set and, if a set has several classes, a second one by class.

    If some cases have no mask, their estimated Dice comes first, with an explanation.
    """
    set_means = average_by_set(metrics)
    for metric_name, count_column in CASE_COUNT_COLUMNS.items():
        if metric_name in set_means:
            case_has_metric = metrics[metric_name].groupby(["set", "case"]).count().gt(0)
            set_means.insert(list(set_means).index(metric_name), count_column, case_has_metric.groupby("set").sum())
    class_means = average_by_class(metrics)
    tables = [set_means, class_means] if len(class_means) > len(set_means) else [set_means]
    return _format_dice_estimates(set_means) + format_tables(*tables)


def _format_dice_estimates(set_means: pd.DataFrame) -> str:
    if "estimated_dice" not in set_means:
        return ""
    estimates = ", ".join(f"{value:.2f} ({name})" for name, value in set_means.estimated_dice.dropna().items())
    return f"Estimated Dice of the cases without a mask: {estimates or 'none'}\n{ESTIMATE_EXPLANATION}\n\n"


def format_tables(*tables: pd.DataFrame) -> str:
    """Return `tables` as aligned text, separated by empty lines."""
    return "\n\n".join(
        table.reset_index().to_string(index=False, float_format=format_number, na_rep="-") for table in tables
    )


def format_number(value: float) -> str:
    """Return `value` with three decimals, or with three significant digits if it is small, as in microscopy."""
    return f"{value:.3g}" if 0 < abs(value) < MIN_FIXED_POINT_VALUE else f"{value:.3f}"


def has_current_definitions(metrics: pd.DataFrame) -> bool:
    """Return whether a stored table's metrics are defined as this release computes them.

    Tables with distances but without `hd95_pooled` have other definitions of `hd95`, `surface_dice`,
    `calibration_error` and `error_auroc`, and must be computed again before they are compared with others.
    """
    return "unit" not in metrics or "hd95_pooled" in metrics


def read_metrics(path: Path) -> pd.DataFrame:
    """Return the table in a CSV file such as a run's `scores.csv`, with the index (set, case, class)."""
    return read_csv(path, TEXT_COLUMNS).set_index(INDEX_COLUMNS)
