"""The names that `import wsseg` provides."""

from pathlib import Path
from typing import Any

from wsseg.console import ConsoleProgress
from wsseg.errors import InputError
from wsseg.experiment.model import Model, Result, load
from wsseg.experiment.workflows import train_model
from wsseg.io.discovery import PathLike
from wsseg.progress import CancelledError, ProgressCallback, use_progress_callback

__all__ = ["CancelledError", "ConsoleProgress", "InputError", "Model", "ProgressCallback", "Result", "load", "train"]


def train(
    data: PathLike,
    out: PathLike,
    *,
    method: PathLike | None = None,
    bundle: str | None = None,
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    fold: int | None = None,
    seed: int | None = None,
    log_model: bool = False,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Model:
    """Train a run in the directory `out` on the data set in `data`, as `wsseg train` does, and return its model.

    Args:
        method, bundle, recipe, minutes, steps, fold, seed, log_model: as the command's options of the same names.
        progress: receives progress and messages, and can cancel. By default nothing is printed.
        settings: overrides of any other config id, as with `--set`.

    Raises:
        InputError: for errors in the data or the settings.
        CancelledError: if `progress` cancels. Continue with `resume=True`.

    Example:
        >>> model = wsseg.train("DATA", "runs/first", minutes=10, progress=wsseg.ConsoleProgress())
    """
    options = {"minutes": minutes, "steps": steps, "fold": fold, "seed": seed}
    settings |= {id: value for id, value in options.items() if value is not None}
    with use_progress_callback(progress):
        train_model(Path(data), Path(out), method, bundle, recipe, log_model, **settings)
    return load(out)
