"""The deformable transformer encoder neck of WS-DefSegNet, with its last 1×1 convolution."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.networks.deformable_attention import DeformableEncoderLayer
from wsseg.networks.separable import (
    build_resize_matrix,
    compute_source_positions,
    convolve_resampled_map,
    normalize_before_resampling,
    resample_map,
)

LEVEL_STRIDES = (16, 8, 4)  # in pixels of the image
NORM_GROUP_COUNT = 32
FEED_FORWARD_EXPANSION = 4
POSITION_ENCODING_TEMPERATURE = 10000

type ResizeMatrices = list[Tensor]  # the row matrix and the column matrix of `resample_map`


class DTEN(nn.Module):
    """Maps an encoder's last feature map m (B, in_channels, h, w) to logits (B, out_channels, ⌈H/4⌉, ⌈W/4⌉).

    The paper resizes m to three levels, encodes all their tokens, and adds a convolution of each level to the
    result. This computes the same function with a fifteenth of the arithmetic:

    - Resizing is linear, so the convolutions, the group norm and the value layer run on m, before it is resized.
    - Only the tokens that affect the output are queries: those of the finest level that are interpolated when it is
      resized to the coarsest.
    - The last convolution is linear too, so it is applied before the sum over levels, which then has few channels.

    Args:
        channels: the dimension of the tokens, a multiple of 32.
        dropout: the dropout probability of the encoder layer.

    Example:
        >>> neck = DTEN(in_channels=512, out_channels=1, channels=64)
        >>> neck(torch.rand(2, 512, 2, 3), size=(64, 96)).shape
        torch.Size([2, 1, 16, 24])
    """

    norms: Any
    convolutions: Any

    def __init__(self, in_channels: int, out_channels: int, channels: int = 256, dropout: float = 0.1) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(in_channels, channels) for _ in LEVEL_STRIDES)
        self.norms = nn.ModuleList(nn.GroupNorm(NORM_GROUP_COUNT, channels) for _ in LEVEL_STRIDES)
        self.level_embedding = nn.Parameter(torch.randn(len(LEVEL_STRIDES), channels))
        self.layer = DeformableEncoderLayer(channels, FEED_FORWARD_EXPANSION * channels, dropout)
        self.convolutions = nn.ModuleList(nn.Conv2d(in_channels, channels, 3, padding=1) for _ in LEVEL_STRIDES)
        self.activations = nn.ModuleList(nn.PReLU() for _ in LEVEL_STRIDES)
        self.head = nn.Linear(channels, out_channels)

    def forward(self, m: Tensor, size: Sequence[int]) -> Tensor:
        """`size` is the (H, W) of the image from which `m` was computed."""
        m = m.movedim(1, -1)
        level_matrices = [self._build_resize_matrices(m.shape[1:3], size, stride) for stride in LEVEL_STRIDES]
        tokens = self._encode_tokens(m, level_matrices)
        logits = self.head(tokens).movedim(-1, 1).to(self.level_embedding.dtype)
        for matrices, convolution, activation in zip(level_matrices, self.convolutions, self.activations, strict=True):
            features = activation(convolve_resampled_map(convolution, m, *matrices))
            level_logits = F.linear(features, self.head.weight).movedim(-1, 1)
            logits = F.interpolate(logits, level_logits.shape[2:], mode="bilinear") + level_logits
        return logits

    def _build_resize_matrices(
        self, map_shape: Sequence[int], image_shape: Sequence[int], stride: int
    ) -> ResizeMatrices:
        """Return the matrices that resize a map of `map_shape` to ⌈`image_shape` / `stride`⌉."""
        return [
            build_resize_matrix(map_length, (image_length + stride - 1) // stride, self.level_embedding)
            for map_length, image_length in zip(map_shape, image_shape, strict=True)
        ]

    def _encode_tokens(self, m: Tensor, level_matrices: list[ResizeMatrices]) -> Tensor:
        """Return the encoder layer's output on the finest level, resized to the coarsest: (B, ⌈H/16⌉, ⌈W/16⌉, C)."""
        normalized_maps = [
            normalize_before_resampling(norm, projection(m), *matrices)
            for norm, projection, matrices in zip(self.norms, self.projections, level_matrices, strict=True)
        ]
        value_maps = [
            resample_map(self.layer.attention.value(features), *matrices)
            for features, matrices in zip(normalized_maps, level_matrices, strict=True)
        ]

        query_matrices = []  # from m to the queries
        output_matrices = []  # from the queries to the coarsest level
        query_centers = []  # in [0, 1]
        for fine_matrix, coarse_matrix in zip(level_matrices[-1], level_matrices[0], strict=True):
            fine_length = fine_matrix.shape[0]
            coarse_length = coarse_matrix.shape[0]
            # On each axis, a coarse pixel interpolates the two fine pixels around its position.
            positions = compute_source_positions(fine_length, coarse_length, fine_matrix)
            query_indices = torch.cat([positions.floor(), positions.ceil()])
            query_matrices.append(fine_matrix[query_indices.long()])
            upper_weights = positions - positions.floor()
            identity = build_resize_matrix(coarse_length, coarse_length, fine_matrix).round()
            output_matrices.append(torch.cat([identity * (1 - upper_weights), identity * upper_weights], dim=1))
            query_centers.append((query_indices + 0.5) / fine_length)

        tokens = resample_map(normalized_maps[-1], *query_matrices)
        y_coordinates, x_coordinates = torch.meshgrid(query_centers, indexing="ij")
        reference_points = torch.stack([x_coordinates, y_coordinates], dim=2).flatten(0, 1)
        position_encoding = compute_position_encoding(reference_points, tokens.shape[3]) + self.level_embedding[-1]
        encoded_tokens = self.layer(tokens.flatten(1, 2), position_encoding, reference_points, value_maps)
        return resample_map(encoded_tokens.view_as(tokens), *output_matrices)


def compute_position_encoding(points: Tensor, channel_count: int) -> Tensor:
    """Return DETR's sinusoidal encoding (Q, channel_count) of points (Q, 2), which are (x, y) in [0, 1].

    The first half of the channels encodes y, and the second half encodes x.
    """
    frequency_count = channel_count // 4  # each has a sine and a cosine on two axes
    periods = POSITION_ENCODING_TEMPERATURE ** (torch.arange(frequency_count).to(points) / frequency_count)
    angles = 2 * math.pi * points.flip(1)[:, :, None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=3).flatten(1)
