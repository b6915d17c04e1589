"""Layers for 2 or 3 spatial axes, and the kernel sizes and strides that suit a volume's anisotropy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from wsseg.errors import InputError

ANISOTROPY_THRESHOLD = 2  # nnU-Net's: from this ratio of spacings, layers operate within each slice
INTERPOLATION_MODES = {2: "bilinear", 3: "trilinear"}


@dataclass(frozen=True)
class Resolution:
    """The geometry of a feature map (H, W) or (D, H, W), which determines the layers that read it.

    Args:
        spatial_dims: 2 or 3.
        anisotropy: the spacing along D over the spacing along H and W. It has no effect in 2D.

    Example:
        >>> [resolution.stride for resolution in Resolution(3, anisotropy=5).build_pyramid(3)]
        [(1, 2, 2), (1, 2, 2), (2, 2, 2)]
    """

    spatial_dims: int = 2
    anisotropy: float = 1.0

    def __post_init__(self) -> None:
        if self.spatial_dims not in (2, 3):
            raise InputError(f"spatial_dims must be 2 or 3, but is {self.spatial_dims!r}.")
        if not self.anisotropy > 0:
            raise InputError(f"anisotropy must be a positive ratio of spacings, but is {self.anisotropy!r}.")

    @property
    def stride(self) -> tuple[int, ...]:
        """The factor by which each axis is downsampled to the next level."""
        return self.get_kernel_size(2)

    def get_kernel_size(self, length: int) -> tuple[int, ...]:
        """Return `length` for each axis, except 1 for D while the slices are too far apart."""
        if self.spatial_dims == 3 and self.anisotropy >= ANISOTROPY_THRESHOLD:
            return (1, length, length)
        return (length,) * self.spatial_dims

    def build_pyramid(self, level_count: int) -> list[Resolution]:
        """Return `level_count` resolutions: this one, and each further one downsampled by its predecessor's stride."""
        pyramid = [self]
        while len(pyramid) < level_count:
            finer = pyramid[-1]
            pyramid.append(Resolution(self.spatial_dims, finer.anisotropy * finer.stride[0] / finer.stride[-1]))
        return pyramid


def compute_total_stride(resolutions: Sequence[Resolution]) -> tuple[int, ...]:
    """Return the product of the strides of `resolutions` along each axis."""
    strides_by_axis = zip(*(resolution.stride for resolution in resolutions), strict=True)
    return tuple(math.prod(axis_strides) for axis_strides in strides_by_axis)


def build_convolution(
    resolution: Resolution,
    in_channels: int,
    out_channels: int,
    kernel_length: int = 3,
    downsample: bool = False,
    bias: bool = False,
) -> nn.Conv2d | nn.Conv3d:
    """Return a padded convolution of a map at `resolution`. With `downsample`, its stride is `resolution.stride`."""
    kernel_size = resolution.get_kernel_size(kernel_length)
    padding = tuple((length - 1) // 2 for length in kernel_size)
    stride = resolution.stride if downsample else 1
    convolution_class = nn.Conv2d if resolution.spatial_dims == 2 else nn.Conv3d
    return convolution_class(in_channels, out_channels, kernel_size, stride, padding, bias=bias)  # type: ignore[arg-type]


def build_batch_norm(resolution: Resolution, channel_count: int) -> nn.Module:
    """Return a batch norm that also trains on a batch of one pixel."""
    return BatchNorm2d(channel_count) if resolution.spatial_dims == 2 else BatchNorm3d(channel_count)


def build_max_pool(resolution: Resolution) -> nn.Module:
    """Return a max pooling by `resolution.stride` whose output size is rounded up."""
    pool_class = nn.MaxPool2d if resolution.spatial_dims == 2 else nn.MaxPool3d
    return pool_class(resolution.stride, ceil_mode=True)


def build_pixel_shuffle(resolution: Resolution) -> nn.Module:
    """Return a layer that upsamples to `resolution`, and divides the channel count by the product of its stride."""
    return nn.PixelShuffle(2) if resolution.spatial_dims == 2 else VoxelShuffle(resolution.stride)


class VoxelShuffle(nn.Module):
    """`nn.PixelShuffle` in 3D: maps (B, C·d·h·w, D, H, W) to (B, C, D·d, H·h, W·w), for `factors` (d, h, w)."""

    def __init__(self, factors: Sequence[int]) -> None:
        super().__init__()
        self.factors = tuple(factors)

    def forward(self, x: Tensor) -> Tensor:
        output_shape = [length * factor for length, factor in zip(x.shape[2:], self.factors, strict=True)]
        blocks = x.unflatten(1, (-1, *self.factors)).permute(0, 1, 5, 2, 6, 3, 7, 4)
        return blocks.reshape(x.shape[0], -1, *output_shape)


class _SingleValueBatchNorm(_BatchNorm):
    """Uses the running statistics for a training batch with one value per channel, for which PyTorch raises."""

    num_batches_tracked: Tensor
    momentum: float

    def forward(self, x: Tensor) -> Tensor:
        use_batch_statistics = self.training and x.numel() > x.shape[1]
        if use_batch_statistics:
            self.num_batches_tracked.add_(1)
        return F.batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            use_batch_statistics,
            self.momentum,
            self.eps,
        )


class BatchNorm2d(_SingleValueBatchNorm, nn.BatchNorm2d):
    """`nn.BatchNorm2d` that also trains on a batch of one pixel."""


class BatchNorm3d(_SingleValueBatchNorm, nn.BatchNorm3d):
    """`nn.BatchNorm3d` that also trains on a batch of one voxel."""
