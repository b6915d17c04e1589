"""The same cases under every method, as in a paper's figure: which cases, and their tiles."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from PIL import Image

from wsseg.data import Case
from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.report.results import Results
from wsseg.visualization import (
    TILE_PIXELS,
    TILE_SOURCE_PIXEL_COUNT,
    overlay_mask,
    overlay_scribbles,
    render_heatmap,
    render_slice,
    subsample_slice,
)


@dataclass(frozen=True)
class MethodTiles:
    """One method's result on a case. Predictions from files have no `uncertainty` tile."""

    score: float
    mask: Image.Image
    uncertainty: Image.Image | None


@dataclass
class CaseComparison:
    """One slice of `case`, which is shown for `reason`. `page.html` reads `reference_tiles` and `method_tiles`.

    The slice is that with the most foreground in the mask, or else in the scribbles, so no method influences it.
    """

    case: Case
    reason: str
    method_tiles: dict[str, MethodTiles] = field(default_factory=dict)

    def __post_init__(self) -> None:
        scan = self.case.read_image()
        sources = {"scribbles": self.case.scribbles, "ground truth": self.case.mask}
        labels = {name: source.read_labels(scan) for name, source in sources.items() if source}
        reference_labels = list(labels.values())[-1]
        foreground_counts = [((plane != BACKGROUND) & (plane != IGNORE)).sum() for plane in reference_labels]
        self.slice_index = int(np.argmax(foreground_counts))
        self.slice_count = len(reference_labels)
        self._rgb_image = render_slice(scan, self.slice_index, TILE_SOURCE_PIXEL_COUNT)
        self.reference_tiles = {"image": _convert_to_tile(self._rgb_image)}
        for name, values in labels.items():
            overlay_labels = overlay_scribbles if name == "scribbles" else overlay_mask
            self.reference_tiles[name] = _convert_to_tile(overlay_labels(self._rgb_image, values[self.slice_index]))

    def add_method(self, method: str, score: float, mask: np.ndarray, uncertainty: np.ndarray | None = None) -> None:
        """Render the class indices `mask` and the map `uncertainty`, both (S, H, W), of `method`."""
        uncertainty_tile = None
        if uncertainty is not None:
            values = subsample_slice(uncertainty[self.slice_index], self._rgb_image.shape[:2])
            uncertainty_tile = _convert_to_tile(render_heatmap(values))
        mask_tile = _convert_to_tile(overlay_mask(self._rgb_image, mask[self.slice_index]))
        self.method_tiles[method] = MethodTiles(score, mask_tile, uncertainty_tile)


def compute_case_scores(results: Results) -> pd.DataFrame:
    """Return the primary metric, `score`, and the job, `cell`, of the first trial of each (case, method)."""
    scores = results.pooled_metrics.groupby(["case", "method", "cell"], sort=False)[results.primary_metric_name].mean()
    return scores.dropna().rename("score").reset_index("cell").groupby(["case", "method"], sort=False).first()


def select_compared_cases(case_scores: pd.DataFrame) -> dict[str, str]:
    """Return the reason to show each selected case, by its name. Only cases that every method has can be selected."""
    scores = case_scores.score.unstack("method").dropna()
    if scores.empty:
        return {}
    ranked_names = scores.mean(axis=1).sort_values(kind="stable").index
    names = {"best": ranked_names[-1], "median": ranked_names[len(ranked_names) // 2], "worst": ranked_names[0]}
    if len(scores.columns) > 1:
        names["largest difference"] = (scores.max(axis=1) - scores.min(axis=1)).idxmax()
    return {name: ", ".join(reason for reason in names if names[reason] == name) for name in names.values()}


def _convert_to_tile(rgb_image: np.ndarray) -> Image.Image:
    tile = Image.fromarray(rgb_image)
    tile.thumbnail((TILE_PIXELS, TILE_PIXELS), Image.Resampling.BOX)
    return tile
