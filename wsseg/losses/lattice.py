"""Gaussian filtering over all pairs of points in linear time: the permutohedral lattice of Adams et al. (2010).

As in the paper, d is the dimension of the features, and the lattice's vertices have d + 1 coordinates.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_HASH_MULTIPLIER = 2**62
NEIGHBOR_WEIGHT = 0.5  # the blur kernel along each lattice axis is (0.5, 1, 0.5)


def apply_gaussian_filter(features: Tensor, values: Tensor) -> Tensor:
    """Return Σ_j exp(−|f_i − f_j|²/2) v_j for each point i, up to a factor, within each item of a batch.

    Takes `features` f (B, N, d) and `values` v (B, N, K), and returns (B, N, K).
    """
    batch_size, _, d = features.shape
    # A vertex's key is a random linear hash of its batch index and coordinates, so neighbors differ by a constant.
    generator = torch.Generator().manual_seed(0)
    multipliers = torch.randint(MAX_HASH_MULTIPLIER, (d + 2,), generator=generator).to(features.device)
    batch_multiplier = multipliers[0]
    coordinate_multipliers = multipliers[1:]
    simplex_keys, weights = _find_enclosing_simplices(features.flatten(0, 1), coordinate_multipliers)
    batch_indices = torch.arange(batch_size, device=features.device)
    simplex_keys.view(batch_size, -1).add_(batch_indices[:, None] * batch_multiplier)
    vertex_keys, vertex_indices = simplex_keys.flatten().unique(return_inverse=True)
    vertex_indices = vertex_indices.view_as(simplex_keys)

    vertex_values = _splat_values(values.flatten(0, 1), vertex_indices, weights, len(vertex_keys))
    for key_offset in coordinate_multipliers.sum() - (d + 1) * coordinate_multipliers:
        vertex_values = _blur_along_axis(vertex_values, vertex_keys, key_offset)
    # The paper's slicing step: barycentric interpolation at each point.
    return F.embedding_bag(vertex_indices, vertex_values, mode="sum", per_sample_weights=weights).view_as(values)


def _splat_values(values: Tensor, vertex_indices: Tensor, weights: Tensor, vertex_count: int) -> Tensor:
    """Accumulate `values` (N, K) at `vertex_indices` (N, d + 1) with `weights` (N, d + 1), into (vertex_count, K)."""
    channels_first = values.T.contiguous()
    vertex_values = values.new_zeros(values.shape[1], vertex_count)
    for corner_indices, corner_weights in zip(vertex_indices.T.contiguous(), weights.T.contiguous(), strict=True):
        vertex_values.scatter_add_(1, corner_indices.expand_as(channels_first), channels_first * corner_weights)
    return vertex_values.T.contiguous()


def _blur_along_axis(vertex_values: Tensor, vertex_keys: Tensor, key_offset: Tensor) -> Tensor:
    """Blur `vertex_values` (V, K) between the vertices whose sorted `vertex_keys` (V,) differ by `key_offset`."""
    neighbor_keys = vertex_keys + key_offset
    candidate_indices = torch.searchsorted(vertex_keys, neighbor_keys).clamp(max=len(vertex_keys) - 1)
    source_indices = (vertex_keys[candidate_indices] == neighbor_keys).nonzero()[:, 0]
    neighbor_indices = candidate_indices[source_indices]
    blurred = vertex_values.index_add(0, source_indices, vertex_values[neighbor_indices], alpha=NEIGHBOR_WEIGHT)
    return blurred.index_add_(0, neighbor_indices, vertex_values[source_indices], alpha=NEIGHBOR_WEIGHT)


def _find_enclosing_simplices(features: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
    """For points (N, d), return the keys (N, d + 1) of the enclosing simplex's vertices, and barycentric weights."""
    d = features.shape[1]
    device = features.device
    row_numbers = torch.arange(1, d + 1, device=device)
    basis = F.pad(torch.ones(d, d, device=device).tril(), (0, 1)) - F.pad(row_numbers.diag(), (1, 0))
    row_norms = (row_numbers * (row_numbers + 1)).sqrt()
    basis = basis / row_norms[:, None]  # orthonormal, in the hyperplane where coordinates sum to zero
    points = features @ basis * math.sqrt(2 / 3)  # in units of d + 1

    origins = points.round()
    order = (points - origins).argsort(1, descending=True)
    # A rounded point may lie off the hyperplane. Shifting the coordinates with the largest rounding errors by 1
    # returns it there, and rotates `order`.
    ranks = torch.arange(d + 1, device=device) - origins.sum(1, keepdim=True).long()
    order = order.gather(1, ranks % (d + 1))
    origins = origins.gather(1, order) + ranks.div(d + 1, rounding_mode="floor")

    residuals = points.gather(1, order) - origins
    differences = (residuals[:, :-1] - residuals[:, 1:]).flip(1)
    weights = torch.cat([1 - differences.sum(1, keepdim=True), differences], dim=1)
    sorted_multipliers = multipliers[order]
    origin_keys = (origins.long() * sorted_multipliers).sum(1, keepdim=True) * (d + 1)
    key_offsets = multipliers.sum() - (d + 1) * sorted_multipliers[:, 1:].flip(1)
    return torch.cat([origin_keys, key_offsets], dim=1).cumsum(1), weights
