"""Another tool's predictions, as a row of a cross-validation's report."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from wsseg.data import Case, DatasetManifest
from wsseg.errors import InputError
from wsseg.evaluation.case_metrics import DEFAULT_TOLERANCE
from wsseg.evaluation.files import evaluate_predictions


class ExternalPredictions:
    """The masks in `directory`, scored as `wsseg evaluate` scores them."""

    def __init__(self, directory: Path, manifest: DatasetManifest) -> None:
        self._masked_names = {case.name for case in manifest.cases if case.mask}
        if not self._masked_names:
            raise InputError(f"{manifest.root} has no dense masks, without which --predictions cannot be scored.")
        self._directory = directory
        self._evaluation = evaluate_predictions(directory, manifest, DEFAULT_TOLERANCE, allow_subset=True)

    def validate_coverage(self, held_out_names: Iterable[str]) -> None:
        """Raise `InputError` unless each of `held_out_names` that has a mask has a prediction."""
        missing_names = self._masked_names.intersection(held_out_names) - self._evaluation.prediction_paths.keys()
        if missing_names:
            raise InputError(
                f"{self._directory} has no prediction for {len(missing_names)} held-out cases, such as "
                f"{min(missing_names)}. Predict them too, or omit --predictions."
            )

    def select_metrics(self, job_metrics: pd.DataFrame) -> pd.DataFrame:
        """Return the metrics of the cases of `job_metrics` that have a mask, in the same sets and groups."""
        cases = job_metrics.reset_index()[["set", "case", "group"]].drop_duplicates()
        self.validate_coverage(cases.case)
        metrics = self._evaluation.metrics.reset_index().drop(columns=["set", "group"])
        return cases.merge(metrics, on="case").set_index(["set", "case", "class"])

    def read_mask(self, case: Case) -> np.ndarray:
        """Return the predicted class indices (S, H, W) of `case`, which must have a mask."""
        assert case.mask
        scan = case.read_image()
        path = self._evaluation.prediction_paths[case.name]
        return self._evaluation.encoding.read_labels(path, scan, case.mask.read_labels(scan))


def read_external_predictions(
    named_directories: Sequence[tuple[str, Path]], manifest: DatasetManifest, methods: Collection[str]
) -> dict[str, ExternalPredictions]:
    """Return the predictions in each directory by its name, which no other one and none of `methods` may have."""
    predictions: dict[str, ExternalPredictions] = {}
    for name, directory in named_directories:
        if name in (*methods, *predictions):
            raise InputError(f"The report already has a row {name}. Give --predictions another name.")
        predictions[name] = ExternalPredictions(directory, manifest)
    return predictions
