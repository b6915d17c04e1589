"""The cache entries of a training case: its tiles on the network's grid, and their index."""

import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from wsseg.data import Case
from wsseg.data.case import LabelKind
from wsseg.data.labels import IGNORE
from wsseg.data.labels.background_prior import compute_background_prior_mask, exclude_similar_regions
from wsseg.data.object_length import estimate_object_length
from wsseg.transforms import Preprocessd
from wsseg.transforms.scan_view import ScanView, resize_tile_labels
from wsseg.transforms.tiles import Tile
from wsseg.visualization import sample_uniform_subset

MAX_SLICE_PIXEL_COUNT = 2**21  # a larger slice is cached in tiles
MAX_TILE_VALUE_COUNT = 2**25
TILE_MARGINS = (16, 96, 96)  # of context along (S, H, W), in pixels on the network's grid
MAX_UNLABELED_TILE_COUNT = 16  # per case

type IndexEntry = tuple[int, list[tuple[int, list[int]]]]


@dataclass
class CaseReader:
    """Computes the cache entries of one case. It reads no file until an entry is missing."""

    case: Case
    label_kind: LabelKind
    preprocessing: Preprocessd
    has_background_prior: bool
    _last_labels: dict[Tile, np.ndarray] = field(default_factory=dict)

    def build_index(self) -> np.ndarray:
        """Return as JSON each tile to cache: its index, and the index and the labeled classes of each of its slices."""
        labeled_entries: list[IndexEntry] = []
        unlabeled_entries: list[IndexEntry] = []
        for tile_index, tile in enumerate(self._tiles):
            slices, rows, columns = tile.locate_core(tile.grid_shape)
            labels = self._read_tile_labels(tile)
            tile_slices = [
                (index, np.flatnonzero(np.bincount(labels[index, rows, columns].ravel())[:IGNORE]).tolist())
                for index in range(slices.start, slices.stop)
            ]
            has_labels = any(class_indices for _, class_indices in tile_slices)
            (labeled_entries if has_labels else unlabeled_entries).append((tile_index, tile_slices))
        entries = labeled_entries + sample_uniform_subset(unlabeled_entries, MAX_UNLABELED_TILE_COUNT)
        return np.array(json.dumps(sorted(entries)))

    def build_tile(self, tile_index: int) -> np.ndarray:
        """Return a structured array (S, H, W) of the image's channels, the label and the background prior."""
        tile = self._tiles[tile_index]
        fields = [
            ("image", np.float16, (self.preprocessing.channels,)),
            ("label", np.uint8),
            ("is_background_prior", bool),
        ]
        array = np.zeros(tile.grid_shape, fields)
        float16_limit = torch.finfo(torch.float16).max
        array["image"] = self._view.read_tile(tile).clamp(-float16_limit, float16_limit).half().movedim(0, -1).numpy()
        array["label"] = labels = self._read_tile_labels(tile)
        if self.has_background_prior:
            object_length = estimate_object_length(labels, is_dense=False) or 0.0
            prior_mask = compute_background_prior_mask(labels, object_length)
            array["is_background_prior"] = exclude_similar_regions(prior_mask, labels, array["image"])
        return array

    @cached_property
    def _view(self) -> ScanView:
        return self.preprocessing.open_view(self.case.read_image())

    @cached_property
    def _tiles(self) -> list[Tile]:
        tile_pixel_count = MAX_TILE_VALUE_COUNT // self.preprocessing.channels
        spatial_dims = self.preprocessing.spatial_dims
        max_pixel_count = tile_pixel_count if spatial_dims == 3 else min(MAX_SLICE_PIXEL_COUNT, tile_pixel_count)
        return self.preprocessing.split_view(
            self._view, TILE_MARGINS[-spatial_dims:], max_pixel_count, tile_pixel_count
        )

    @cached_property
    def _labels(self) -> np.ndarray | None:
        source = getattr(self.case, self.label_kind)
        return self._view.import_labels(source.read_labels(self._view.scan)) if source else None

    def _read_tile_labels(self, tile: Tile) -> np.ndarray:
        if self._labels is None:
            return np.full(tile.grid_shape, IGNORE, np.uint8)
        if tile not in self._last_labels:  # most cases have one tile, which both the index and the entry read
            self._last_labels = {tile: resize_tile_labels(self._labels, tile)}
        return self._last_labels[tile]
