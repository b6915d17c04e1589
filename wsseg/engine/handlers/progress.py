"""Reporting a training's progress."""

from ignite.engine import Events

from wsseg.engine.trainer import Trainer
from wsseg.progress import get_progress_callback


class ProgressHandler:
    """Sends the stage, the used fraction of the budget, the step and the loss to the current `ProgressCallback`."""

    def attach(self, trainer: Trainer) -> None:
        """Register the handler's events on `trainer`."""
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._report_progress)

    def _report_progress(self, trainer: Trainer) -> None:
        detail = f"step {trainer.state.iteration}, loss {sum(trainer.loss_terms.values()):.3f}"
        get_progress_callback().report_progress(trainer.stage.name, trainer.budget_fraction, detail)
