"""`uncertainty.csv`, which ranks all cases that were predicted into one directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import SoftFileLock, Timeout

from wsseg.errors import InputError
from wsseg.io.atomic import WriteError
from wsseg.io.csv_files import read_csv, write_csv
from wsseg.io.overwrite import OverwritePolicy
from wsseg.io.unused_files import format_path

FILE_NAME = "uncertainty.csv"
LOCK_FILE_NAME = ".uncertainty.csv.lock"
LOCK_TIMEOUT_SECONDS = 30
REQUIRED_COLUMNS = ["case", "uncertainty"]


class UncertaintyRow(NamedTuple):
    """The columns of one case. `anomaly` is as in `Prediction`, and is an empty cell for None."""

    uncertainty: float
    anomaly: str | None = None


COLUMNS = ["case", *UncertaintyRow._fields]


def validate_uncertainty_table(directory: Path) -> None:
    """Raise `InputError` if `directory` has another file under the table's name."""
    path = directory / FILE_NAME
    if POLICY.is_foreign(path):
        raise InputError(
            f"{path} exists and is another table: its columns are not {', '.join(COLUMNS)}. "
            "Move it, or set --out to a different directory."
        )


def update_uncertainty_table(directory: Path, changes: Mapping[str, UncertaintyRow | None]) -> None:
    """Set the row of each case in `changes`, or delete it for None. Concurrent updates lose no rows."""
    path = directory / FILE_NAME
    changes = {format_path(Path(name)): row for name, row in changes.items()}  # must be UTF-8
    has_new_rows = any(changes.values())
    if not has_new_rows and not (changes and path.is_file() and not POLICY.is_foreign(path)):
        return
    lock_path = directory / LOCK_FILE_NAME
    try:
        # A soft lock works on network file systems, and its file is deleted on release.
        with SoftFileLock(lock_path, timeout=LOCK_TIMEOUT_SECONDS):
            validate_uncertainty_table(directory)
            rows = [(name, *row) for name, row in (_read_rows(path) | changes).items() if row]
            if rows:
                table = pd.DataFrame(rows, columns=COLUMNS).set_index("case")
                write_csv(table.sort_values("uncertainty", ascending=False, kind="stable"), path)
            else:
                POLICY.delete_output(path)
    except Timeout as error:
        raise InputError(f"{path} is locked. If no other prediction is running, delete {lock_path}.") from error
    except OSError as error:
        raise WriteError(path, error) from error


def _read_rows(path: Path) -> dict[str, UncertaintyRow]:
    if not path.exists():
        return {}
    return {name: UncertaintyRow(*values) for name, *values in read_csv(path, ["case"]).itertuples(index=False)}


def _is_uncertainty_table(path: Path) -> bool:
    try:
        table = read_csv(path, ["case"])
        return list(table.columns) in (COLUMNS, REQUIRED_COLUMNS) and bool(
            table.uncertainty.astype(float).notna().all()
        )
    except ValueError:  # not CSV, not UTF-8, or not numbers
        return False


POLICY = OverwritePolicy("uncertainty table", _is_uncertainty_table)
