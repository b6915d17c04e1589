"""From one scan to its mask."""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.hardware import release_freed_memory
from wsseg.inference.calibration import Calibration
from wsseg.inference.conv_bn_fusion import prepare_for_inference
from wsseg.inference.guidance import MAX_EXAMPLE_COUNT, GuidanceExample, apply_scribble_bias, fine_tune_network
from wsseg.inference.inferers import (
    SlidingWindowNetwork,
    SoftmaxInferer,
    get_pixels_per_batch,
    predict_probabilities,
    seed_dropout,
)
from wsseg.inference.prediction import MAX_FLOAT32_MAP_PIXEL_COUNT, MapName, Prediction, TileReducer
from wsseg.io import Scan
from wsseg.io.blocks import iterate_blocks
from wsseg.progress import raise_if_cancelled
from wsseg.stock import is_stock_part
from wsseg.transforms import Preprocessd
from wsseg.transforms.refinement import refine_probabilities
from wsseg.transforms.scan_view import ScanView, resize_tile_labels, stack_neighbor_slices
from wsseg.transforms.stock import PostprocessingPipeline
from wsseg.transforms.tiles import Tile
from wsseg.visualization import sample_uniform_subset


class TileLimits(NamedTuple):
    """The size of one input of the network.

    Attributes:
        value_count: pixels times classes, or times input channels.
    """

    pixel_count: int
    value_count: int


# By the number of spatial axes. Fine-tuning keeps every example, and the activations of a batch.
PREDICTION_LIMITS = {2: TileLimits(2**20, 2**25), 3: TileLimits(2**21, 2**24)}
GUIDANCE_LIMITS = {2: TileLimits(2**18, 2**23), 3: TileLimits(2**19, 2**23)}
MARGIN_FRACTIONS = {2: 1 / 2, 3: 1 / 4}  # of the patch size, around a tile
DEFAULT_PATCH_LENGTH = 64


@dataclass
class Segmenter:
    """The four parts of an inference bundle, run on one tile at a time. Validation and prediction both go through it.

    Args:
        inferer: a `SoftmaxInferer`, or a stock one that returns logits.
        postprocessing: as in `PostprocessingPipeline`.
        patch_size: that `network` was trained on. It sets the tiles' overlap, and the windows of a stock network.
    """

    network: nn.Module
    preprocessing: Preprocessd
    inferer: Inferer
    postprocessing: Any
    device: torch.device | str
    patch_size: Sequence[int] | None = None
    calibration: Calibration = field(default_factory=Calibration)
    trainable_network: nn.Module | None = None  # `network` before `optimize_for_inference`

    @property
    def example_shape(self) -> tuple[int, ...]:
        """(C, *spatial) of an input that the network accepts."""
        patch_size = self.patch_size or [DEFAULT_PATCH_LENGTH] * self.preprocessing.spatial_dims
        return self.preprocessing.input_channel_count, *patch_size

    @cached_property
    def class_count(self) -> int:
        """The number of the network's output channels."""
        example = torch.zeros(1, *self.example_shape, device=self.device)
        return SoftmaxInferer(amp=getattr(self.inferer, "amp", False))(example, self.network.to(self.device)).shape[1]

    @property
    def has_refinement(self) -> bool:
        """Whether the probabilities pass through `refine_probabilities`."""
        is_requested = PostprocessingPipeline(self.postprocessing).native_transform.refinement
        return is_requested and self.calibration.allows_refinement

    @property
    def temperature(self) -> float:
        """That of `calibration`, or 1 with refinement, which already softens a border that has no edge."""
        return 1.0 if self.has_refinement else self.calibration.temperature

    def optimize_for_inference(self) -> Segmenter:
        """Return a faster segmenter with a copy of the current weights."""
        amp = getattr(self.inferer, "amp", False)
        network = prepare_for_inference(self.network, self.example_shape, torch.device(self.device), amp)
        return replace(self, network=network, trainable_network=self.network)

    def __call__(
        self, image: Path | Scan, scribbles: np.ndarray | None = None, map_names: Collection[MapName] = ()
    ) -> Prediction:
        """Segment `image`. `scribbles` (S, H, W) fine-tune a copy of the network first, and override its prediction."""
        view = self.preprocessing.open_view(image if isinstance(image, Scan) else self.preprocessing.read(image))
        network = self.wrap_network(self.network.to(self.device))
        labels = None
        if scribbles is not None and scribbles.min() != IGNORE:
            labels = view.import_labels(scribbles)
            with seed_dropout(torch.device(self.device)):
                examples = list(self._collect_examples(view, labels, network))
            network = fine_tune_network(self.wrap_network(self.trainable_network or self.network), examples)
        (reducer,) = self._predict_tiles([view], network, self.inferer, map_names, labels)
        return self._finish_prediction(view, reducer, scribbles)

    def predict_batch(self, scans: Sequence[Scan], map_names: Collection[MapName] = ()) -> list[Prediction]:
        """Segment 2D `scans`, such as a video's frames, without test-time flips. Those of one size share a batch."""
        inferer = copy(self.inferer)
        inferer.flips = []  # type: ignore[attr-defined]
        network = self.wrap_network(self.network.to(self.device))
        predictions: list[Prediction] = []
        for _, group in groupby(map(self.preprocessing.open_view, scans), lambda view: (view.shape, view.grid_shape)):
            views = list(group)
            reducers = self._predict_tiles(views, network, inferer, map_names)
            predictions += map(self._finish_prediction, views, reducers, strict=True)
        return predictions

    def wrap_network(self, network: nn.Module) -> nn.Module:
        """Return `network` in a form that takes any size."""
        return SlidingWindowNetwork(network, self.patch_size) if self.patch_size and is_stock_part(network) else network

    def _predict_tiles(
        self,
        views: Sequence[ScanView],
        network: nn.Module,
        inferer: Inferer,
        map_names: Collection[MapName],
        labels: np.ndarray | None = None,
    ) -> list[TileReducer]:
        """Return the filled reducer of each of `views`, which have one size. `labels` bias the probabilities."""
        reducers = [self._create_reducer(view.shape, map_names) for view in views]
        with seed_dropout(torch.device(self.device)):
            for tile in self._split_view(views[0], PREDICTION_LIMITS):
                raise_if_cancelled()
                inputs = torch.cat([self._read_inputs(view, tile) for view in views])
                outputs = predict_probabilities(inferer, inputs, network).chunk(len(views))
                output_tile = self._get_output_tile(tile)
                tile_labels = None if labels is None else resize_tile_labels(labels, output_tile)
                for reducer, image, output in zip(reducers, inputs.chunk(len(views)), outputs, strict=True):
                    probabilities = self._adjust_probabilities(output, image, tile_labels)
                    reducer.add_tile(probabilities, output_tile)
                del outputs, output, probabilities  # before the next tile's are allocated
        return reducers

    def _create_reducer(self, shape: tuple[int, ...], map_names: Collection[MapName]) -> TileReducer:
        native_transform = PostprocessingPipeline(self.postprocessing).native_transform
        has_confidence_levels = native_transform.has_confidence_filter(shape)
        return TileReducer(shape, self.class_count, map_names, self.temperature, has_confidence_levels)

    def _adjust_probabilities(self, output: Tensor, image: Tensor, labels: np.ndarray | None) -> Tensor:
        """Return one tile's `output` as (classes, s, h, w), refined on the network's input and biased by `labels`."""
        probabilities = self._convert_to_volume(output)
        if self.has_refinement:
            if labels is not None:  # so that a correction spreads to the edges of its region
                probabilities = apply_scribble_bias(probabilities, labels)
            probabilities = refine_probabilities(probabilities[None], self._convert_to_volume(image)[None])[0]
        return probabilities if labels is None else apply_scribble_bias(probabilities, labels)

    def _split_view(self, view: ScanView, limits: Mapping[int, TileLimits]) -> list[Tile]:
        spatial_dims = self.preprocessing.spatial_dims
        margins = [round(MARGIN_FRACTIONS[spatial_dims] * length) for length in self.example_shape[1:]]
        channel_count = max(self.class_count, self.preprocessing.input_channel_count)
        pixel_limit = limits[spatial_dims].value_count // channel_count
        max_pixel_count = min(limits[spatial_dims].pixel_count, pixel_limit)
        batch_pixel_count = min(get_pixels_per_batch(torch.device(self.device)), pixel_limit)
        return self.preprocessing.split_view(view, margins, max_pixel_count, batch_pixel_count)

    def _read_inputs(self, view: ScanView, tile: Tile) -> Tensor:
        """Return the network's batch for `tile`: one volume, or the slices of its core."""
        image = view.read_tile(tile).to(self.device)
        if self.preprocessing.spatial_dims == 3:
            return image[None]
        slices = tile.locate_core(tile.grid_shape)[0]
        return stack_neighbor_slices(image, range(slices.start, slices.stop), self.preprocessing.neighbors)

    def _get_output_tile(self, tile: Tile) -> Tile:
        """Return the part of `tile` that the network's output covers."""
        if self.preprocessing.spatial_dims == 3:
            return tile
        slices = tile.core[0]
        return Tile(tile.core, (slices, *tile.region[1:]), (slices.stop - slices.start, *tile.grid_shape[1:]))

    def _convert_to_volume(self, batch: Tensor) -> Tensor:
        """Return the network's output for one tile as (classes, s, h, w)."""
        return batch[0] if self.preprocessing.spatial_dims == 3 else batch.transpose(0, 1)

    def _collect_examples(self, view: ScanView, labels: np.ndarray, network: nn.Module) -> Iterator[GuidanceExample]:
        """Yield the network's inputs that have scribbles: slices of tiles in 2D, and tiles in 3D."""
        tiles = self._split_view(view, GUIDANCE_LIMITS)
        if self.preprocessing.spatial_dims == 2:
            tiles = [tile for whole_tile in tiles for tile in whole_tile.split_slices(self.preprocessing.neighbors)]
        labeled_tiles = [tile for tile in tiles if labels[tile.core].min() != IGNORE]
        for tile in sample_uniform_subset(labeled_tiles, MAX_EXAMPLE_COUNT):
            inputs = self._read_inputs(view, tile)
            label = torch.tensor(resize_tile_labels(labels, self._get_output_tile(tile)), device=self.device)
            probabilities = predict_probabilities(self.inferer, inputs, network)
            yield GuidanceExample(inputs, label.view(1, 1, *inputs.shape[2:]), probabilities.half())

    def _finish_prediction(
        self, view: ScanView, reducer: TileReducer, scribbles: np.ndarray | None = None
    ) -> Prediction:
        if reducer.mask.size > MAX_FLOAT32_MAP_PIXEL_COUNT:
            release_freed_memory()  # the tiles' blocks are too small for the arrays that follow
        mask = view.export_map(reducer.mask)
        # A pixel that the preprocessing has cropped away is background, with probability 1.
        maps = {
            name: view.export_map(values, fill_value=int(name in ("confidence", BACKGROUND)))
            for name, values in reducer.maps.items()
        }
        blocks = list(iterate_blocks(mask.shape)) if "confidence" in maps else []
        compressed_blocks = [zlib.compress(mask[block].tobytes(), level=1) for block in blocks]
        if scribbles is not None:
            np.copyto(mask, scribbles, where=scribbles != IGNORE)
        confidence_levels = None if reducer.confidence_levels is None else view.export_map(reducer.confidence_levels)
        mask = PostprocessingPipeline(self.postprocessing)(mask, self.class_count, scribbles, confidence_levels)
        for block, compressed_block in zip(blocks, compressed_blocks, strict=True):
            # A pixel whose class has changed has at most the remaining probability.
            confidence = maps["confidence"][block]
            network_mask = np.frombuffer(zlib.decompress(compressed_block), np.uint8).reshape(confidence.shape)
            np.subtract(1, confidence, out=confidence, where=mask[block] != network_mask)
        anomaly = self.calibration.describe_anomaly(view)
        case_uncertainty = 1.0 if anomaly else reducer.statistics.compute_expected_dice_loss()
        return Prediction(view.scan, mask, maps, case_uncertainty, reducer.statistics.compute_expected_dice(), anomaly)
