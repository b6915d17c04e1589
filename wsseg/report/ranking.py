"""Methods across data sets: one table from several `crossval` directories, with mean ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from wsseg.errors import InputError
from wsseg.io.csv_files import read_csv, write_csv
from wsseg.io.discovery import resolve_input_directory
from wsseg.io.overwrite import OverwritePolicy
from wsseg.report.latex import format_latex_table
from wsseg.report.page import render_page
from wsseg.report.results import CLASS_MEAN_LABEL, MISSING_VALUE_TEXT, format_interval
from wsseg.report.split_description import describe_splits
from wsseg.run_directory import RunDirectory

TEXT_COLUMNS = ["set", "method", "metric", "class"]
MARKER = "Written by wsseg report"  # tells an earlier output from a user's file
CAPTION = "Mean Dice with 95% intervals, and each method's mean rank over the data sets (1 is best)."


@dataclass
class Ranking:
    """The headline metric of each method on each data set.

    Attributes:
        intervals: the columns of `results.csv`, with the index (dataset, set, method).
        splits: each data set's description of its split, which declares any leakage or model-labelled data.
    """

    intervals: pd.DataFrame
    splits: Mapping[str, str]

    @classmethod
    def from_directories(cls, directories: Sequence[Path]) -> Ranking:
        """Read the `results.csv` of each of `directories`, whose name becomes that of its data set."""
        tables = {}
        splits = {}
        for directory in map(resolve_input_directory, directories):
            if directory.name in tables:
                raise InputError(f"Two directories are named {directory.name}. Name each after its data set.")
            tables[directory.name] = _read_intervals(directory / "results.csv")
            runs = [run for run in map(RunDirectory, sorted(directory.iterdir())) if run.is_scored()]
            if runs:
                splits[directory.name] = describe_splits(runs)
        return cls(pd.concat(tables, names=["dataset"]), splits)

    @cached_property
    def ranks(self) -> pd.Series:
        """The rank in each held-out set, with the index of `intervals`, of the methods that every set has."""
        means = self.intervals["mean"].unstack("method").dropna(axis=1)
        return means.rank(axis=1, ascending=False).stack().reindex(self.intervals.index)

    @cached_property
    def mean_ranks(self) -> pd.Series:
        """Each method's mean over a data set's held-out sets and then over the data sets, in ascending order."""
        dataset_ranks = self.ranks.groupby(["method", "dataset"], sort=False).mean()
        return dataset_ranks.groupby("method", sort=False).mean().sort_values(kind="stable")

    @property
    def notices(self) -> list[str]:
        """The sentences without which the table could be misread."""
        rows = self.intervals.reset_index()
        unfinished_rows = rows[rows.cells < rows.planned]
        names_by_topic = {
            "Not ranked, for lack of a result on some data set": self.mean_ranks.index[self.mean_ranks.isna()],
            "Scored on scribbles alone": rows.dataset[rows.metric == "stroke_dice"],
            "With unfinished jobs, so on other cases": unfinished_rows.method + " on " + unfinished_rows.dataset,
        }
        notices = [f"{topic}: {', '.join(names.unique())}." for topic, names in names_by_topic.items() if len(names)]
        return [*(f"Held out in {dataset}: {split}." for dataset, split in self.splits.items()), *notices]

    def format_table(self) -> pd.DataFrame:
        """Return text, with a row for each method, and a column for the mean rank and for each held-out set."""
        interval_texts = self.intervals.apply(format_interval, axis=1)
        set_counts = self.intervals.reset_index().groupby("dataset").set.nunique()
        columns = {
            f"{dataset}: {set_name}" if set_counts[dataset] > 1 else dataset: texts.droplevel(["dataset", "set"])
            for (dataset, set_name), texts in interval_texts.groupby(["dataset", "set"], sort=False)
        }
        table = pd.DataFrame({"mean rank": self.mean_ranks.dropna().map("{:.2f}".format)} | columns)
        return table.reindex(self.mean_ranks.index).fillna(MISSING_VALUE_TEXT)


def write_ranking(ranking: Ranking, output_directory: Path) -> Path:
    """Write `ranking.html`, `ranking.tex` and `ranking.csv`, and return the path of the first."""
    table = ranking.format_table()
    page_path = output_directory / "ranking.html"
    latex_table = format_latex_table(table, " ".join([CAPTION, *ranking.notices]))
    contents = {
        page_path: render_page("ranking.html", table=table, caption=CAPTION, notices=ranking.notices, marker=MARKER),
        page_path.with_suffix(".tex"): f"% {MARKER}\n{latex_table}",
    }
    policy = OverwritePolicy("ranking", lambda path: MARKER.encode() in path.read_bytes())
    for path in contents:
        policy.validate_target(path)
    ranked_intervals = ranking.intervals.assign(rank=ranking.ranks).join(ranking.mean_ranks.rename("mean_rank"))
    write_csv(ranked_intervals, page_path.with_suffix(".csv"))
    for path, text in contents.items():
        with policy.write_output(path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    return page_path


def _read_intervals(path: Path) -> pd.DataFrame:
    """Return the mean over classes of `dice`, or of `stroke_dice` in a set without it, by set and method."""
    try:
        table = read_csv(path, TEXT_COLUMNS)[[*TEXT_COLUMNS, "mean", "low", "high", "cells", "planned"]]
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not the result of crossval. Write it with crossval's --report.") from error
    has_dice = (table.metric == "dice").groupby(table.set).transform("any")
    is_primary = table.metric == has_dice.map({True: "dice", False: "stroke_dice"})
    return table[is_primary & (table["class"] == CLASS_MEAN_LABEL)].drop(columns="class").set_index(["set", "method"])
