"""Segmentation by the mean probabilities of several runs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

from wsseg.inference.calibration import Calibration
from wsseg.inference.prediction import MapName, Prediction
from wsseg.inference.segmenter import Segmenter
from wsseg.io import Scan
from wsseg.transforms.scan_view import ScanView
from wsseg.transforms.tiles import Tile


@dataclass
class ProbabilityView(ScanView):
    """A scan's class probabilities (classes, S, H, W), on its own grid."""

    probabilities: np.ndarray

    def read_tile(self, tile: Tile) -> torch.Tensor:
        return torch.from_numpy(self.probabilities[:, *tile.region])


@dataclass
class EnsembleSegmenter(Segmenter):
    """Averages the class probabilities of `members` on each scan's own grid, so their plans may differ.

    It reads scans and post-processes the mask as its first member does. Its temperature is the geometric mean of
    theirs, and it reports an anomaly if most of them do.
    """

    members: Sequence[Segmenter] = ()

    @classmethod
    def from_members(cls, members: Sequence[Segmenter]) -> EnsembleSegmenter:
        """Return the ensemble of `members`, which have the same classes."""
        parts = {field.name: getattr(members[0], field.name) for field in fields(Segmenter)}
        parts["calibration"] = Calibration(geometric_mean(member.temperature for member in members))
        return cls(**parts, members=members)

    def optimize_for_inference(self) -> Segmenter:
        return replace(self, members=[member.optimize_for_inference() for member in self.members])

    def __call__(
        self, image: Path | Scan, scribbles: np.ndarray | None = None, map_names: Collection[MapName] = ()
    ) -> Prediction:
        scan = image if isinstance(image, Scan) else self.preprocessing.read(image)
        class_indices = range(self.class_count)
        view = ProbabilityView(scan, scan.shape, np.zeros((self.class_count, *scan.shape), np.float32))
        anomalies = []
        for member in self.members:
            member_prediction = member(scan, scribbles, class_indices)
            for index in class_indices:
                view.probabilities[index] += member_prediction.maps.pop(index) / len(self.members)
            if member_prediction.anomaly:
                anomalies.append(member_prediction.anomaly)
        region = slice(0, scan.shape[0]), slice(0, scan.shape[1]), slice(0, scan.shape[2])
        reducer = self._create_reducer(scan.shape, map_names)
        for tile in Tile(region, region, scan.shape).split_slices(neighbor_count=0):
            reducer.add_tile(view.read_tile(tile), tile)
        prediction = self._finish_prediction(view, reducer, scribbles)
        if len(anomalies) > len(self.members) / 2:
            return replace(prediction, anomaly=anomalies[0], case_uncertainty=1.0)
        return prediction

    def predict_batch(self, scans: Sequence[Scan], map_names: Collection[MapName] = ()) -> list[Prediction]:
        return [self(scan, map_names=map_names) for scan in scans]
