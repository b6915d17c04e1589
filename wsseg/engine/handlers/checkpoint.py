"""Saving a training's complete state, and resuming from it."""

import signal
import threading
import time
from typing import Any

import torch
from ignite.engine import Events
from torch.distributed import ReduceOp

from wsseg.engine.distributed import all_reduce_tensor, get_rank
from wsseg.engine.events import RunEvents
from wsseg.engine.trainer import Trainer
from wsseg.engine.weights import save_tensors
from wsseg.errors import InputError
from wsseg.progress import CancelledError, get_progress_callback, report_message
from wsseg.run_directory import RunDirectory


class CheckpointHandler:
    """Saves a checkpoint every `seconds`, after the last step, and after a step that is interrupted or cancelled.

    SIGINT and SIGTERM interrupt; a second signal stops at once. Training resumes from the run's checkpoint if it has
    one. The checkpoint is deleted when the run is finished. MONAI's `CheckpointSaver` would lack the stage, the used
    budget and the sampler's position, without which a resumed run differs from an uninterrupted one.
    """

    on_every_rank = True

    def __init__(self, run: RunDirectory, seconds: float = 60.0) -> None:
        self._path = run.checkpoint_path
        self._interval_seconds = seconds
        self._is_interrupted = False
        self._previous_signal_handlers: dict[signal.Signals, Any] = {}

    def attach(self, trainer: Trainer) -> None:
        """Register the handler's events on `trainer`."""
        trainer.add_event_handler(RunEvents.RESUMPTION_REQUESTED, self._restore_checkpoint)
        trainer.add_event_handler(Events.STARTED, self._install_signal_handlers)
        trainer.add_event_handler(Events.GET_BATCH_STARTED, self._save_periodic_checkpoint)
        trainer.add_event_handler(RunEvents.LAST_STEP_COMPLETED, self._save_final_checkpoint)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, lambda *_: self._restore_signal_handlers())
        if get_rank() == 0:
            trainer.add_event_handler(RunEvents.RESULTS_WRITTEN, lambda: self._path.unlink(missing_ok=True))

    def _restore_checkpoint(self, trainer: Trainer) -> None:
        self._last_save_time = time.monotonic()
        if not self._path.exists():
            return
        try:
            checkpoint = torch.load(self._path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file and pickled code raise different types
            raise InputError(f"{self._path} cannot be read. Delete it to train from the start.") from error
        trainer.load_checkpoint(checkpoint)

    def _install_signal_handlers(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                self._previous_signal_handlers[signal_number] = signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, *_: object) -> None:
        self._is_interrupted = True
        self._restore_signal_handlers()

    def _restore_signal_handlers(self) -> None:
        for signal_number, handler in self._previous_signal_handlers.items():
            signal.signal(signal_number, handler)

    def _save_periodic_checkpoint(self, trainer: Trainer) -> None:
        is_stopping = self._is_stop_requested()
        if is_stopping or time.monotonic() - self._last_save_time >= self._interval_seconds:
            self._save_checkpoint(trainer)
        if is_stopping:
            self._stop_training(trainer)

    def _save_final_checkpoint(self, trainer: Trainer) -> None:
        """From here on a signal takes effect at once, and resuming repeats only what follows the last step."""
        self._save_checkpoint(trainer)
        self._restore_signal_handlers()
        if self._is_stop_requested():
            self._stop_training(trainer)

    def _is_stop_requested(self) -> bool:
        """Return the same answer on every rank."""
        is_requested = self._is_interrupted or get_progress_callback().is_cancelled()
        return bool(all_reduce_tensor(torch.tensor(int(is_requested)), ReduceOp.MAX))

    def _save_checkpoint(self, trainer: Trainer) -> None:
        if get_rank() == 0 and all(parameter.isfinite().all() for parameter in trainer.method.parameters()):
            save_tensors(trainer.create_checkpoint(), self._path)
            self._last_save_time = time.monotonic()

    def _stop_training(self, trainer: Trainer) -> None:
        report_message(f"Stopped after step {trainer.state.iteration}. Repeat the command with --resume to continue.")
        raise KeyboardInterrupt if self._is_interrupted else CancelledError
