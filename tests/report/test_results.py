"""The report, from tables of metrics."""

import pandas as pd

from wsseg.report.page import write_report
from wsseg.report.results import Results


def build_metrics(**columns):
    index = pd.MultiIndex.from_product([["job"], ["s"], ["a", "b"], ["x"]], names=["cell", "set", "case", "class"])
    common_columns = {"dice": [0.8, 0.6], "group": ["a", "b"], "case_uncertainty": [0.1, 0.2], "unit": "mm"}
    return pd.DataFrame(common_columns | columns, index)


def test_report_shows_small_distances_and_tolerates_missing_columns(tmp_path):
    metrics_by_method = {"new": build_metrics(hd95=0.00026, hausdorff=0.0004), "old": build_metrics(hd95=0.00013)}
    job_counts = pd.DataFrame({"cells": 1, "planned": 1}, pd.Index(metrics_by_method, name="method"))
    write_report(tmp_path, [Results("s", metrics_by_method)], {"Data": "d"}, job_counts, pd.DataFrame(), {}, {}, [])
    assert "<td>0.00026</td>" in (tmp_path / "report.html").read_text("utf-8")
    intervals = pd.read_csv(tmp_path / "results.csv")
    assert set(intervals.method[intervals.metric == "hausdorff"]) == {"new"}


def test_intervals_never_average_pixels_with_millimeters():
    results = Results("s", {"pce": build_metrics(hd95=[2.0, 30.0], unit=["mm", "pixels"])})
    assert results.intervals["mean"]["pce", "hd95", "x"] == 2
    assert "only the images with a spacing" in results.unit_description
