"""Scoring held-out cases during and after training."""

import math
import time
from dataclasses import replace
from statistics import median

from ignite.engine import Events

from wsseg.engine.events import RunEvents
from wsseg.engine.trainer import Trainer
from wsseg.evaluation import average_by_set
from wsseg.evaluation.preview import render_preview
from wsseg.evaluation.scorer import Scorer
from wsseg.inference import SoftmaxInferer
from wsseg.inference.part_validation import validate_segmenter
from wsseg.visualization import sample_uniform_subset

VALIDATION_INTERVAL_COUNT = 10  # equal parts of the budget
MIN_STEPS_PER_INTERVAL = 10
VALIDATION_SLICE_COUNT = 40
VALIDATION_PIXEL_COUNT = 1_500_000  # on the network's grid
TIMED_CASE_COUNT = 3
PREVIEW_CASE_COUNT = 4


class ValidationHandler:
    """Scores a subset of the held-out cases during training, and all of them after it. It selects nothing."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._cases = [case for cases in scorer.held_out.values() for case in cases]
        self._last_interval = 0

    def attach(self, trainer: Trainer) -> None:
        """Register the handler's events on `trainer`."""
        validate_segmenter(self._scorer.segmenter, len(self._scorer.classes))
        if self._cases:
            trainer.budget.reserve_cases(len(self._cases) + PREVIEW_CASE_COUNT)
            trainer.add_event_handler(Events.STARTED, self._select_validation_subset)
            trainer.add_event_handler(Events.STARTED, self._measure_seconds_per_case)
            trainer.add_event_handler(Events.ITERATION_COMPLETED, self._score_validation_subset)
            trainer.add_event_handler(RunEvents.SCORING_REQUESTED, self._score_all_cases)

    def _select_validation_subset(self) -> None:
        view = self._scorer.segmenter.preprocessing.open_view(self._cases[0].read_image())
        case_count = min(VALIDATION_SLICE_COUNT // view.shape[0], VALIDATION_PIXEL_COUNT // math.prod(view.grid_shape))
        self._validation_subset = sample_uniform_subset(self._cases, max(1, case_count))

    def _measure_seconds_per_case(self, trainer: Trainer) -> None:
        if not trainer.budget.has_time_limit():
            return
        segmenter = self._scorer.segmenter.optimize_for_inference()
        durations = []
        for case in sample_uniform_subset(self._cases, TIMED_CASE_COUNT):
            start_time = time.monotonic()
            list(self._scorer.score_case(segmenter, case))
            durations.append(time.monotonic() - start_time)
        trainer.budget.set_seconds_per_case(median(durations))

    def _score_validation_subset(self, trainer: Trainer) -> None:
        interval = int(trainer.budget_fraction * VALIDATION_INTERVAL_COUNT)
        is_due = self._last_interval < interval < VALIDATION_INTERVAL_COUNT
        if not (is_due and trainer.stage.is_segmenter and trainer.state.iteration >= MIN_STEPS_PER_INTERVAL * interval):
            return
        self._last_interval = interval
        segmenter = replace(self._scorer.segmenter, network=trainer.stage.network, inferer=SoftmaxInferer())
        metrics = Scorer(segmenter, {"": self._validation_subset}, self._scorer.classes)()
        trainer.outputs.validation_metrics = average_by_set(metrics).iloc[0].dropna().to_dict()
        trainer.fire_event(RunEvents.VALIDATED)

    def _score_all_cases(self, trainer: Trainer) -> None:
        segmenter = replace(self._scorer.segmenter, calibration=trainer.outputs.calibration)
        trainer.outputs.metrics = replace(self._scorer, segmenter=segmenter)()
        preview_cases = sample_uniform_subset(self._cases, PREVIEW_CASE_COUNT)
        trainer.outputs.preview = render_preview(segmenter, preview_cases, self._scorer.classes)
