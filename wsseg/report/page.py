"""The files of a cross-validation's report."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from wsseg.evaluation.tables import format_number
from wsseg.io.atomic import write_bytes
from wsseg.io.csv_files import write_csv
from wsseg.report.case_comparison import CaseComparison
from wsseg.report.latex import format_latex_table
from wsseg.report.plots import plot_class_distributions, plot_learning_curves
from wsseg.report.results import Results
from wsseg.visualization import CLASS_COLORS

CAPTION_TOPICS = ("Labels", "Split", "Budget", "Scored", "Other tools", "Missing")


def write_report(
    output_directory: Path,
    results_by_set: Sequence[Results],
    protocol: Mapping[str, str],
    job_counts: pd.DataFrame,
    history: pd.DataFrame,
    montages: Mapping[tuple[str, str], Image.Image],
    comparisons: Mapping[str, Sequence[CaseComparison]],
    class_names: Sequence[str],
) -> None:
    """Write `report.html`, `results.csv`, `tests.csv` and `results.tex` to `output_directory`.

    Args:
        protocol: a description of how the results were produced, by topic.
        job_counts: one row for each method, with its finished jobs (`cells`) and its registered jobs (`planned`).
        history: the validation points of all jobs, with the columns `method`, `spent` and `score`.
        montages: of example cases, by set name and method.
        comparisons: by set name.
        class_names: background first.
    """
    learning_curves = plot_learning_curves(history, list(job_counts.index)) if len(history) else None
    page = render_page(
        "page.html",
        results_by_set=results_by_set,
        protocol=protocol,
        job_counts=job_counts,
        learning_curves=learning_curves,
        montages=montages,
        comparisons=comparisons,
        class_colors={name: f"#{bytes(color).hex()}" for name, color in zip(class_names, CLASS_COLORS, strict=False)},
    )
    write_bytes(page.encode(), output_directory / "report.html")

    intervals = pd.concat({results.name: results.intervals for results in results_by_set}, names=["set"])
    write_csv(intervals.join(job_counts[["cells", "planned"]].astype("Int64")), output_directory / "results.csv")
    paired_tests = pd.concat({results.name: results.compare_methods() for results in results_by_set}, names=["set"])
    write_csv(paired_tests, output_directory / "tests.csv")
    latex_tables = [
        format_latex_table(results.format_primary_metric(), _format_caption(results, protocol))
        for results in results_by_set
    ]
    write_bytes("\n".join(latex_tables).encode(), output_directory / "results.tex")


def render_page(template_name: str, **template_variables: object) -> str:
    """Return the HTML of a template in this package, with all text escaped."""
    environment = Environment(loader=PackageLoader("wsseg.report", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"format_table": _format_html_table, "encode_png": _encode_png, "encode_svg": _encode_svg}
    environment.globals["plot_class_distributions"] = plot_class_distributions
    return environment.get_template(template_name).render(template_variables)


def _format_caption(results: Results, protocol: Mapping[str, str]) -> str:
    protocol_text = " ".join(f"{topic}: {protocol[topic]}." for topic in CAPTION_TOPICS if topic in protocol)
    return f"Mean {results.primary_metric_name} with 95% intervals, {results.name}: {results.coverage}. {protocol_text}"


def _format_html_table(table: pd.DataFrame) -> Markup:
    table = table.rename_axis(columns=None).reset_index(allow_duplicates=True)
    return Markup(table.to_html(index=False, float_format=format_number, na_rep="–", border=0, escape=True))


def _encode_png(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return _encode_data_url(buffer.getvalue(), "image/png")


def _encode_svg(content: bytes) -> str:
    return _encode_data_url(content, "image/svg+xml")


def _encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
