"""The U-Net of Zheng et al. (MICCAI 2024), with an encoder and a decoder that the Bayesian model reuses."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.hardware import convert_batch_to_channels_last
from wsseg.networks.dropout import Dropout
from wsseg.networks.layers import (
    INTERPOLATION_MODES,
    Resolution,
    build_batch_norm,
    build_convolution,
    build_max_pool,
    compute_total_stride,
)

DROPOUT_PROBABILITIES = (0.05, 0.1, 0.2, 0.3, 0.5)  # the probability at each encoder level, fine to coarse
LEVEL_COUNT = len(DROPOUT_PROBABILITIES)


def get_level_widths(width: int) -> list[int]:
    """Return the number of channels of each level, fine to coarse, where the finest has `width`."""
    return [width * 2**level for level in range(LEVEL_COUNT)]


class ConvBlock(nn.Sequential):
    """Maps (B, in_channels, *spatial) at `resolution` to (B, out_channels, *spatial).

    It has two 3×3 (or 3×3×3) convolutions, each with batch norm and a leaky ReLU, and dropout between them.
    """

    def __init__(self, resolution: Resolution, in_channels: int, out_channels: int, dropout: float = 0.0) -> None:
        super().__init__(
            build_convolution(resolution, in_channels, out_channels),
            build_batch_norm(resolution, out_channels),
            nn.LeakyReLU(inplace=True),
            Dropout(dropout),
            build_convolution(resolution, out_channels, out_channels),
            build_batch_norm(resolution, out_channels),
            nn.LeakyReLU(inplace=True),
        )


class Encoder(nn.Module):
    """Maps images (B, in_channels, *spatial) to five feature maps of in-plane stride 1 to 16, with sizes rounded up.

    The arguments are as in `UNet`. `bottleneck_stride` is the last map's stride along each axis.
    """

    def __init__(
        self,
        in_channels: int,
        width: int,
        dropout: Sequence[float] = DROPOUT_PROBABILITIES,
        spatial_dims: int = 2,
        anisotropy: float = 1.0,
    ) -> None:
        super().__init__()
        resolutions = Resolution(spatial_dims, anisotropy).build_pyramid(LEVEL_COUNT)
        self.spatial_dims = spatial_dims
        self.bottleneck_stride = compute_total_stride(resolutions[:-1])
        self.pools = nn.ModuleList([nn.Identity(), *map(build_max_pool, resolutions[:-1])])
        width_pairs = pairwise([in_channels, *get_level_widths(width)])
        self.blocks = nn.ModuleList(
            ConvBlock(resolution, input_width, output_width, probability)
            for resolution, (input_width, output_width), probability in zip(
                resolutions, width_pairs, dropout, strict=True
            )
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        features = convert_batch_to_channels_last(image)
        feature_maps: list[Tensor] = []
        for pool, block in zip(self.pools, self.blocks):  # noqa: B905 (TorchScript's zip has no `strict`)
            features = block(pool(features))
            feature_maps.append(features)
        return feature_maps


class DecoderLevel(nn.Module):
    """Maps each of several coarse maps with `in_channels` to the shape of their `skip` (B, out_channels, *spatial).

    A convolution of concatenated maps is the sum of a convolution of each, so that of `skip` is computed only once.
    """

    def __init__(self, resolution: Resolution, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.mode = INTERPOLATION_MODES[resolution.spatial_dims]
        self.narrow = build_convolution(resolution, in_channels, out_channels, kernel_length=1, bias=True)
        first_conv, *remaining_layers = ConvBlock(resolution, 2 * out_channels, out_channels)
        self.weight = cast(nn.Parameter, first_conv.weight)
        self.rest = nn.Sequential(*remaining_layers)

    def forward(self, coarse_maps: list[Tensor], skip: Tensor) -> list[Tensor]:
        skip_weight, coarse_weight = self.weight.chunk(2, dim=1)
        convolved_skip = _convolve_padded(skip, skip_weight)
        outputs = []
        for coarse_map in coarse_maps:
            upsampled = F.interpolate(self.narrow(coarse_map), skip.shape[2:], mode=self.mode, align_corners=True)
            outputs.append(self.rest(_convolve_padded(upsampled, coarse_weight).add_(convolved_skip)))
        return outputs


class Decoder(nn.Module):
    """Maps each of several bottlenecks with `in_channels` to logits (B, out_channels, *spatial).

    All of them use the same `skips`: the first four feature maps of an `Encoder` with the same `width`, `spatial_dims`
    and `anisotropy`.
    """

    def __init__(
        self, in_channels: int, out_channels: int, width: int, spatial_dims: int = 2, anisotropy: float = 1.0
    ) -> None:
        super().__init__()
        self.spatial_dims = spatial_dims
        skip_resolutions = Resolution(spatial_dims, anisotropy).build_pyramid(LEVEL_COUNT - 1)
        skip_widths = get_level_widths(width)[:-1]
        width_pairs = pairwise([in_channels, *reversed(skip_widths)])
        self.levels = nn.ModuleList(
            DecoderLevel(resolution, coarse_width, fine_width)
            for resolution, (coarse_width, fine_width) in zip(reversed(skip_resolutions), width_pairs, strict=True)
        )
        self.head = build_convolution(skip_resolutions[0], width, out_channels, bias=True)

    def forward(self, bottlenecks: list[Tensor], skips: list[Tensor]) -> list[Tensor]:
        feature_maps = bottlenecks
        for index, level in enumerate(self.levels):
            feature_maps = level(feature_maps, skips[-1 - index])
        return [self.head(features) for features in feature_maps]


class UNet(nn.Module):
    """Maps images (B, in_channels, *spatial) of any size, in [0, 1], to logits (B, out_channels, *spatial).

    Args:
        width: the number of channels of the finest level. Each further level doubles it.
        dropout: the dropout probability at each of the five encoder levels.
        spatial_dims, anisotropy: as in `PyramidNet`.

    Example:
        >>> import torch
        >>> network = UNet(in_channels=1, out_channels=4)
        >>> network(torch.rand(2, 1, 50, 70)).shape
        torch.Size([2, 4, 50, 70])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        width: int = 16,
        dropout: Sequence[float] = DROPOUT_PROBABILITIES,
        spatial_dims: int = 2,
        anisotropy: float = 1.0,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.width = width
        self.dropout = dropout
        self.spatial_dims = spatial_dims
        self.anisotropy = anisotropy
        self.encoder = Encoder(in_channels, width, dropout, spatial_dims, anisotropy)
        self.decoder = Decoder(get_level_widths(width)[-1], out_channels, width, spatial_dims, anisotropy)

    def forward(self, x: Tensor) -> Tensor:
        feature_maps = self.encoder(x)
        return self.decoder(feature_maps[-1:], feature_maps[:-1])[0]


def _convolve_padded(x: Tensor, weight: Tensor) -> Tensor:
    """Convolve `x` with a 3×3, 1×3×3 or 3×3×3 `weight`, preserving its spatial shape."""
    if weight.ndim == 5:
        return F.conv3d(x, weight, padding=[weight.shape[2] // 2, 1, 1])
    return F.conv2d(x, weight, padding=1)
