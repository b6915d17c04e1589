"""LaTeX output of result tables."""

import pandas as pd

BACKSLASH_ESCAPED_CHARACTERS = "&%$#_{}"
REPLACEMENTS = {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
}
TRANSLATION_TABLE = str.maketrans(
    {character: f"\\{character}" for character in BACKSLASH_ESCAPED_CHARACTERS} | REPLACEMENTS
)


def format_latex_table(table: pd.DataFrame, caption: str) -> str:
    """Return `table`, whose values and labels are strings, as a `table` environment for the package booktabs."""
    styler = table.rename_axis(index=None, columns=None).style.format(_escape_text)
    styler = styler.format_index(_escape_text).format_index(_escape_text, axis="columns")
    return styler.to_latex(caption=_escape_text(caption), hrules=True, position_float="centering")


def _escape_text(text: str) -> str:
    return text.translate(TRANSLATION_TABLE)
