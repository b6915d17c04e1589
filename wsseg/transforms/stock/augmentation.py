"""The adapter for `augmentation`."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.transforms import Compose, MapTransform, ResizeWithPadOrCrop
from torch import Tensor
from torch.utils.data import default_collate

from wsseg.data.labels import IGNORE
from wsseg.errors import InputError
from wsseg.stock import report_part_errors
from wsseg.transforms.augment import Augment
from wsseg.transforms.sample import LABEL_FILL_VALUES, Sample, build_sample, get_tensors
from wsseg.transforms.stock.pipeline import build_dictionary_transform, iterate_leaves, split_pipeline

SPATIAL_MODULES = ("monai.transforms.spatial", "monai.transforms.croppad")
INTENSITY_MODULES = ("monai.transforms.intensity",)
MIN_LABEL_WEIGHT = 0.5  # of an interpolated one-hot channel, for the pixel to keep its label
MAX_SEED = 2**31


class AugmentationPipeline:
    """Applies `Augment` to a batch, and then any stock transforms to each of its samples.

    A stock transform gets `image` (C, *spatial), and as `label` a one-hot encoding in which an unlabeled pixel is all
    zeros. So neither its padding nor its interpolation can invent a label. It is seeded from PyTorch's generator.

    Args:
        augmentation: an `Augment`, a stock transform, or a `Compose` that may start with an `Augment`.
        patch_size: of the output, unless an `Augment` has its own.
    """

    def __init__(self, augmentation: Any, patch_size: Sequence[int], class_count: int) -> None:
        native_transform, self._transforms = split_pipeline(augmentation, Augment, "augmentation")
        self.native_transform = native_transform or Augment(patch_size)
        self._class_count = class_count
        self._apply_transforms = build_dictionary_transform(self._transforms, "image")
        for transform in iterate_leaves(self._transforms):
            _validate_keys(transform)

    @property
    def patch_size(self) -> Sequence[int]:
        """The spatial shape of the output."""
        return self.native_transform.crop

    def __call__(self, batch: Sample, stage_fraction: float = 0.0) -> Sample:
        batch = self.native_transform(batch, stage_fraction)
        if not self._transforms:
            return batch
        Compose(self._transforms).set_random_state(int(torch.randint(MAX_SEED, ())))
        tensors = get_tensors(batch)
        with report_part_errors("augmentation", f"It gets an image and a label of size {list(self.patch_size)}."):
            samples = [
                self._augment_sample({key: tensor[index] for key, tensor in tensors.items()})
                for index in range(len(batch["image"]))
            ]
        return build_sample(default_collate(samples))

    def _augment_sample(self, sample: dict[str, Tensor]) -> dict[str, Tensor]:
        label_keys = [key for key in LABEL_FILL_VALUES if key in sample]
        one_hot_maps = [self._encode_one_hot(sample[key]) for key in label_keys]
        result = self._apply_transforms({"image": sample["image"].clone(), "label": torch.cat(one_hot_maps)})
        fit_patch = ResizeWithPadOrCrop(self.patch_size)
        image, label = (fit_patch(result[key]).as_subclass(Tensor).float() for key in ("image", "label"))
        label_maps = label.split([len(one_hot_map) for one_hot_map in one_hot_maps])
        decoded_labels = {
            key: _decode_one_hot(label_map, sample[key].dtype)
            for key, label_map in zip(label_keys, label_maps, strict=True)
        }
        return sample | decoded_labels | {"image": image}

    def _encode_one_hot(self, label: Tensor) -> Tensor:
        if label.dtype == torch.bool:
            return label.float()
        class_indices = torch.arange(self._class_count, device=label.device)
        return (label == class_indices.view(-1, *[1] * (label.ndim - 1))).float()


def _decode_one_hot(one_hot_map: Tensor, dtype: torch.dtype) -> Tensor:
    weights, class_indices = one_hot_map.max(0, keepdim=True)
    if dtype == torch.bool:
        return weights >= MIN_LABEL_WEIGHT
    return class_indices.masked_fill(weights < MIN_LABEL_WEIGHT, IGNORE).to(dtype)


def _validate_keys(transform: Any) -> None:
    name = type(transform).__name__
    module = type(transform).__module__
    keys = set(transform.keys) if isinstance(transform, MapTransform) else {"image"}
    if module.startswith(SPATIAL_MODULES) and keys != {"image", "label"}:
        raise InputError(
            f"augmentation has {name}, which would move the image and its labels apart. "
            "Use its dictionary form, with the keys image and label."
        )
    if module.startswith(INTENSITY_MODULES) and keys != {"image"}:
        raise InputError(f"augmentation has {name}, which would change the labels' values. Set its keys to image.")
