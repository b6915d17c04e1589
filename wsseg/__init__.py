"""Medical image segmentation from scribbles."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wsseg.api import CancelledError, ConsoleProgress, InputError, Model, ProgressCallback, Result, load, train

__all__ = ["CancelledError", "ConsoleProgress", "InputError", "Model", "ProgressCallback", "Result", "load", "train"]
__version__ = "0.1.0"

# Users hold patient data, so the libraries' telemetry is turned off.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    """Import the API on first use, so that commands that need no PyTorch start at once."""
    if name not in __all__:
        raise AttributeError(f"module 'wsseg' has no attribute {name!r}")
    return getattr(import_module("wsseg.api"), name)
