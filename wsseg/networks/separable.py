"""Bilinear resizing as a row matrix and a column matrix, and layers that are evaluated before the resizing.

Feature maps are channels-last: (B, h, w, C). Lengths are read from `shape`, since an export makes `len` a constant.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def build_resize_matrix(source_length: int, target_length: int, reference_tensor: Tensor) -> Tensor:
    """Return the matrix (target_length, source_length) of linear interpolation with `align_corners=False`.

    It has the dtype and the device of `reference_tensor`.
    """
    positions = compute_source_positions(source_length, target_length, reference_tensor)
    distances = (positions[:, None] - torch.arange(source_length).to(reference_tensor)).abs()
    return (1 - distances).clamp(min=0)


def compute_source_positions(source_length: int, target_length: int, reference_tensor: Tensor) -> Tensor:
    """Return the center of each target pixel as a fractional source index: (target_length,).

    The result has the dtype and the device of `reference_tensor`.
    """
    target_centers = torch.arange(target_length).to(reference_tensor) + 0.5
    return (target_centers * source_length / target_length - 0.5).clamp(0, source_length - 1)


def resample_map(features: Tensor, row_matrix: Tensor, column_matrix: Tensor) -> Tensor:
    """Map `features` (B, h, w, C) to (B, H, W, C) with `row_matrix` (H, h) and `column_matrix` (W, w)."""
    batch_size, source_height = features.shape[:2]
    features = torch.bmm(column_matrix.expand(batch_size * source_height, -1, -1), features.flatten(0, 1))
    features = features.view(batch_size, source_height, -1)
    features = torch.bmm(row_matrix.expand(batch_size, -1, -1), features)
    return features.view(batch_size, row_matrix.shape[0], column_matrix.shape[0], -1)


def convolve_resampled_map(conv: nn.Conv2d, features: Tensor, row_matrix: Tensor, column_matrix: Tensor) -> Tensor:
    """Return the zero-padded 3×3 `conv` of the result of `resample_map`, without computing that map: (B, H, W, C').

    It is the sum of nine 1×1 convolutions of `features`, each resampled and shifted by its kernel tap's offset.
    """
    assert conv.bias is not None
    tap_biases = F.pad(conv.bias[:, None], (4, 4))  # only the center tap never reads the padding
    taps = F.linear(features, conv.weight.movedim(1, -1).flatten(0, 2), tap_biases.flatten())
    taps = taps.unflatten(3, (-1, 3, 3)).permute(0, 4, 1, 5, 2, 3).flatten(3, 4).flatten(1, 2)  # (B, 3h, 3w, C')
    return resample_map(taps, _concatenate_shifts(row_matrix), _concatenate_shifts(column_matrix))


def normalize_before_resampling(
    norm: nn.GroupNorm, features: Tensor, row_matrix: Tensor, column_matrix: Tensor
) -> Tensor:
    """Return the map (B, h, w, C) that `resample_map` maps to `norm` of the resampled `features`."""
    with torch.autocast(features.device.type, enabled=False):
        features = features.to(row_matrix.dtype)
        elements_per_group = row_matrix.shape[0] * column_matrix.shape[0] * features.shape[3] // norm.num_groups

        def compute_group_means(summands: Tensor) -> Tensor:
            channel_sums = summands.sum((1, 2), keepdim=True).unflatten(3, (norm.num_groups, -1))
            return (channel_sums.sum(4, keepdim=True) / elements_per_group).expand_as(channel_sums).flatten(3)

        pixel_weights = row_matrix.sum(0).outer(column_matrix.sum(0))  # each source pixel's total weight in the target
        centered = features - compute_group_means(features * pixel_weights[..., None])
        # For the resampling matrix A, the sum of squares of A·x is x·(AᵀA·x).
        gram_product = resample_map(centered, row_matrix.T @ row_matrix, column_matrix.T @ column_matrix)
        variance = compute_group_means(centered * gram_product)
        return centered * (variance + norm.eps).rsqrt() * norm.weight + norm.bias


def _concatenate_shifts(matrix: Tensor) -> Tensor:
    """Map `matrix` (N, n) to (N, 3n): its rows at the offsets -1, 0 and 1, with zero padding."""
    padded = F.pad(matrix, (0, 0, 1, 1))
    return torch.cat([padded[:-2], matrix, padded[2:]], dim=1)
