"""Markdown tables on standard output."""

from collections.abc import Iterable, Sequence


def print_table_row(values: Iterable[str]) -> None:
    """Print one row, unbuffered, since the next may take minutes."""
    print(f"| {' | '.join(values)} |", flush=True)


def print_table_header(column_names: Sequence[str]) -> None:
    """Print the header row and the delimiter row."""
    print_table_row(column_names)
    print_table_row("---" for _ in column_names)
