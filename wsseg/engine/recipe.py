"""The default recipe's plan and choice of network."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from wsseg.data import Split, validate_split
from wsseg.data.case import LabelKind
from wsseg.data.fingerprint import choose_channel_count, compute_fingerprints
from wsseg.errors import InputError
from wsseg.networks.pretrained_weights import fetch_hub_weights
from wsseg.planning import Plan, SpatialDims, derive_plan, find_encoder_obstacle
from wsseg.progress import report_message

DEFAULT_ENCODER = "convnext_tiny.fb_in22k"
LONG_BUDGET_MINUTES = 30
LONG_BUDGET_STEPS = 50_000


def make_plan(
    split: Split,
    labels: LabelKind,
    device: str | torch.device,
    spatial_dims: SpatialDims | None = None,
    max_spatial_dims: SpatialDims = 3,
) -> Plan:
    """Validate the data, and derive the settings from its training cases.

    Args:
        spatial_dims: of the network. By default it is 2.
        max_spatial_dims: 2 for a method whose network is 2D by its paper.
    """
    fingerprints = validate_split(split, labels)
    if labels == "mask" and any(case.scribbles for case in split.train):
        # Plan from the scribbles here too, so that every method gets the same plan.
        scribble_fingerprints, _ = compute_fingerprints(split.train, "scribbles")
        fingerprints = list(scribble_fingerprints.values()) or fingerprints
    if spatial_dims == 3 and max_spatial_dims == 2:
        report_message("This method's network is 2D by its paper, so it takes each volume by slices.")
        spatial_dims = 2
    if spatial_dims == 3 and all(fingerprint.shape[0] == 1 for fingerprint in fingerprints):
        raise InputError("spatial_dims is 3, but every training case is a 2D image. Set spatial_dims to 2.")
    is_gpu = torch.device(device).type == "cuda"
    return derive_plan(fingerprints, is_gpu, spatial_dims or 2, split.manifest.channel_names)


def count_channels(split: Split, labels: LabelKind) -> int:
    """Return the channel count that keeps the channels of every training case."""
    return choose_channel_count(validate_split(split, labels))


def choose_encoder(
    split: Split, crop: Sequence[int], pretrained: bool | str | Path | None, has_large_objects: bool = True
) -> str | None:
    """Return a timm encoder, or None if `find_encoder_obstacle` finds a reason to train from scratch.

    Args:
        crop: the patch size in pixels.
        pretrained: any value but None decides by itself. With None, weights that cannot be downloaded give None.
        has_large_objects: as in `Plan`.
    """
    if pretrained is not None:
        return DEFAULT_ENCODER if pretrained else None
    image = split.train[0].read_image()
    if find_encoder_obstacle(crop, image.shape[0], image.channel_count, has_large_objects):
        return None
    try:
        fetch_hub_weights(f"timm/{DEFAULT_ENCODER}")
    except Exception:  # the hub and the HTTP client each have their own exception types
        report_message(
            f"The weights of {DEFAULT_ENCODER} cannot be downloaded, so the network trains from scratch, and less "
            "well. To supply them, pass --pretrained DIRECTORY.",
            logging.WARNING,
        )
        return None
    report_message(f"The network starts from the pretrained encoder {DEFAULT_ENCODER}.")
    return DEFAULT_ENCODER


def choose_width(device: str | torch.device, minutes: float | None, steps: int | None) -> int:
    """Return the channel count of the network's finest level. A short budget on a CPU trains a narrow network best."""
    if torch.device(device).type == "cuda":
        return 64
    is_long_budget = (minutes or 0) >= LONG_BUDGET_MINUTES or (steps or 0) >= LONG_BUDGET_STEPS
    return 48 if is_long_budget else 32
