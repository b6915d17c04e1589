"""CSV files in which no string is evaluated as a spreadsheet formula."""

import csv
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pandas as pd

from wsseg.io.overwrite import OverwritePolicy

# Matches after leading apostrophes too, so that escaping is reversible.
FORMULA_LOOKAHEAD = r"(?='*[=+\-@\t\r])"
MAX_HEADER_LENGTH = 100_000


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` and its index atomically, with an apostrophe before each string that starts as a formula does.

    An existing file is replaced only if it is a table with the same index columns. Any other is an `InputError`.
    """
    flat_table = table.reset_index()
    index_columns = [str(column) for column in flat_table.columns[: table.index.nlevels]]
    description = f"table with the first columns {', '.join(index_columns)}"
    policy = OverwritePolicy(description, partial(_has_index_columns, index_columns=index_columns))
    with policy.write_output(path) as temporary_path:
        flat_table.map(_escape_formula).to_csv(temporary_path, index=False)


def read_csv(path: Path, text_columns: Iterable[str]) -> pd.DataFrame:
    """Read a file from `write_csv` and undo its escaping. `text_columns` stay strings; only empty fields are NaN."""
    table = pd.read_csv(path, dtype=dict.fromkeys(text_columns, str), keep_default_na=False, na_values="")
    return table.replace(f"^'{FORMULA_LOOKAHEAD}", "", regex=True)


def _has_index_columns(path: Path, index_columns: list[str]) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        (header,) = csv.reader([file.readline(MAX_HEADER_LENGTH)])
    return header[: len(index_columns)] == index_columns


def _escape_formula(value: object) -> object:
    return re.sub(f"^{FORMULA_LOOKAHEAD}", "'", value) if isinstance(value, str) else value
