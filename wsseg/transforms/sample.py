"""The dictionary that a dataset returns, a transform takes and, collated, a stage receives."""

from typing import NotRequired, TypedDict

from torch import Tensor

from wsseg.data.labels import IGNORE

# The keys that hold one value for each pixel, and the value of a pixel outside the image.
LABEL_FILL_VALUES = {"label": IGNORE, "pseudo_label": IGNORE, "background_prior_mask": False}


class Sample(TypedDict):
    """One patch with two or three spatial axes. In a batch, each tensor has a leading axis B.

    Attributes:
        image: (C, *spatial), float32, mostly in [0, 1].
        label: (1, *spatial), class indices or `IGNORE`.
        is_dense: whether `label` comes from a mask, and not from scribbles.
        background_prior_mask: (1, *spatial), true where the background prior assumes background.
        pseudo_label: (1, *spatial), predicted class indices or `IGNORE`.
    """

    image: Tensor
    label: Tensor
    is_dense: Tensor
    background_prior_mask: NotRequired[Tensor]
    pseudo_label: NotRequired[Tensor]


def get_tensors(sample: Sample) -> dict[str, Tensor]:
    """Return `sample` as a plain dictionary, for code that treats its keys alike."""
    return dict(sample)  # type: ignore[arg-type]


def build_sample(tensors: dict[str, Tensor]) -> Sample:
    """Return the inverse of `get_tensors`."""
    return Sample(**tensors)  # type: ignore[typeddict-item]


def drop_unlabeled_samples(batch: Sample, min_batch_size: int) -> Sample:
    """Return the samples of `batch` that a loss can use, or all of them if fewer than `min_batch_size` would remain."""
    is_used = (batch["label"] != IGNORE).flatten(1).any(1)
    if "background_prior_mask" in batch:
        is_used |= batch["background_prior_mask"].flatten(1).any(1)
    if not min_batch_size <= is_used.sum() < len(is_used):
        return batch
    return build_sample({key: tensor[is_used] for key, tensor in get_tensors(batch).items()})
