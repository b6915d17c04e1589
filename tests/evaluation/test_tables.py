import numpy as np
import pandas as pd
import pytest

from wsseg.evaluation import average_by_set, format_summary
from wsseg.evaluation.tables import INDEX_COLUMNS, format_number, has_current_definitions, read_metrics
from wsseg.io.csv_files import write_csv

METRICS_INDEX = pd.MultiIndex.from_product([["s"], ["a", "b"], ["x", "y"]], names=["set", "case", "class"])


def test_average_by_set_averages_cases_before_classes():
    metrics = pd.DataFrame({"dice": [1.0, 0.2, 0.6, np.nan]}, METRICS_INDEX)
    assert average_by_set(metrics).dice["s"] == pytest.approx(0.5)


def test_average_by_set_sums_misses_over_cases_and_classes():
    metrics = pd.DataFrame({"misses": [1, 1, 1, 0]}, METRICS_INDEX)
    assert average_by_set(metrics).misses["s"] == 3


def test_write_csv_escapes_names_that_are_spreadsheet_formulas(tmp_path):
    write_csv(pd.DataFrame({"bias": [-1.0, 2.0]}, pd.Index(["=cmd()", "é,a"], name="case")), tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").values.tolist() == [["'=cmd()", -1.0], ["é,a", 2.0]]


def test_read_metrics_restores_numeric_and_escaped_names(tmp_path):
    names = ["001", "NA", "=a", "'=a", "'a", "-1"]
    metrics = pd.DataFrame({"set": "s", "case": names, "class": names, "group": names, "dice": np.nan}).set_index(
        INDEX_COLUMNS
    )
    write_csv(metrics, tmp_path / "scores.csv")
    pd.testing.assert_frame_equal(read_metrics(tmp_path / "scores.csv"), metrics)


def test_average_by_set_never_averages_pixels_with_millimeters():
    index = pd.MultiIndex.from_tuples([("s", "a", "x"), ("s", "b", "x"), ("t", "c", "x")], names=INDEX_COLUMNS)
    metrics = pd.DataFrame({"dice": [1, 0.5, 0], "hd95": [2.0, 30.0, 7.0], "unit": ["mm", "pixels", "pixels"]}, index)
    assert average_by_set(metrics).to_numpy().tolist() == [[0.75, 2], [0, 7]]


@pytest.mark.parametrize(
    ("value", "expected_text"), [(0, "0.000"), (12.3456, "12.346"), (0.00026, "0.00026"), (-3.21e-9, "-3.21e-09")]
)
def test_format_number_keeps_digits_of_small_values(value, expected_text):
    assert format_number(value) == expected_text


@pytest.mark.parametrize(
    ("columns", "expected"),
    [(["dice", "iou"], True), (["hd95", "unit"], False), (["hd95", "hd95_pooled", "unit"], True)],
)
def test_has_current_definitions_rejects_distances_without_pooled_column(columns, expected):
    assert has_current_definitions(pd.DataFrame(columns=columns)) == expected


def test_summary_leads_with_estimate_only_without_masks():
    scribble_metrics = pd.DataFrame({"stroke_dice": 0.95, "estimated_dice": [0.7, 0.8, 0.7, 0.8]}, METRICS_INDEX)
    assert format_summary(scribble_metrics).startswith("Estimated Dice of the cases without a mask: 0.75 (s)\n")
    dense_metrics = pd.DataFrame({"dice": 0.8, "volume_ratio": 1.2}, METRICS_INDEX)
    assert format_summary(dense_metrics).split()[:8] == [
        "set",
        "cases",
        "dice",
        "volume_ratio",
        "s",
        "2",
        "0.800",
        "1.200",
    ]
