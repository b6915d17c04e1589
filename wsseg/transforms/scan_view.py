"""A scan on the network's grid, read one tile at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wsseg.io import Scan
from wsseg.io.blocks import split_axis
from wsseg.io.lazy_pixels import LazyPixels
from wsseg.transforms.normalize import ChannelNormalizer, ClippingNormalizer
from wsseg.transforms.resize import resize_labels, resize_maps, resize_slice_axis
from wsseg.transforms.tiles import Tile

MAX_READ_VALUE_COUNT = 2**24  # a slice with more values is read and resized in bands


@dataclass
class ScanView(ABC):
    """A scan as the network sees it.

    Attributes:
        grid_shape: (S, H, W) of the whole scan on the network's grid.
    """

    scan: Scan
    grid_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """(S, H, W) of the grid that tiles index."""
        return self.scan.shape

    @abstractmethod
    def read_tile(self, tile: Tile) -> Tensor:
        """Return the image (channels, s, h, w) of `tile` on the network's grid."""

    def import_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the scan's `labels` (S, H, W) with the shape `self.shape`."""
        return labels

    def export_map(self, values: np.ndarray, fill_value: int = 0) -> np.ndarray:
        """Return `values`, which have the shape `self.shape`, on the scan's slices."""
        return values


@dataclass
class ResampledScanView(ScanView):
    """Reads, normalizes and resamples only the tile that is requested."""

    normalizer: ChannelNormalizer | ClippingNormalizer
    channel_count: int

    def read_tile(self, tile: Tile) -> Tensor:
        image = torch.empty(self.channel_count, tile.region_shape[0], *tile.grid_shape[1:])
        for index in range(tile.region_shape[0]):
            image[:, index] = self._read_slice(tile.region[0].start + index, tile)[0]
        return self.normalizer.quantize_image(resize_slice_axis(image, tile.grid_shape[0]))

    def _read_slice(self, slice_index: int, tile: Tile) -> Tensor:
        """Return one slice (1, C, h, w) of `tile`. Resizing is separable, so the bands leave no seam."""
        _, rows, columns = tile.region
        _, height, width = tile.region_shape
        max_downsampling = min(self.shape[1] / self.grid_shape[1], self.shape[2] / self.grid_shape[2])
        level = self.scan.pixels
        if isinstance(level, LazyPixels):
            level = level.select_level(max_downsampling)
        values_per_pixel = self.scan.channel_count * level.size / self.scan.pixels.size
        band_height = max(1, int(MAX_READ_VALUE_COUNT / (width * values_per_pixel)))
        bands = []
        for span in split_axis(height, band_height):
            band_rows = slice(rows.start + span.start, rows.start + span.stop)
            pixels = self.scan.read_region((slice(slice_index, slice_index + 1), band_rows, columns), max_downsampling)
            band = self.normalizer.normalize_pixels(pixels[0])[None]
            if height <= band_height:
                return resize_maps(band, tile.grid_shape[1:])
            bands.append(resize_maps(band, (band.shape[2], tile.grid_shape[2])))
        return resize_maps(torch.cat(bands, dim=2), tile.grid_shape[1:])


def resize_tile_labels(labels: np.ndarray, tile: Tile) -> np.ndarray:
    """Return the part of `labels` (S, H, W) that `tile` covers, on the network's grid."""
    return resize_labels(labels[tile.region], tile.grid_shape)


def stack_neighbor_slices(image: Tensor, slice_indices: range, neighbor_count: int) -> Tensor:
    """Return the `slice_indices` of `image` (C, S, H, W) as a batch (B, C · (2 · neighbor_count + 1), H, W).

    The first and the last slice are repeated where a neighbor is missing.
    """
    indices = torch.tensor(slice_indices)[:, None] + torch.arange(-neighbor_count, neighbor_count + 1)
    return image[:, indices.clamp(0, image.shape[1] - 1)].transpose(0, 1).flatten(1, 2)
