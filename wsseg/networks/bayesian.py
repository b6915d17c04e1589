"""The generative model of Zheng et al., "A Bayesian Approach to Weakly-supervised Laparoscopic Image Segmentation"."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wsseg.hardware import convert_batch_to_channels_last, convert_to_contiguous_float32, create_autocast_context
from wsseg.networks.unet import DROPOUT_PROBABILITIES, Decoder, Encoder, get_level_widths


class BayesianOutput(NamedTuple):
    """The output of `BayesianUNet`."""

    probabilities: Tensor  # (B, classes, *spatial), the mean over the samples of z
    reconstruction: Tensor | None  # (B, C, *spatial), the mean over the samples of z
    mean: Tensor  # (B, latent), of q(z|x)
    log_variance: Tensor  # (B, latent), of q(z|x)


class BayesianUNet(nn.Module):
    """Maps images x (B, in_channels, *spatial) in [0, 1] to a `BayesianOutput`, through the latent variable z.

    In the paper's symbols, q(z|x) is the encoder `e1`, p(x|z) is the decoder `d1`, and p(y|x,z) is the encoder `e2`
    with the decoder `d2`.

    Args:
        size: the input's (H, W) or (D, H, W), which determines the size of the linear layers.
        width, dropout, anisotropy: as in `UNet`.
        latent: the dimension of z.
        draws: the number of samples of z that each forward pass averages (the paper's N).

    Example:
        >>> network = BayesianUNet(in_channels=1, out_channels=4, size=(32, 48))
        >>> network(torch.rand(2, 1, 32, 48)).probabilities.shape
        torch.Size([2, 4, 32, 48])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: Sequence[int],
        width: int = 16,
        dropout: Sequence[float] = DROPOUT_PROBABILITIES,
        latent: int = 256,
        draws: int = 3,
        anisotropy: float = 1.0,
    ) -> None:
        super().__init__()
        self.size = tuple(size)
        self.draws = draws
        self.in_channels = in_channels
        self.spatial_dims = len(size)
        self.e1 = Encoder(in_channels, width, dropout, self.spatial_dims, anisotropy)
        self.e2 = Encoder(in_channels, width, dropout, self.spatial_dims, anisotropy)
        bottleneck_width = get_level_widths(width)[-1]
        bottleneck_shape = [
            math.ceil(axis_length / stride) for axis_length, stride in zip(size, self.e1.bottleneck_stride, strict=True)
        ]
        feature_count = bottleneck_width * math.prod(bottleneck_shape)
        self.to_mean = nn.Linear(feature_count, latent)
        self.to_log_variance = nn.Linear(feature_count, latent)
        self.from_latent = nn.Linear(latent, feature_count)
        self.d1 = Decoder(bottleneck_width, in_channels, width, self.spatial_dims, anisotropy)
        self.d2 = Decoder(2 * bottleneck_width, out_channels, width, self.spatial_dims, anisotropy)

    def forward(self, x: Tensor, reconstruct: bool = True) -> BayesianOutput:
        """With `reconstruct=False`, `d1` is skipped and the output's `reconstruction` is None."""
        if tuple(x.shape[2:]) != self.size:
            raise ValueError(f"This BayesianUNet was built with size={self.size}, but got {tuple(x.shape[2:])}.")
        x = convert_batch_to_channels_last(x)
        *skips1, bottleneck1 = self.e1(x)
        *skips2, bottleneck2 = self.e2(x)

        features = bottleneck1.movedim(1, -1)
        # Casting the large linear weights to bfloat16 would take longer than multiplying by them.
        with create_autocast_context(x.device, enabled=False):
            flat_features = features.flatten(1).to(x.dtype)
            mean = self.to_mean(flat_features)
            log_variance = self.to_log_variance(flat_features)
            z = mean + (log_variance / 2).exp() * torch.randn(self.draws, *mean.shape, device=x.device)
            z_features = self.from_latent(z).to(features.dtype).view(self.draws, *features.shape)
            z_maps = list(z_features.movedim(-1, 2))

        logit_samples = self.d2([torch.cat([z_map, bottleneck2], dim=1) for z_map in z_maps], skips2)
        probabilities = _average_samples([convert_to_contiguous_float32(logits).softmax(1) for logits in logit_samples])
        reconstruction = None
        if reconstruct:
            reconstruction = _average_samples([logits.float().sigmoid() for logits in self.d1(z_maps, skips1)])
        return BayesianOutput(probabilities, reconstruction, mean, log_variance)


def _average_samples(samples: list[Tensor]) -> Tensor:
    total = samples[0].clone()
    for sample in samples[1:]:
        total.add_(sample)
    return total.div_(len(samples))
