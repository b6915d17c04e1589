"""Progress, messages and cancellation. The library never prints: it calls the current `ProgressCallback`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

logger = logging.getLogger("wsseg")
logger.addHandler(logging.NullHandler())


class CancelledError(KeyboardInterrupt):
    """`ProgressCallback.is_cancelled` returned true. A training has saved its checkpoint, and can be resumed."""


class ProgressCallback(Protocol):
    """Receives a job's progress and messages, and can cancel it. A subclass inherits methods that do nothing.

    Example:
        >>> class StopAtHalf(wsseg.ProgressCallback):
        ...     fraction = 0.0
        ...     def report_progress(self, task, fraction, detail=""):
        ...         self.fraction = fraction
        ...     def is_cancelled(self):
        ...         return self.fraction >= 0.5
        >>> wsseg.train("DATA", "runs/first", progress=StopAtHalf())
    """

    def report_progress(self, task: str, fraction: float, detail: str = "") -> None:
        """Receive the completed `fraction` of the job, from 0 to 1. `task` names its stage; 1 ends the job."""
        return

    def report_message(self, message: str, level: int = logging.INFO) -> None:
        """Receive a message for the user, at a level of `logging`."""
        return

    def is_cancelled(self) -> bool:
        """Return whether the job should stop after its current step or file, with `CancelledError`."""
        return False


class SilentProgress(ProgressCallback):
    """The default callback, which ignores everything."""


_current_callback: ContextVar[ProgressCallback] = ContextVar("progress_callback")


def get_progress_callback() -> ProgressCallback:
    """Return the callback of the current thread or task."""
    return _current_callback.get(SilentProgress())


def set_progress_callback(callback: ProgressCallback) -> None:
    """Make `callback` current for the rest of this thread or task."""
    _current_callback.set(callback)


@contextmanager
def use_progress_callback(callback: ProgressCallback | None) -> Iterator[None]:
    """Make `callback` current inside the block. None keeps the current one."""
    with _current_callback.set(callback or get_progress_callback()):
        yield


def report_message(message: str, level: int = logging.INFO) -> None:
    """Send `message` to the logger `wsseg` and to the current callback."""
    logger.log(level, "%s", message.strip())
    get_progress_callback().report_message(message, level)


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the current callback asks for it."""
    if get_progress_callback().is_cancelled():
        raise CancelledError
