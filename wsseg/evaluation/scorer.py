"""Evaluation of a model on held-out cases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wsseg.data import Case
from wsseg.evaluation.case_metrics import compute_case_metrics, get_grouping_columns
from wsseg.evaluation.overlap import compute_overlap_metrics
from wsseg.evaluation.polyp import compute_polyp_metrics
from wsseg.evaluation.tables import INDEX_COLUMNS
from wsseg.inference import Prediction, Segmenter
from wsseg.inference.prediction import MapName

# The column of each overlap metric.
DENSE_COLUMNS = {"dice": "dice", "iou": "iou", "volume_ratio": "volume_ratio"}
SCRIBBLE_COLUMNS = {"dice": "stroke_dice", "iou": "stroke_iou"}
# In Dice. Scribbles do not say which of several edges is meant, such as the inside or the outside of a wall, so a
# network can be certain of the wrong one. This error is independent of those that the probabilities show.
BORDER_AMBIGUITY_LOSS = 0.1


@dataclass
class Scorer:
    """Computes each foreground class's metrics at the original resolution, against a case's mask or else its scribbles.

    Metrics against scribbles have separate columns, `stroke_dice` and `stroke_iou`. They overstate the mask's quality,
    since scribbles avoid borders, so such a case also has `estimated_dice`.

    Args:
        held_out: the cases of each set, by the set's name.
        classes: the class names, background first.
        conventions: add the metrics of the polyp literature.
        details: add surface distances, volumes, calibration, and each case's group and uncertainty.

    Example:
        >>> metrics = Scorer(model.segmenter, {"test": cases}, list(model.classes))()
        >>> average_by_set(metrics).dice["test"]
    """

    segmenter: Segmenter
    held_out: Mapping[str, Sequence[Case]]
    classes: Sequence[str]
    conventions: bool = False
    details: bool = False

    def __call__(self) -> pd.DataFrame:
        """Return a table with the index (set, case, class) and one column for each metric."""
        segmenter = self.segmenter.optimize_for_inference()
        rows = [
            {"set": set_name, **row}
            for set_name, cases in self.held_out.items()
            for case in cases
            for row in self.score_case(segmenter, case)
        ]
        return pd.DataFrame(rows, columns=None if rows else INDEX_COLUMNS).set_index(INDEX_COLUMNS)

    def score_case(self, segmenter: Segmenter, case: Case) -> Iterator[dict[str, object]]:
        """Yield one row for each foreground class, or none if `case` has neither a mask nor scribbles."""
        label_source = case.mask or case.scribbles
        if not label_source:
            return
        prediction = segmenter(case.read_image(), map_names=self._list_map_names(case))
        ground_truth = label_source.read_labels(prediction.scan)
        case_columns = {}
        if self.details:
            case_columns = get_grouping_columns(case) | {"case_uncertainty": prediction.case_uncertainty}
        class_metrics = self._compute_class_metrics(prediction, ground_truth, is_dense=bool(case.mask))
        for class_index, metrics in enumerate(class_metrics, start=1):
            if self.conventions and case.mask:
                metrics |= compute_polyp_metrics(prediction.maps[class_index], ground_truth == class_index)
            yield {"case": case.name, "class": self.classes[class_index], **metrics, **case_columns}

    def _list_map_names(self, case: Case) -> list[MapName]:
        map_names: list[MapName] = []
        if case.mask and self.details:
            map_names += ["confidence", "uncertainty"]
        if case.mask and self.conventions:
            map_names += range(1, len(self.classes))
        return map_names

    def _compute_class_metrics(
        self, prediction: Prediction, ground_truth: np.ndarray, is_dense: bool
    ) -> Iterator[dict[str, object]]:
        class_count = len(self.classes)
        if is_dense and self.details:
            yield from compute_case_metrics(
                prediction.mask,
                ground_truth,
                class_count,
                prediction.scan,
                confidence=prediction.maps["confidence"],
                uncertainty=prediction.maps["uncertainty"],
            )
            return
        overlap_metrics = compute_overlap_metrics(prediction.mask, ground_truth, class_count)
        columns = DENSE_COLUMNS if is_dense else SCRIBBLE_COLUMNS
        for class_index in range(1, class_count):
            metrics = {column: overlap_metrics[name][class_index] for name, column in columns.items()}
            if not is_dense:
                metrics["estimated_dice"] = estimate_dice(prediction.expected_dice[class_index], metrics["stroke_iou"])
            yield metrics


def estimate_dice(expected_dice: float, stroke_iou: float) -> float:
    """Return an estimate of a class's Dice against a dense mask, or NaN if it is neither predicted nor scribbled.

    Args:
        expected_dice: from the calibrated probabilities, which account for borders but not for confident errors.
        stroke_iou: against held-out scribbles, which show confident errors, or NaN if none tests the class. IoU counts
            an error about twice as much as Dice, which allows for scribbled pixels being the easy ones.
    """
    if np.isnan(stroke_iou) and not expected_dice:
        return np.nan
    return float(np.fmin(max(1 - np.hypot(1 - expected_dice, BORDER_AMBIGUITY_LOSS), 0), stroke_iou))
