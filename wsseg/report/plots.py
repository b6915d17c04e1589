"""The report's plots as SVG. Text is not converted to paths, so the browser's fonts can render any script."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from wsseg.report.results import Results

RC_PARAMS = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
MAX_COLUMN_COUNT = 3
FIGURE_WIDTH_INCHES = 10
CURVE_HEIGHT_INCHES = 3.5
AXES_MARGIN_INCHES = 0.9
BOX_HEIGHT_INCHES = 0.3
BUDGET_BIN_COUNT = 10
BIN_EDGE_TOLERANCE = 1e-6


def plot_class_distributions(results: Results) -> bytes:
    """Return an SVG with one subplot for each class, and in it a box plot over cases for each method."""
    class_names = results.class_names
    methods = list(results.metrics_by_method)
    case_means = (
        results.pooled_metrics.groupby(["class", "method", "case"])[results.primary_metric_name].mean().dropna()
    )
    distributions = {key: values.to_numpy() for key, values in case_means.groupby(["class", "method"])}
    row_count = max(math.ceil(len(class_names) / MAX_COLUMN_COUNT), 1)
    column_count = min(len(class_names), MAX_COLUMN_COUNT)
    height_inches = row_count * (AXES_MARGIN_INCHES + BOX_HEIGHT_INCHES * len(methods))
    with _create_figure(height_inches) as figure:
        for class_index, class_name in enumerate(class_names):
            axes = figure.add_subplot(row_count, column_count, class_index + 1)
            is_first_column = class_index % column_count == 0
            artists = axes.boxplot(
                [distributions.get((class_name, method), []) for method in methods],
                orientation="horizontal",
                tick_labels=methods if is_first_column else [""] * len(methods),
                widths=0.6,
                patch_artist=True,
                medianprops={"color": "black"},
                flierprops={"markersize": 3},
            )
            for method_index, box in enumerate(artists["boxes"]):
                box.set_facecolor(f"C{method_index}")
            axes.set(title=class_name, xlabel=results.primary_metric_name)
            axes.invert_yaxis()
        return _render_svg(figure)


def plot_learning_curves(history: pd.DataFrame, methods: list[str]) -> bytes:
    """Return an SVG of each method's validation Dice, averaged over its jobs in bins of the budget.

    Args:
        history: has the columns `method`, `spent` (the fraction of the budget) and `score`.
        methods: a method's index in this list selects its color.
    """
    with _create_figure(CURVE_HEIGHT_INCHES) as figure:
        axes = figure.add_subplot(xlabel="budget fraction", ylabel="Dice on the validation subset", xlim=(0, 1))
        for method, points in history.groupby("method", sort=False):
            bin_indices = (points.spent * BUDGET_BIN_COUNT + BIN_EDGE_TOLERANCE) // 1
            mean_dice = points.groupby(bin_indices / BUDGET_BIN_COUNT).score.mean()
            axes.plot(mean_dice, marker=".", color=f"C{methods.index(str(method))}", label=method)
        figure.legend(loc="outside right center", frameon=False)
        return _render_svg(figure)


@contextmanager
def _create_figure(height_inches: float) -> Iterator[Figure]:
    """Yield an empty figure. `RC_PARAMS` apply only inside the block, so it must be rendered there."""
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies glyphs that matplotlib's font lacks
        yield Figure((FIGURE_WIDTH_INCHES, height_inches), layout="constrained")


def _render_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
