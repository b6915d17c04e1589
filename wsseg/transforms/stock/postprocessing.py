"""The adapter for `postprocessing`."""

from typing import Any

import numpy as np
import torch
from monai.transforms import Activations, Activationsd, AsDiscrete, AsDiscreted, Invertd, SaveImage, SaveImaged
from monai.utils import ensure_tuple

from wsseg.errors import InputError
from wsseg.stock import report_part_errors
from wsseg.transforms.restore import Restored
from wsseg.transforms.stock.pipeline import build_dictionary_transform, split_pipeline

# The segmenter has already taken the softmax and the argmax, and inverted the preprocessing.
COMPLETED_TRANSFORMS = (Activations, Activationsd, AsDiscrete, AsDiscreted, Invertd)
ADVICE = "It gets the key pred, class indices of shape (1, H, W) or (1, S, H, W), and must return the same."


class PostprocessingPipeline:
    """Applies `Restored` to a mask, and then any stock transforms, which get its class indices under `pred`.

    Args:
        postprocessing: a `Restored`, a stock transform, or a `Compose` that may start with a `Restored`.
    """

    def __init__(self, postprocessing: Any) -> None:
        native_transform, transforms = split_pipeline(postprocessing, Restored, "postprocessing")
        self.native_transform = native_transform or Restored()
        for transform in transforms:
            _validate_transform(transform)
        self._transforms = [transform for transform in transforms if not isinstance(transform, COMPLETED_TRANSFORMS)]
        self._apply_transforms = build_dictionary_transform(self._transforms, "pred")

    def __call__(
        self,
        mask: np.ndarray,
        class_count: int,
        scribbles: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the post-processed `mask` (S, H, W), which may be modified. The other arrays are for `Restored`."""
        mask = self.native_transform({"pred": mask, "scribbles": scribbles, "confidence": confidence})["pred"]
        if not self._transforms:
            return mask
        class_indices = torch.from_numpy(mask if len(mask) == 1 else mask[None])
        with report_part_errors("postprocessing", ADVICE):
            result = np.asarray(self._apply_transforms({"pred": class_indices})["pred"])
        result_mask = result.astype(np.uint8)
        if (
            result.shape != class_indices.shape
            or result_mask.max() >= class_count
            or not np.array_equal(result, result_mask)
        ):
            raise InputError(f"postprocessing returns the shape {result.shape}, or values that are no class. {ADVICE}")
        return result_mask.reshape(mask.shape)


def _validate_transform(transform: Any) -> None:
    if isinstance(transform, SaveImage | SaveImaged):
        raise InputError("postprocessing has SaveImage, but `wsseg predict` writes the masks. Remove it.")
    thresholds = ensure_tuple(transform.threshold) if isinstance(transform, AsDiscrete | AsDiscreted) else ()
    if any(threshold not in (None, 0.5) for threshold in thresholds):
        raise InputError(f"postprocessing has a threshold, but each pixel takes its most probable class. {ADVICE}")
