"""The augmentation of a batch of patches, in 2D and 3D."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from wsseg.errors import InputError
from wsseg.transforms import intensity_augmentation
from wsseg.transforms.sample import Sample, build_sample, get_tensors
from wsseg.transforms.warp import build_sampling_grid, warp_sample

FLIP_DIMS = (-2, -1, -3)  # the tensor dimension of each axis in `flips`
MAX_MARGIN_FRACTION = 0.35  # of the patch's longer edge


@dataclass
class Augment:
    """Maps a batch of regions to a batch of patches of size `crop`, with one random warp and random intensities.

    A region is a patch with up to `margin` more pixels on each side of its slices. All slices of a 3D patch get one
    warp, which is as fast as in 2D and keeps a scribble in its slice. Outside the region, the image is 0 and the labels
    are `IGNORE`, unless `bend` or `shrink` is set and both flips are allowed: then the region is mirrored.

    Args:
        crop: the patch size, (H, W) or (S, H, W).
        flips: the axes to flip at random: 0 for up and down, 1 for left and right, and 2 for the order of the slices.
        degrees: the largest rotation in either direction.
        zoom: the scale varies by this fraction in either direction.
        jitter: brightness, contrast and the saturation of RGB vary by this fraction in either direction.
        gamma: the exponent of the intensities varies between exp(∓gamma).
        bend: the size of a smooth random deformation, as a fraction of half the patch's edge.
        shrink: half of the patches shrink by a factor of up to exp(`shrink`).
        tinting: each channel gets a gain and an exponent between exp(∓tinting).
        perturbation: the strength of the blur, contrast, color cast and noise that half of the patches get.
        plain: the fraction of a stage, at its end, without `bend`, `shrink`, `tinting` and `perturbation`.
        is_rgb: whether the channels are colors, which stay in [0, 1].

    Example:
        >>> batch = {"image": torch.rand(2, 5, 8, 48, 48), "label": torch.zeros(2, 1, 8, 48, 48, dtype=torch.uint8)}
        >>> Augment(crop=(8, 32, 32), degrees=30)(batch)["image"].shape
        torch.Size([2, 5, 8, 32, 32])
    """

    crop: Sequence[int]
    flips: Sequence[int] = ()
    quarter_turns: bool = False
    degrees: float = 0.0
    zoom: float = 0.0
    jitter: float = 0.0
    gamma: float = 0.0
    bend: float = 0.0
    shrink: float = 0.0
    tinting: float = 0.0
    perturbation: float = 0.0
    plain: float = 0.0
    is_rgb: bool = False

    def __post_init__(self) -> None:
        if not set(self.flips) <= set(range(len(self.crop))):
            raise InputError(f"flips is {list(self.flips)}, but a patch has only the axes 0 to {len(self.crop) - 1}.")

    @property
    def margin(self) -> int:
        """The number of pixels around a patch that the warp can use."""
        is_warping = self.degrees or self.zoom or self.bend or self.shrink or self.quarter_turns
        return math.ceil(MAX_MARGIN_FRACTION * max(self.crop[-2:])) if is_warping else 0

    def __call__(self, batch: Sample, stage_fraction: float = 0.0) -> Sample:
        """Augment `batch` with PyTorch's global random generator, when `stage_fraction` of the stage is complete."""
        strength = float(stage_fraction <= 1 - self.plain)
        image = batch["image"]
        matrices, shifts = self._sample_affine_maps(len(image), strength * self.shrink)
        grid = build_sampling_grid(matrices, shifts, strength * self.bend, self.crop[-2:], image.device)
        is_mirrored = bool(self.bend or self.shrink) and {0, 1} <= set(self.flips)
        batch = warp_sample(batch, grid, is_mirrored)
        if 2 in self.flips:
            batch = _flip_slices(batch)
        return batch | {"image": self._augment_intensities(batch["image"], strength)}

    def _sample_affine_maps(self, batch_size: int, shrink: float) -> tuple[Tensor, Tensor]:
        """Return matrices (B, 2, 2) and shifts (B, 2) from (row, column) offsets in a patch to those in its region."""
        angles = math.radians(self.degrees) * _sample_uniform(batch_size)
        if self.quarter_turns:
            angles += math.pi / 2 * torch.randint(4, (batch_size,))
        rotations = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1).view(-1, 2, 2)
        is_flipped = (torch.rand(batch_size, 1, 2) < 0.5) & torch.tensor([0 in self.flips, 1 in self.flips])
        shrink_factors = (shrink * _sample_uniform(batch_size, 1)).relu().exp()
        scales = shrink_factors * (1 + self.zoom * _sample_uniform(batch_size, 1))
        shifts = (shrink_factors - 1) * _sample_uniform(batch_size, 2) * torch.tensor(self.crop[-2:]) / 2
        return rotations * (1 - 2 * is_flipped) * scales[..., None], shifts

    def _augment_intensities(self, image: Tensor, strength: float) -> Tensor:
        if self.jitter:
            image = intensity_augmentation.jitter_intensities(image, self.jitter, self.is_rgb)
        if self.gamma or strength * self.tinting:
            image = intensity_augmentation.apply_gamma_and_tint(image, self.gamma, strength * self.tinting)
        if strength * self.perturbation:
            image = intensity_augmentation.perturb_image(
                image.clamp(max=1) if self.is_rgb else image, self.perturbation
            )
        return image.clamp(0, 1) if self.is_rgb else image


def _sample_uniform(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1


def _flip_slices(batch: Sample) -> Sample:
    tensors = get_tensors(batch)
    is_flipped = (torch.rand(len(batch["image"]), 1, 1, 1, 1) < 0.5).to(batch["image"].device)
    return build_sample(
        {
            key: torch.where(is_flipped, tensor.flip(FLIP_DIMS[2]), tensor) if tensor.ndim > 1 else tensor
            for key, tensor in tensors.items()
        }
    )
