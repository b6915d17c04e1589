"""Test-time adaptation of a prediction to a case's scribbles."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.data.labels import IGNORE
from wsseg.hardware import create_autocast_context
from wsseg.inference.onednn import enable_onednn_convolutions
from wsseg.losses import PartialCrossEntropyLoss

BASE_STEP_COUNT = 2
STEPS_PER_EXAMPLE = 2
MAX_STEP_COUNT = 60
WARMUP_STEP_COUNT = 3
MAX_BATCH_SIZE = 2
MAX_EXAMPLE_COUNT = 32
LEARNING_RATE = 3e-4
DISTILLATION_WEIGHT = 1.0  # of the cross-entropy with the initial probabilities; the scribble loss has weight 1
RADIUS_PIXELS = 3.0  # the bias decays by a factor of e over this distance, at the network's resolution
MAX_LOGIT_BIAS = 8.0
MIN_PROBABILITY = 1e-4  # bounds the logits from below, so that the bias can change the argmax


class GuidanceExample(NamedTuple):
    """One input of the network that has scribbles.

    Attributes:
        image: (1, C, *spatial).
        label: (1, 1, *spatial), class indices or `IGNORE`.
        initial_probabilities: (1, classes, *spatial), a soft target that regularizes all pixels.
    """

    image: Tensor
    label: Tensor
    initial_probabilities: Tensor


def fine_tune_network(network: nn.Module, examples: Sequence[GuidanceExample]) -> nn.Module:
    """Return a copy of `network` after a few Adam steps on `examples`, which may differ in size."""
    if not examples:
        return network
    device = examples[0].image.device
    network = enable_onednn_convolutions(deepcopy(network).to(device)).eval().requires_grad_(True)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    batches = _sample_batches(len(examples))
    for step, indices in enumerate(batches):
        warmup_factor = min((step + 1) / WARMUP_STEP_COUNT, 1)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * warmup_factor * (1 - step / len(batches))
        images, labels, initial_probabilities = zip(*(examples[index] for index in indices), strict=True)
        with torch.enable_grad(), create_autocast_context(device):
            logits = _concatenate_pixels([network(image) for image in images]).float()
            scribble_loss = PartialCrossEntropyLoss()(logits, _concatenate_pixels(labels))
            distillation_loss = F.cross_entropy(logits, _concatenate_pixels(initial_probabilities).float())
            loss = scribble_loss + DISTILLATION_WEIGHT * distillation_loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return network


def _concatenate_pixels(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten(2) for tensor in tensors], dim=2)


def _sample_batches(example_count: int) -> list[list[int]]:
    """Return the examples' indices for each step, cycling through a seeded permutation."""
    step_count = min(BASE_STEP_COUNT + STEPS_PER_EXAMPLE * example_count, MAX_STEP_COUNT)
    shuffled_indices = np.random.default_rng(0).permutation(example_count)
    return np.resize(shuffled_indices, (step_count, min(MAX_BATCH_SIZE, example_count))).tolist()


def apply_scribble_bias(probabilities: Tensor, scribbles: np.ndarray) -> Tensor:
    """Return `probabilities` (classes, s, h, w) with each class's logit increased near its misclassified scribbles.

    `scribbles` (s, h, w) holds class indices or `IGNORE`. The bias decays exponentially with distance within a slice.
    """
    logits = probabilities.clamp(min=MIN_PROBABILITY).log().cpu()
    predicted_mask = logits.max(0).indices.numpy()
    misclassified_scribbles = np.where(predicted_mask == scribbles, IGNORE, scribbles)
    for slice_logits, slice_scribbles in zip(logits.unbind(1), misclassified_scribbles, strict=True):
        for class_index in np.unique(slice_scribbles[slice_scribbles != IGNORE]):
            distance = ndimage.distance_transform_edt(slice_scribbles != class_index)
            slice_logits[int(class_index)] += torch.from_numpy(MAX_LOGIT_BIAS * np.exp(-distance / RADIUS_PIXELS))
    return logits.softmax(0).to(probabilities.device)
