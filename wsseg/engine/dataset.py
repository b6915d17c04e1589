"""The training cases on the network's grid, in a disk cache from which a patch is read by itself."""

import json
import math
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt

from wsseg.data import Case, Split, validate_split
from wsseg.data.cache import ensure_cached_array, get_cache_directory, prune_cache
from wsseg.data.case import LabelKind
from wsseg.data.labels import IGNORE
from wsseg.engine.tile_cache import CaseReader
from wsseg.errors import InputError, map_collecting_errors, raise_input_errors
from wsseg.progress import report_message
from wsseg.transforms import Preprocessd, Sample, StockPreprocessd
from wsseg.visualization import sample_uniform_subset

MAX_OPEN_FILE_COUNT = 128


class TileSlice(NamedTuple):
    """One slice of a cached tile. It is an item of the dataset.

    Attributes:
        class_indices: the classes that have a label in the slice.
    """

    path: Path
    slice_index: int
    class_indices: tuple[int, ...]


class PatchDataset:
    """Holds the slices of the training cases in `items`, and reads regions around them. A 2D image has one slice.

    Args:
        labels: which of the training cases' labels to read. The other kind is never opened.
        has_background_prior: whether samples have a `background_prior_mask`. Dense masks need none.
        most_repeats: a slice whose set of classes is n times rarer than the commonest comes √n times, up to this.
    """

    def __init__(
        self,
        split: Split,
        labels: LabelKind,
        preprocessing: Preprocessd,
        has_background_prior: bool = False,
        most_repeats: PositiveInt = 1,
    ) -> None:
        self.labels = labels
        self.preprocessing = preprocessing
        self.class_count = len(split.manifest.class_names)
        self.has_background_prior = has_background_prior and labels == "scribbles"
        self._max_repeat_count = most_repeats
        # Returns the array that `CaseReader.build_tile` cached at a path, mapped into memory.
        self.open_tile = lru_cache(MAX_OPEN_FILE_COUNT)(_map_tile)
        self._temporary_directory = None
        if isinstance(preprocessing, StockPreprocessd):  # no cache key identifies a stock transform and its code
            self._temporary_directory = TemporaryDirectory(dir=get_cache_directory())
        validate_split(split, labels)
        case_items, error_messages = map_collecting_errors(self._cache_case, split.train)
        raise_input_errors(error_messages)
        prune_cache()
        unlabeled_names = [case.name for case in split.train if not getattr(case, labels)]
        if unlabeled_names:
            report_message(
                f"{len(unlabeled_names)} training cases have no {labels} file and count as unlabeled, "
                f"such as {unlabeled_names[0]}."
            )
        self.items = [item for items in case_items for item in items]
        self.labeled_indices = [index for index, item in enumerate(self.items) if item.class_indices]
        if not self.labeled_indices:
            raise InputError("preprocessing leaves no labeled pixel in the training cases. Crop less.")

    @cached_property
    def median_slice_shape(self) -> np.ndarray:
        """(H, W) of a typical item."""
        items = sample_uniform_subset(self.items, MAX_OPEN_FILE_COUNT)
        return np.median([self.open_tile(item.path).shape[1:] for item in items], axis=0).astype(int)

    def build_sampling_pool(self, max_unlabeled_fraction: float) -> np.ndarray:
        """Return the indices of the items to sample, some of them repeated."""
        class_sets = [self.items[index].class_indices for index in self.labeled_indices]
        counts = Counter(class_sets)
        max_count = max(counts.values())
        repeat_counts = [min(round(math.sqrt(max_count / counts[key])), self._max_repeat_count) for key in class_sets]
        labeled_pool = np.repeat(self.labeled_indices, repeat_counts)
        if not max_unlabeled_fraction:
            return labeled_pool
        unlabeled_pool = np.setdiff1d(range(len(self.items)), self.labeled_indices)
        round_count = max(1, math.ceil(len(unlabeled_pool) * (1 / max_unlabeled_fraction - 1) / len(labeled_pool)))
        return np.sort(np.concatenate([np.tile(labeled_pool, round_count), unlabeled_pool]))

    def read_sample(self, item: TileSlice, corner: Sequence[int], shape: Sequence[int]) -> Sample:
        """Return the region of `shape` (S, H, W) at `corner` in the tile of `item`, which it may exceed.

        For a 2D network, S is 1 and the sample has no such axis.
        """
        tile = self.open_tile(item.path)
        region = _read_padded_region(tile, corner, shape)
        image = region["image"]
        neighbor_count = self.preprocessing.neighbors
        if neighbor_count:
            slice_indices = np.clip(
                corner[0] + np.arange(-neighbor_count, neighbor_count + 1), 0, len(tile) - 1
            ).tolist()
            image = np.stack(
                [_read_padded_region(tile, (index, *corner[1:]), shape)["image"] for index in slice_indices], -1
            )
            image = image.reshape(*shape, -1)
        spatial_shape = shape[-self.preprocessing.spatial_dims :]
        sample = Sample(
            image=torch.from_numpy(image.transpose(3, 0, 1, 2).copy()).float().view(-1, *spatial_shape),
            label=torch.from_numpy(region["label"].copy()).view(1, *spatial_shape),
            is_dense=torch.tensor(self.labels == "mask"),
        )
        if self.has_background_prior:
            sample["background_prior_mask"] = torch.from_numpy(region["is_background_prior"].copy()).view(
                1, *spatial_shape
            )
        return sample

    def _cache_case(self, case: Case) -> list[TileSlice]:
        reader = CaseReader(case, self.labels, self.preprocessing, self.has_background_prior)
        index_path = self._store_array(case, "index", reader.build_index)
        items = []
        for tile_index, tile_slices in json.loads(np.load(index_path).item()):
            path = self._store_array(case, tile_index, partial(reader.build_tile, tile_index))
            items += [TileSlice(path, index, tuple(class_indices)) for index, class_indices in tile_slices]
        return items

    def _store_array(self, case: Case, name: str | int, compute_array: Callable[[], np.ndarray]) -> Path:
        if self._temporary_directory:
            path = Path(self._temporary_directory.name, f"{uuid.uuid4().hex}.npy")
            np.save(path, compute_array())
            return path
        cache_key = (self.preprocessing, getattr(case, self.labels), case.slice_axis, self.has_background_prior, name)
        return ensure_cached_array(cache_key, case.get_paths(self.labels), compute_array)


def _map_tile(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))


def _read_padded_region(tile: np.ndarray, corner: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    source = tuple(slice(max(start, 0), max(start + length, 0)) for start, length in zip(corner, shape, strict=True))
    values = tile[source]
    if values.shape == tuple(shape):
        return values
    region = np.zeros(shape, tile.dtype)
    region["label"] = IGNORE
    target = tuple(
        slice(max(-start, 0), max(-start, 0) + length) for start, length in zip(corner, values.shape, strict=True)
    )
    byte_type = np.dtype((np.void, tile.itemsize))  # NumPy copies plain bytes faster than fields
    region.view(byte_type)[target] = values.view(byte_type)
    return region
