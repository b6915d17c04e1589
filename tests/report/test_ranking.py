"""`wsseg report`, and the selection of the cases that a report compares."""

from pathlib import Path

import pandas as pd
import pytest

from wsseg.report.case_comparison import select_compared_cases


def write_results(directory, dice_by_set, planned=1):
    rows = [
        {"set": set_name, "method": method, "metric": metric, "class": class_name, "mean": value}
        for set_name, dice_by_method in dice_by_set.items()
        for method, dice in dice_by_method.items()
        for metric, class_name, value in [("iou", "mean of classes", -dice), ("dice", "mean of classes", dice)]
    ]
    Path(directory).mkdir()
    pd.DataFrame(rows).assign(low=0, high=1, cells=1, planned=planned).to_csv(f"{directory}/results.csv", index=False)


def test_mean_rank_counts_each_data_set_once_and_only_common_methods(run_wsseg):
    write_results("heart", {"folds": {"<b>": 0.8, "pce": 0.9, "extra": 0.95}})
    write_results("polyp", {"a": {"<b>": 0.7, "pce": 0.6}, "b": {"<b>": 0.5, "pce": 0.5}}, planned=2)
    output = run_wsseg("report", "heart", "polyp", "--out", "out")
    mean_ranks = pd.read_csv("out/ranking.csv").groupby("method").mean_rank.first()
    assert mean_ranks.dropna().to_dict() == {"<b>": (2 + 1.25) / 2, "pce": (1 + 1.75) / 2}
    assert "on some data set: extra." in output
    assert "pce on polyp" in output
    page = Path("out/ranking.html").read_text("utf-8")
    assert page.index("<td>pce</td>") < page.index("<td>&lt;b&gt;</td>") < page.index("<td>extra</td>")
    assert "<th>polyp: b</th>" in page

    run_wsseg("report", "heart", "--out", "out")
    Path("out/ranking.tex").write_text("mine")
    assert "ranking.tex exists" in run_wsseg("report", "heart", "--out", "out", fails=True)
    assert Path("out/ranking.tex").read_text() == "mine"


@pytest.mark.parametrize(("directory", "expected_message"), [("heart", "Two directories"), (".", "not the result")])
def test_report_refuses_unusable_directories(run_wsseg, directory, expected_message):
    write_results("heart", {"folds": {"pce": 0.9}})
    assert expected_message in run_wsseg("report", "heart", directory, "--out", "out", fails=True)


def test_compared_cases_are_ranked_by_the_mean_over_methods():
    scores = pd.DataFrame({"first": [0.9, 0.2, 0.95, 0.0], "second": [0.8, 0.3, 0.1, None]}, index=list("abcd"))
    case_scores = scores.rename_axis(index="case", columns="method").stack().dropna().to_frame("score")
    assert select_compared_cases(case_scores) == {"a": "best", "c": "median, largest difference", "b": "worst"}
