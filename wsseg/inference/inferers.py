"""MONAI inferers for training and for prediction, and the entropy of a prediction."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor, nn

from wsseg.hardware import convert_to_contiguous_float32, create_autocast_context
from wsseg.stock import report_part_errors
from wsseg.transforms import Sample
from wsseg.transforms.augment import FLIP_DIMS

CPU_PIXELS_PER_BATCH = 2**18  # larger batches exceed the CPU's caches, and are no faster
GPU_PIXELS_PER_BATCH = 2**22
DROPOUT_TYPES = (nn.Dropout, nn.Dropout2d, nn.Dropout3d)
WINDOW_OVERLAP_FRACTION = 0.5


class MixedPrecisionInferer(Inferer):
    """Calls the network under bfloat16 autocast, if `amp` is true and the device has bfloat16. Used for training."""

    def __init__(self, amp: bool = True) -> None:
        self.amp = amp

    def __call__(self, inputs: Tensor | Sample, network: Callable, *args: Any, **kwargs: Any) -> Any:
        image = inputs if isinstance(inputs, Tensor) else inputs["image"]
        with create_autocast_context(image.device, self.amp):
            return network(inputs, *args, **kwargs)


class SoftmaxInferer(Inferer):
    """Maps images (B, C, *spatial) to class probabilities (B, classes, *spatial), in batches of bounded size.

    Args:
        passes: above 1, the number of forward passes to average, with dropout enabled and batch norm frozen (Monte
            Carlo dropout). The passes are seeded, so the output is deterministic.
        amp: use bfloat16 autocast if the device has bfloat16.
        flips: spatial axes, as in `Augment`. If not empty, the average includes one pass with all of them flipped.

    Example:
        >>> from wsseg.networks import UNet
        >>> inferer = SoftmaxInferer(passes=2, flips=[1])
        >>> inferer(torch.rand(5, 1, 32, 32), UNet(in_channels=1, out_channels=4)).shape
        torch.Size([5, 4, 32, 32])
    """

    def __init__(self, passes: int = 1, amp: bool = True, flips: Sequence[int] = ()) -> None:
        if passes < 1:
            raise ValueError(f"passes must be at least 1, got {passes}.")
        # `export_network` writes every attribute to the export's description.
        self.passes = passes
        self.amp = amp
        self.flips = list(flips)

    def __call__(self, inputs: Tensor, network: nn.Module) -> Tensor:  # type: ignore[override]
        with seed_dropout(inputs.device):
            return self.predict_probabilities(inputs, network)

    @torch.no_grad()
    def predict_probabilities(self, inputs: Tensor, network: nn.Module) -> Tensor:
        """Return what a call does, with dropout from the current random state, which the tiles of a scan share."""
        batch_size = max(1, get_pixels_per_batch(inputs.device) // math.prod(inputs.shape[2:]))
        with (
            _set_inference_mode(network, has_dropout=self.passes > 1),
            create_autocast_context(inputs.device, self.amp),
        ):
            batches = [self._average_passes(batch, network) for batch in inputs.split(batch_size)]
        return batches[0] if len(batches) == 1 else torch.cat(batches)

    def _average_passes(self, batch: Tensor, network: nn.Module) -> Tensor:
        probability_sum = _apply_softmax(network(batch))
        for _ in range(self.passes - 1):
            probability_sum += _apply_softmax(network(batch))
        pass_count = self.passes
        if self.flips:
            flip_dims = [FLIP_DIMS[axis] for axis in self.flips]
            probability_sum += _apply_softmax(network(batch.flip(flip_dims))).flip(flip_dims)
            pass_count += 1
        return probability_sum.div_(pass_count)


class SlidingWindowNetwork(nn.Module):
    """Applies `network` to overlapping windows of `patch_size`, so that it takes any size.

    A stock network may accept only some sizes, or normalize by the statistics of its whole input.
    """

    def __init__(self, network: nn.Module, patch_size: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.patch_size = patch_size

    def forward(self, image: Tensor) -> Tensor:
        batch_size = max(1, get_pixels_per_batch(image.device) // math.prod(self.patch_size))
        logits = sliding_window_inference(
            image,
            self.patch_size,
            batch_size,
            lambda windows: self.network(windows).float(),
            WINDOW_OVERLAP_FRACTION,
            "gaussian",
        )
        assert isinstance(logits, Tensor)
        return logits


def predict_probabilities(inferer: Inferer, inputs: Tensor, network: nn.Module) -> Tensor:
    """Return the class probabilities (B, classes, *spatial) of any `inferer`. A stock one returns logits."""
    if isinstance(inferer, SoftmaxInferer):
        return inferer.predict_probabilities(inputs, network)
    advice = f"It gets images of shape {tuple(inputs.shape)} and the network, and must return logits."
    with torch.no_grad(), _set_inference_mode(network), report_part_errors("inferer", advice):
        return _apply_softmax(inferer(inputs, network).as_subclass(Tensor))


def get_pixels_per_batch(device: torch.device) -> int:
    """Return the number of pixels that a network takes at once on `device`."""
    return GPU_PIXELS_PER_BATCH if device.type == "cuda" else CPU_PIXELS_PER_BATCH


@contextmanager
def seed_dropout(device: torch.device) -> Iterator[None]:
    """Seed PyTorch's generators, and restore them on exit."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        yield


@contextmanager
def _set_inference_mode(network: nn.Module, has_dropout: bool = False) -> Iterator[None]:
    training_modes = {module: module.training for module in network.modules()}
    for module in training_modes:
        module.training = has_dropout and isinstance(module, DROPOUT_TYPES)
    try:
        yield
    finally:
        for module, is_training in training_modes.items():
            module.training = is_training


def _apply_softmax(logits: Tensor) -> Tensor:
    return convert_to_contiguous_float32(logits).softmax(1)


def entropy(probabilities: Tensor) -> Tensor:
    """Return the entropy (B, *spatial) of `probabilities` (B, classes, *spatial), over log(classes) to lie in [0, 1].

    Example:
        >>> entropy(torch.full((1, 2, 1, 1), 0.5))
        tensor([[[1.]]])
    """
    return (torch.special.entr(probabilities).sum(1) / math.log(probabilities.shape[1])).clamp_(0, 1)
