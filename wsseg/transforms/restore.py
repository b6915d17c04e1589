"""Post-processing of a mask on its scan's own grid."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from monai.transforms import Transform
from pydantic import Field

from wsseg.transforms.connected_components import filter_connected_components

MIN_DOMINANT_FRACTION = 0.5  # of a class's voxels; a class whose largest component has less consists of many objects


@dataclass
class Restored(Transform):
    """Filters the class indices (S, H, W) under `pred`, in place. Any `scribbles` (S, H, W) protect their components.

    Args:
        largest_component: keep only the largest connected component of each class, or of those with these indices.
            It is wrong wherever a class can occur twice. False keeps all, and None applies `min_peak_ratio`.
        min_peak_ratio: in a volume, remove a component whose highest `confidence` (S, H, W) is below this fraction of
            that of its class's largest component, if that holds most of the class. Its own size plays no part.
        refinement: let `Segmenter` move the borders to the image's edges first, if the run's calibration allows it.
    """

    largest_component: bool | Sequence[int] | None = False
    min_peak_ratio: Annotated[float, Field(ge=0, le=1)] = 0.0
    refinement: bool = False

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        mask = data["pred"]
        scribbles = data.get("scribbles")
        if self.largest_component:
            filter_connected_components(mask, self._select_smaller_components, scribbles)
        elif self.has_confidence_filter(mask.shape) and data.get("confidence") is not None:
            filter_connected_components(mask, self._select_uncertain_components, scribbles, data["confidence"])
        return dict(data)

    def has_confidence_filter(self, shape: Sequence[int]) -> bool:
        """Return whether a mask of `shape` is filtered by `confidence`. In 2D, one object often has several parts."""
        return self.largest_component is None and self.min_peak_ratio > 0 and shape[0] > 1

    def _select_smaller_components(self, class_index: int, sizes: np.ndarray, peaks: np.ndarray) -> np.ndarray:
        is_filtered = not isinstance(self.largest_component, Sequence) or class_index in self.largest_component
        return is_filtered & (np.arange(len(sizes)) != sizes.argmax())

    def _select_uncertain_components(self, class_index: int, sizes: np.ndarray, peaks: np.ndarray) -> np.ndarray:
        has_dominant_component = sizes.max() >= MIN_DOMINANT_FRACTION * sizes.sum()
        return has_dominant_component & (peaks < self.min_peak_ratio * peaks[sizes.argmax()])
