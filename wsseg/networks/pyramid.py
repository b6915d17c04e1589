"""The network of the default recipe."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.errors import InputError
from wsseg.hardware import convert_batch_to_channels_last
from wsseg.networks.backbone import MultiScaleBackbone, TraceableNetwork
from wsseg.networks.layers import (
    INTERPOLATION_MODES,
    Resolution,
    build_batch_norm,
    build_convolution,
    build_pixel_shuffle,
    compute_total_stride,
)

WIDTH_MULTIPLIERS = (1, 2, 3, 4, 6)  # for each level, fine to coarse
# By `spatial_dims`, the number of levels whose strides divide the padded input. Padding costs more in 3D.
ALIGNED_LEVEL_COUNTS = {2: 4, 3: 3}
CONTRAST_DILATIONS = (1, 3)  # of 3×3 sums, which together give a 9×9 sum
CONTRAST_GAIN = 16
INITIAL_BACKGROUND_LOGIT = 2.0


class PyramidNet(TraceableNetwork):
    """Maps images (B, in_channels, *spatial) of any size, in [0, 1], to logits (B, out_channels, *spatial).

    A U-Net optimized for CPUs. No layer runs at full resolution, where narrow layers are limited by memory bandwidth:
    a pixel shuffle upsamples the logits. Skip connections are added, not concatenated, and the decoder has one 3×3
    (or 3×3×3) convolution per level. Each spatial axis is padded to a multiple of its entry in `size_divisors`.

    Args:
        width: the number of channels of the finest level.
        encoder: a timm model that replaces `ResidualEncoder`, in 2D only. Its levels of stride 4, 8 and 16 are used.
        pretrained: as in `Backbone`. None means True.
        thrifty: as in `MultiScaleBackbone`.
        spatial_dims: 2 for (H, W), or 3 for (D, H, W).
        anisotropy: the spacing along D over the spacing along H and W. As in nnU-Net, layers neither stride nor
            convolve along D until downsampling has brought that ratio below 2.
        local_contrast: as in `ResidualEncoder`.

    Example:
        >>> import torch
        >>> network = PyramidNet(in_channels=1, out_channels=4)
        >>> network(torch.rand(2, 1, 50, 70)).shape
        torch.Size([2, 4, 50, 70])
        >>> network = PyramidNet(in_channels=2, out_channels=4, spatial_dims=3, anisotropy=5)
        >>> network(torch.rand(2, 2, 9, 50, 70)).shape
        torch.Size([2, 4, 9, 50, 70])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        width: int = 32,
        encoder: str | None = None,
        pretrained: bool | str | Path | None = None,
        thrifty: bool = False,
        spatial_dims: int = 2,
        anisotropy: float = 1.0,
        local_contrast: bool = False,
    ) -> None:
        super().__init__()
        resolutions = Resolution(spatial_dims, anisotropy).build_pyramid(len(WIDTH_MULTIPLIERS) + 1)
        input_resolution, *level_resolutions = resolutions
        if encoder and spatial_dims != 2:
            raise InputError(
                f"The encoder {encoder!r} is 2D, but spatial_dims is {spatial_dims}. "
                "Set spatial_dims to 2, or encoder to None."
            )
        self.in_channels = in_channels
        self.spatial_dims = spatial_dims
        self.size_divisors = compute_total_stride(resolutions[: ALIGNED_LEVEL_COUNTS[spatial_dims]])
        if pretrained is None:
            pretrained = True
        self.encoder = (
            MultiScaleBackbone(encoder, pretrained, thrifty, in_channels)
            if encoder
            else ResidualEncoder(in_channels, width, resolutions, local_contrast)
        )
        *skip_widths, bottleneck_width = self.encoder.widths
        decoder_widths = [width * multiplier for multiplier in WIDTH_MULTIPLIERS[: len(skip_widths)]]
        coarse_widths = [*decoder_widths[1:], bottleneck_width]
        self.skips = nn.ModuleList(
            _build_projection(level_resolutions[level], skip_widths[level], level_width) if encoder else nn.Identity()
            for level, level_width in enumerate(decoder_widths)
        )
        self.narrow = nn.ModuleList(
            _build_projection(level_resolutions[level + 1], coarse_widths[level], level_width)
            for level, level_width in enumerate(decoder_widths)
        )
        self.blend = nn.ModuleList(
            _build_conv_bn_relu(level_resolutions[level], level_width, level_width)
            for level, level_width in enumerate(decoder_widths)
        )
        subpixel_count = math.prod(input_resolution.stride)
        classifier = build_convolution(level_resolutions[0], width, subpixel_count * out_channels, bias=True)
        # Otherwise the first steps make every feature evidence for the background, and after the last ReLU the
        # foreground's logit cannot exceed its bias.
        assert classifier.bias is not None
        nn.init.constant_(classifier.bias[:subpixel_count], INITIAL_BACKGROUND_LOGIT)
        self.head = nn.Sequential(classifier, build_pixel_shuffle(input_resolution))

    def forward(self, x: Tensor) -> Tensor:
        self.validate_input(x)
        spatial_shape = x.shape[2:]
        mode = INTERPOLATION_MODES[self.spatial_dims]
        paddings = [
            (divisor - axis_length % divisor) % divisor
            for axis_length, divisor in zip(spatial_shape, self.size_divisors, strict=True)
        ]
        x = _pad_axis_ends(x, paddings)
        *skip_maps, features = self.encoder(convert_batch_to_channels_last(x))
        for level in reversed(range(len(skip_maps))):
            upsampled = F.interpolate(self.narrow[level](features), skip_maps[level].shape[2:], mode=mode)
            features = self.blend[level](upsampled + self.skips[level](skip_maps[level]))
        logits = self.head(features).contiguous()
        if isinstance(self.encoder, MultiScaleBackbone):
            logits = F.interpolate(logits, x.shape[2:], mode=mode)
        # Negative padding crops. A slice would make `torch.export` reject every input that needs no padding.
        crops = [length - padded_length for length, padded_length in zip(spatial_shape, logits.shape[2:], strict=True)]
        return _pad_axis_ends(logits, crops)


class ResidualEncoder(nn.Module):
    """Maps images (B, in_channels, *spatial) in [0, 1] to five feature maps with `widths` channels.

    Each level is a strided convolution and a residual convolution. The maps' in-plane strides are 2 to 32.

    Args:
        resolutions: the image's, followed by each feature map's.
        local_contrast: also give the first layer each pixel's difference from its surroundings. Without it, a faint
            structure takes hundreds of steps to emerge from the variation in brightness.
    """

    def __init__(self, in_channels: int, width: int, resolutions: Sequence[Resolution], local_contrast: bool) -> None:
        super().__init__()
        self.local_contrast = local_contrast
        if local_contrast:
            in_channels *= 2
        self.widths = [width * multiplier for multiplier in WIDTH_MULTIPLIERS]
        self.halve = nn.ModuleList(
            [_build_conv_bn_relu(resolutions[0], in_channels, width, kernel_length=4, downsample=True)]
        )
        for resolution, (fine_width, coarse_width) in zip(resolutions[1:-1], pairwise(self.widths), strict=True):
            self.halve.append(_build_conv_bn_relu(resolution, fine_width, coarse_width, downsample=True))
        self.refine = nn.ModuleList(
            _build_conv_bn_relu(resolution, level_width, level_width)
            for resolution, level_width in zip(resolutions[1:], self.widths, strict=True)
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        features = 4 * image - 2  # from [0, 1] to [-2, 2]
        if self.local_contrast:
            features = convert_batch_to_channels_last(torch.cat([features, _compute_local_contrast(image)], 1))
        feature_maps = []
        for downsampling_block, residual_block in zip(self.halve, self.refine, strict=True):
            features = downsampling_block(features)
            features = features + residual_block(features)
            feature_maps.append(features)
        return feature_maps


def _compute_local_contrast(image: Tensor) -> Tensor:
    """Return each pixel's difference from the mean of a window in its slice, amplified and limited to (-2, 2)."""
    slices = image.flatten(1, -3)
    sums = F.pad(slices, [sum(CONTRAST_DILATIONS)] * 4, mode="replicate")
    for shift in CONTRAST_DILATIONS:  # ten times as fast as pooling
        sums = sums[..., : -2 * shift] + sums[..., shift:-shift] + sums[..., 2 * shift :]
        sums = sums[:, :, : -2 * shift] + sums[:, :, shift:-shift] + sums[:, :, 2 * shift :]
    means = sums / 9 ** len(CONTRAST_DILATIONS)
    return 2 * F.softsign(CONTRAST_GAIN * (slices - means)).reshape_as(image)


def _build_conv_bn_relu(
    resolution: Resolution, in_channels: int, out_channels: int, kernel_length: int = 3, downsample: bool = False
) -> nn.Sequential:
    convolution = build_convolution(resolution, in_channels, out_channels, kernel_length, downsample)
    return nn.Sequential(convolution, build_batch_norm(resolution, out_channels), nn.ReLU(inplace=True))


def _build_projection(resolution: Resolution, in_channels: int, out_channels: int) -> nn.Sequential:
    convolution = build_convolution(resolution, in_channels, out_channels, kernel_length=1)
    return nn.Sequential(convolution, build_batch_norm(resolution, out_channels))


def _pad_axis_ends(x: Tensor, paddings: Sequence[int]) -> Tensor:
    """Append `paddings[i]` zeros to spatial axis i of `x`."""
    return F.pad(x, [amount for padding in reversed(paddings) for amount in (0, padding)])
