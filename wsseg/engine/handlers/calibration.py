"""Fitting a run's `Calibration` to its training cases."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from ignite.engine import Events
from torch import Tensor
from torch.utils.data import default_collate

from wsseg.data import Split
from wsseg.engine.dataset import PatchDataset
from wsseg.engine.events import RunEvents
from wsseg.engine.sampler import PatchSampler
from wsseg.engine.trainer import Trainer
from wsseg.inference import Segmenter
from wsseg.inference.calibration import Calibration
from wsseg.inference.inferers import predict_probabilities, seed_dropout
from wsseg.inference.input_distribution import InputDistribution, ScanSummary
from wsseg.inference.temperature import choose_temperature, compute_border_slopes
from wsseg.transforms.refinement import RefinementTrial
from wsseg.visualization import sample_uniform_subset

MAX_CASE_COUNT = 64
MIN_CASE_COUNT = 8
MAX_READ_VALUE_COUNT = 2**28  # over all cases, unless that leaves fewer than MIN_CASE_COUNT
PATCH_PIXEL_COUNT = 2**19  # over all patches that the network predicts
MIN_PATCH_COUNT = 4
MAX_PATCH_COUNT = 96


class CalibrationHandler:
    """Fits the input distribution before the first step and the rest after the last, to training cases alone."""

    def __init__(self, split: Split, segmenter: Segmenter) -> None:
        self._cases = split.train
        self._segmenter = segmenter

    def attach(self, trainer: Trainer) -> None:
        """Register the handler's events on `trainer`."""
        trainer.add_event_handler(Events.STARTED, self._fit_input_distribution)
        trainer.add_event_handler(RunEvents.CALIBRATION_REQUESTED, self._publish_calibration)

    def _fit_input_distribution(self) -> None:
        value_count = self._cases[0].read_image().pixels.size
        case_count = min(max(MAX_READ_VALUE_COUNT // value_count, MIN_CASE_COUNT), MAX_CASE_COUNT)
        summaries = [
            ScanSummary.from_view(self._segmenter.preprocessing.open_view(case.read_image()))
            for case in sample_uniform_subset(self._cases, case_count)
        ]
        self._input_distribution = InputDistribution.fit_summaries(summaries)

    def _publish_calibration(self, trainer: Trainer) -> None:
        calibration = Calibration(input_distribution=self._input_distribution)
        # Dense masks show the network where borders lie, so it needs neither a temperature nor refinement.
        if trainer.dataset.labels == "scribbles":
            calibration = self._fit_borders(calibration, trainer.dataset)
        trainer.outputs.calibration = calibration

    def _fit_borders(self, calibration: Calibration, dataset: PatchDataset) -> Calibration:
        """Return `calibration` with the temperature and the result of the refinement's trial."""
        segmenter = self._segmenter.optimize_for_inference()
        image, label = _sample_patches(dataset, segmenter.example_shape[1:], segmenter.device)
        with seed_dropout(image.device):
            probabilities = predict_probabilities(segmenter.inferer, image, segmenter.wrap_network(segmenter.network))
        trial = RefinementTrial().to(image.device)
        trial.add_batch(probabilities, image, label)
        temperature = choose_temperature(compute_border_slopes(probabilities))
        return replace(calibration, temperature=temperature, allows_refinement=trial.has_passed)


def _sample_patches(
    dataset: PatchDataset, patch_size: Sequence[int], device: torch.device | str
) -> tuple[Tensor, Tensor]:
    """Return the images and the labels of some labeled patches, without augmentation."""
    patch_count = min(max(PATCH_PIXEL_COUNT // math.prod(patch_size), MIN_PATCH_COUNT), MAX_PATCH_COUNT)
    sampler = PatchSampler(dataset, patch_size, margin=0)
    rng = np.random.default_rng(0)
    item_indices = rng.choice(dataset.labeled_indices, patch_count).tolist()
    batch = default_collate([sampler.sample_region(index, rng) for index in item_indices])
    return batch["image"].to(device), batch["label"].to(device)
