"""Random changes of the intensities of images (B, C, *spatial), as another camera or scanner would make them."""

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_MAGNITUDE = 1e-4  # keeps the logarithm finite


def jitter_intensities(image: Tensor, strength: float, is_rgb: bool) -> Tensor:
    """Scale brightness, contrast and the saturation of RGB by factors between 1 ∓ `strength`."""
    brightness, contrast, saturation = (1 + strength * _sample_uniform(image) for _ in range(3))
    if is_rgb:
        image = image.mean(1, keepdim=True).lerp(image, saturation)
    mean = image.mean(tuple(range(1, image.ndim)), keepdim=True)
    return torch.addcmul(brightness * (1 - contrast) * mean, brightness * contrast, image)


def apply_gamma_and_tint(image: Tensor, gamma: float, tinting: float) -> Tensor:
    """Apply an exponent between exp(∓gamma), and to each channel a gain and an exponent between exp(∓tinting)."""
    channel_count = image.shape[1]
    exponents = (gamma * _sample_uniform(image) + tinting * _sample_uniform(image, channel_count)).exp()
    log_gains = tinting * _sample_uniform(image, channel_count)
    return image.abs().clamp_(min=MIN_MAGNITUDE).log_().mul_(exponents).add_(log_gains).exp_().copysign_(image)


def perturb_image(image: Tensor, strength: float) -> Tensor:
    """Apply blur within each slice, contrast, a color cast and noise to half of the images."""
    scales = strength * (_sample_uniform(image) < 0)

    def sample_strengths(channel_count: int = 1) -> Tensor:
        return scales * _sample_uniform(image, channel_count)

    blurred = F.pad(image.flatten(1, -3), (1, 1, 1, 1), mode="replicate")
    blurred = blurred[..., 2:] + blurred[..., 1:-1] + blurred[..., :-2]  # several times faster than pooling
    blurred = (blurred[:, :, 2:] + blurred[:, :, 1:-1]).add_(blurred[:, :, :-2]).div_(9).reshape(image.shape)
    contrast = sample_strengths()
    color_cast = 1 + 0.6 * sample_strengths(image.shape[1])
    image = image.lerp(blurred, 3 * sample_strengths().clamp(min=0)).mul_((1 + contrast) * color_cast)
    image += 0.2 * sample_strengths() - 0.5 * contrast * color_cast
    return image.addcmul_(0.1 * sample_strengths().clamp(min=0), torch.randn_like(image[:1]))


def _sample_uniform(image: Tensor, channel_count: int = 1) -> Tensor:
    """Return values in [−1, 1] that broadcast over the pixels of `image`."""
    return image.new_empty(len(image), channel_count, *[1] * (image.ndim - 2)).uniform_(-1, 1)
