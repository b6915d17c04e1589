"""From the dataset's items to the batch that a stage receives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import default_collate

from wsseg.data.labels import IGNORE
from wsseg.engine.dataset import PatchDataset
from wsseg.engine.sampler import PatchSampler
from wsseg.errors import InputError
from wsseg.transforms.sample import Sample, build_sample
from wsseg.transforms.stock import AugmentationPipeline


class BatchBuilder:
    """Samples a region for each item, moves them to `device`, adds any pseudo-labels, and augments them.

    Args:
        augmentation, patch_size: as in `AugmentationPipeline`.
    """

    def __init__(
        self, dataset: PatchDataset, augmentation: Any, patch_size: Sequence[int], device: torch.device
    ) -> None:
        self.augmentation = AugmentationPipeline(augmentation, patch_size, dataset.class_count)
        self.patch_size = self.augmentation.patch_size
        spatial_dims = dataset.preprocessing.spatial_dims
        if len(self.patch_size) != spatial_dims:
            raise InputError(f"crop is {list(self.patch_size)}, but spatial_dims is {spatial_dims}. Set one of them.")
        self._sampler = PatchSampler(dataset, self.patch_size, self.augmentation.native_transform.margin)
        self._device = device

    def build_batch(
        self,
        item_indices: Sequence[int],
        rng: np.random.Generator,
        stage_fraction: float = 0.0,
        predict_pseudo_labels: Callable[[Tensor, Tensor], Tensor | None] | None = None,
    ) -> Sample:
        """Return one patch for each of `item_indices`. All that is random follows from `rng`, which seeds PyTorch."""
        torch.manual_seed(rng.integers(2**63))
        regions = default_collate([self._sampler.sample_region(index, rng) for index in item_indices])
        batch = build_sample({key: tensor.to(self._device) for key, tensor in regions.items()})
        if predict_pseudo_labels:
            _, row_margin, column_margin = self._sampler.margins
            padding = (column_margin, column_margin, row_margin, row_margin)
            cropping = [-length for length in padding]
            pseudo_label = predict_pseudo_labels(F.pad(batch["image"], cropping), F.pad(batch["label"], cropping))
            if pseudo_label is not None:
                batch["pseudo_label"] = F.pad(pseudo_label.byte(), padding, value=IGNORE)
        batch = self.augmentation(batch, stage_fraction)
        return batch | {"label": batch["label"].long()}
