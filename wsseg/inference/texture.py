"""Statistics of a scan's intensities and textures, as the network sees it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsseg.transforms.scan_view import ScanView
from wsseg.transforms.tiles import Tile

PATCH_COUNT = 24
MAX_PATCH_LENGTH = 64
LEVEL_COUNT = 4
PERCENTILES = (10, 50, 90)
AMPLITUDE_OFFSET = 0.003  # about one 8-bit level, so that a constant patch has a finite logarithm
INTENSITY_WEIGHT = 2  # of a percentile against a logarithm of an amplitude
# Roberts's low-discrepancy sequence in three dimensions advances by these steps.
SEQUENCE_STEPS = 1.2207440846 ** -np.arange(1.0, 4.0)
HAAR_KERNELS = torch.tensor([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]).view(4, 1, 2, 2) / 4


def sample_patches(view: ScanView) -> Tensor:
    """Return evenly distributed 2D patches (`PATCH_COUNT`, C, h, w) of `view`, on the network's grid."""
    zooms = np.divide(view.shape, view.grid_shape)[1:]
    grid_lengths = np.clip(np.array(view.grid_shape[1:]) // 2, 1, MAX_PATCH_LENGTH)
    lengths = np.array([1, *np.maximum(np.round(grid_lengths * zooms), 1)], int)
    fractions = np.arange(1, PATCH_COUNT + 1)[:, None] * SEQUENCE_STEPS % 1
    patches = []
    for corner in (fractions * (view.shape - lengths + 1)).astype(int).tolist():
        slices, rows, columns = map(slice, corner, (corner + lengths).tolist(), strict=True)
        region = (slices, rows, columns)
        patches.append(view.read_tile(Tile(region, region, (1, *grid_lengths.tolist())))[:, 0])
    return torch.stack(patches)


def compute_texture_features(patches: Tensor) -> np.ndarray:
    """Return features (C, N, F) of `patches` (N, C, h, w): percentiles, and the log amplitudes of Haar wavelet bands.

    The channels are replaced by their mean and their successive differences, which separates brightness from color.
    """
    patch_count, channel_count = patches.shape[:2]
    planes = torch.cat([patches.mean(1, keepdim=True), patches.diff(dim=1)], dim=1).flatten(0, 1)[:, None]
    percentiles = np.percentile(planes[..., ::2, ::2].flatten(1).numpy(), PERCENTILES, axis=1)
    features = [INTENSITY_WEIGHT * percentiles.T]
    for _ in range(LEVEL_COUNT):
        even_planes = F.pad(planes, (0, planes.shape[3] % 2, 0, planes.shape[2] % 2), mode="replicate")
        planes, details = F.conv2d(even_planes, HAAR_KERNELS, stride=2).split([1, 3], dim=1)
        features.append(np.log(details.abs().mean((2, 3)).numpy() + AMPLITUDE_OFFSET))
    return np.concatenate(features, axis=1, dtype=float).reshape(patch_count, channel_count, -1).swapaxes(0, 1)
