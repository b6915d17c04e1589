"""Saving and loading tensors."""

from pathlib import Path

import torch
from torch import nn

from wsseg.errors import InputError
from wsseg.hardware import convert_to_channels_last
from wsseg.io.atomic import write_atomically
from wsseg.io.discovery import PathLike
from wsseg.run_directory import RunDirectory


def save_tensors(content: object, path: Path) -> None:
    """Write `content` with `torch.save`, atomically."""
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} cannot be written. Free some disk space, and continue with --resume.") from error


def load_weights(network: nn.Module, bundle_root: PathLike) -> nn.Module:
    """Load the weights of the run in `bundle_root` into `network`, strictly and without unpickling code.

    Returns:
        `network`, channels-last and in evaluation mode.
    """
    run = RunDirectory.from_path(bundle_root)
    run.validate_for_inference()
    try:
        network.load_state_dict(torch.load(run.weights_path, map_location="cpu", weights_only=True))
    except Exception as error:  # a damaged file, pickled code and another network's weights raise different types
        raise InputError(
            f"{run.weights_path} does not hold plain weights for this network. Copy the run again."
        ) from error
    return convert_to_channels_last(network).eval()
