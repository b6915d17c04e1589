"""The events through which the trainer and its handlers communicate, and the results that they pass.

Handlers never call or modify each other, so their order in a config's list does not matter.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from ignite.engine import EventEnum
from PIL import Image

from wsseg.inference.calibration import Calibration


class RunEvents(EventEnum):
    """The phases of a training, besides Ignite's own events.

    The trainer fires `RUN_OPENED` before the handlers of `Events.STARTED`, and `RESUMPTION_REQUESTED` after them.
    After the last step it fires `FINAL_EVENTS` in order, before `Events.COMPLETED`.
    """

    RUN_OPENED = "run_opened"  # write the configs, and set `outputs.train_config`
    RESUMPTION_REQUESTED = "resumption_requested"  # load any checkpoint, over weights that other handlers have loaded
    VALIDATED = "validated"  # fired by a handler that has set `outputs.validation_metrics`
    LAST_STEP_COMPLETED = "last_step_completed"  # save the state from which the next phases can be repeated
    WEIGHTS_FINALIZED = "weights_finalized"  # save the weights
    CALIBRATION_REQUESTED = "calibration_requested"  # set `outputs.calibration`
    SCORING_REQUESTED = "scoring_requested"  # set `outputs.metrics` and `outputs.preview`
    RESULTS_COMPUTED = "results_computed"  # write `outputs` to the run
    RESULTS_WRITTEN = "results_written"  # the run's files are complete


FINAL_EVENTS = (
    RunEvents.LAST_STEP_COMPLETED,
    RunEvents.WEIGHTS_FINALIZED,
    RunEvents.CALIBRATION_REQUESTED,
    RunEvents.SCORING_REQUESTED,
    RunEvents.RESULTS_COMPUTED,
    RunEvents.RESULTS_WRITTEN,
)


@dataclass
class RunOutputs:
    """What handlers have produced so far, as `trainer.outputs`. Each attribute has one writer.

    Attributes:
        dataset_directory: the location of the data, which `train_config` omits.
        train_config: the content of the run's `train.json`.
        validation_metrics: the latest means over the validation subset.
        calibration: fitted to the training cases.
        metrics: a row for each held-out set, case and class.
        preview: a montage of some held-out cases.
    """

    dataset_directory: Path | None = None
    train_config: dict[str, Any] = field(default_factory=dict)
    validation_metrics: dict[str, float] = field(default_factory=dict)
    calibration: Calibration = field(default_factory=Calibration)
    metrics: pd.DataFrame | None = None
    preview: Image.Image | None = None
