"""Calls to servers that may never answer."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

POLL_SECONDS = 0.1


class BackgroundCaller:
    """Makes calls in order on one daemon thread.

    Unlike a `ThreadPoolExecutor`, it lets the process exit while a call is blocked, whatever the retries and timeouts
    of the library that makes it.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future]] = SimpleQueue()
        self._call_start_time: float | None = None
        threading.Thread(target=self._process_queue, daemon=True).start()

    def submit_call[T](self, function: Callable[[], T]) -> Future[T]:
        """Queue `function`, and return the future of its result or exception."""
        future: Future[T] = Future()
        self._queue.put((function, future))
        return future

    def is_blocked(self, timeout_seconds: float) -> bool:
        """Return whether the current call has lasted more than `timeout_seconds`."""
        start_time = self._call_start_time
        return start_time is not None and time.monotonic() - start_time > timeout_seconds

    def wait_for_call(self, future: Future, timeout_seconds: float) -> bool:
        """Wait until `future` is done, or until one call has lasted `timeout_seconds`. Return whether it is done."""
        while not future.done() and not self.is_blocked(timeout_seconds):
            wait([future], POLL_SECONDS)
        return future.done()

    def _process_queue(self) -> None:
        while True:
            function, future = self._queue.get()
            self._call_start_time = time.monotonic()
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)
            self._call_start_time = None
