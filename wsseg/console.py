"""Terminal output, for a process whose main program is a wsseg command."""

import logging
import sys
from types import TracebackType

from tqdm import tqdm

from wsseg.errors import find_input_error
from wsseg.progress import ProgressCallback, set_progress_callback

TERMINAL_REFRESH_SECONDS = 0.2
LOG_FILE_REFRESH_SECONDS = 30


class ConsoleProgress(ProgressCallback):
    """Prints messages to stdout, and warnings and a progress bar to stderr.

    Example:
        >>> wsseg.train("DATA", "runs/first", progress=wsseg.ConsoleProgress())
    """

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def report_progress(self, task: str, fraction: float, detail: str = "") -> None:
        if self._bar is None:
            self._bar = tqdm(
                desc=task,
                total=1.0,
                initial=fraction,
                bar_format="{l_bar}{bar}| {elapsed}, {remaining} left{postfix}",
                mininterval=TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS,
                maxinterval=2 * LOG_FILE_REFRESH_SECONDS,
                miniters=0,
            )
        self._bar.set_description(task, refresh=False)
        self._bar.set_postfix_str(detail, refresh=False)
        self._bar.update(fraction - self._bar.n)
        if fraction >= 1:
            self.close()

    def report_message(self, message: str, level: int = logging.INFO) -> None:
        self.close()
        if level >= logging.WARNING:
            print(f"wsseg: warning: {message}", file=sys.stderr, flush=True)
        else:
            print(message, flush=True)

    def close(self) -> None:
        """End the progress bar's line, so that other output can follow."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def configure_console() -> None:
    """Print progress and messages, and an `InputError` without its traceback, for the rest of the process."""
    set_progress_callback(ConsoleProgress())
    sys.excepthook = _print_concise_exception


def is_main_module(module_name: str) -> bool:
    """Return whether the process was started as `python -m module_name`."""
    main_spec = getattr(sys.modules["__main__"], "__spec__", None)
    return main_spec is not None and main_spec.name.removesuffix(".__main__") == module_name


def _print_concise_exception(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    input_error = find_input_error(error)
    if input_error:
        print(f"wsseg: {input_error}", file=sys.stderr)
    elif isinstance(error, KeyboardInterrupt):
        print("wsseg: interrupted", file=sys.stderr)
    else:
        sys.__excepthook__(error_type, error, traceback)
