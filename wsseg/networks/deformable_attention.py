"""Multi-scale deformable attention (Zhu et al., "Deformable DETR", ICLR 2021), with no compiled extension."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.networks.dropout import Dropout


class DeformableAttention(nn.Module):
    """For each query and head, a weighted sum of values sampled near the query's reference point on every level.

    Takes queries (B, Q, C), their reference points (Q, 2) as (x, y) in [0, 1], and a feature map (B, h, w, C) for each
    level. Returns (B, Q, C).

    Args:
        channels: C, which must be a multiple of `heads`.
        heads: the number of attention heads.
        levels: the number of feature maps.
        points: the number of sampling points for each head and level.

    Example:
        >>> attention = DeformableAttention(channels=32, levels=2)
        >>> feature_maps = [torch.rand(1, 4, 4, 32), torch.rand(1, 8, 8, 32)]
        >>> attention(torch.rand(1, 5, 32), torch.rand(5, 2), feature_maps).shape
        torch.Size([1, 5, 32])
    """

    def __init__(self, channels: int = 256, heads: int = 8, levels: int = 3, points: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.levels = levels
        self.points = points
        self.value = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)
        self.offsets = nn.Linear(channels, heads * levels * points * 2)
        self.weights = nn.Linear(channels, heads * levels * points)
        self._initialize_parameters()

    def _initialize_parameters(self) -> None:
        """Start with uniform attention weights, and each head's points at steps of 1 pixel along one direction."""
        for layer in (self.value, self.output):
            nn.init.xavier_uniform_(layer.weight)
        for parameter in (self.value.bias, self.output.bias, self.offsets.weight, *self.weights.parameters()):
            nn.init.zeros_(parameter)
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=1), p=math.inf)
        initial_offsets = directions[:, None, None] * torch.arange(1, self.points + 1)[:, None]
        self.offsets.bias = nn.Parameter(initial_offsets.repeat(1, self.levels, 1, 1).flatten())

    def forward(self, queries: Tensor, reference_points: Tensor, feature_maps: Sequence[Tensor]) -> Tensor:
        return self.compute_attention(queries, reference_points, [self.value(features) for features in feature_maps])

    def compute_attention(self, queries: Tensor, reference_points: Tensor, value_maps: Sequence[Tensor]) -> Tensor:
        """As `forward`, for maps (B, h, w, C) to which the layer `value` has already been applied."""
        dtype = reference_points.dtype  # bfloat16 is too coarse for coordinates
        offsets = self.offsets(queries).unflatten(2, (self.heads, self.levels, self.points, 2)).to(dtype)
        weights = self.weights(queries).unflatten(2, (self.heads, -1)).softmax(3, dtype=dtype)
        weights = weights.unflatten(3, (self.levels, self.points))
        # With Q innermost, the loops of `grid_sample` and the sum over points are vectorized.
        offsets = offsets.permute(3, 0, 2, 4, 1, 5)  # (levels, B, heads, points, Q, 2)
        weights = weights.permute(3, 0, 2, 4, 1).contiguous()  # (levels, B, heads, points, Q)

        level_sums = []
        for values, level_offsets, level_weights in zip(value_maps, offsets.contiguous(), weights, strict=True):
            # The coordinates of `grid_sample` are (x, y) in [-1, 1].
            axis_lengths = (values.shape[2], values.shape[1])
            pixel_size = torch.cat([reference_points.new_full([1], 2) / axis_length for axis_length in axis_lengths])
            coordinates = level_offsets * pixel_size + (2 * reference_points - 1)
            head_values = values.unflatten(3, (self.heads, -1)).permute(0, 3, 1, 2, 4).flatten(0, 1).movedim(-1, 1)
            samples = F.grid_sample(head_values.to(dtype), coordinates.flatten(0, 1), align_corners=False)
            level_sums.append((samples * level_weights.flatten(0, 1)[:, None]).sum(2))

        batch_size, query_count, _ = queries.shape
        weighted_sum = sum(level_sums[1:], level_sums[0]).view(batch_size, -1, query_count)
        return (self.output.weight.expand(batch_size, -1, -1) @ weighted_sum).mT + self.output.bias


class DeformableEncoderLayer(nn.Module):
    """Deformable attention and a feed-forward network, each with dropout, a residual connection and layer norm.

    Takes tokens (B, Q, C), their position encoding (Q, C), and the reference points and three value maps of
    `DeformableAttention.compute_attention`. Returns tokens (B, Q, C).

    Args:
        channels: C.
        hidden: the width of the feed-forward network's hidden layer.
        dropout: the dropout probability.

    Example:
        >>> layer = DeformableEncoderLayer(channels=32, hidden=64)
        >>> value_maps = [layer.attention.value(torch.rand(1, length, length, 32)) for length in (2, 4, 8)]
        >>> layer(torch.rand(1, 5, 32), torch.rand(5, 32), torch.rand(5, 2), value_maps).shape
        torch.Size([1, 5, 32])
    """

    def __init__(self, channels: int = 256, hidden: int = 1024, dropout: float = 0.1) -> None:
        super().__init__()
        self.attention = DeformableAttention(channels)
        self.feed_forward = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(inplace=True), Dropout(dropout), nn.Linear(hidden, channels)
        )
        self.dropout = Dropout(dropout)
        self.norm1 = nn.LayerNorm(channels)
        self.norm2 = nn.LayerNorm(channels)

    def forward(
        self, tokens: Tensor, position_encoding: Tensor, reference_points: Tensor, value_maps: Sequence[Tensor]
    ) -> Tensor:
        queries = tokens + position_encoding.to(tokens)
        attention_output = self.attention.compute_attention(queries, reference_points, value_maps)
        tokens = self.norm1(tokens + self.dropout(attention_output))
        return self.norm2(tokens + self.dropout(self.feed_forward(tokens)))
