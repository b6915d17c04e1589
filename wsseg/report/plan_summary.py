"""The default recipe's plan as `wsseg check` prints it: each choice with its reason."""

from collections.abc import Iterator, Sequence

import numpy as np

from wsseg.data.case import DatasetManifest
from wsseg.data.fingerprint import CaseFingerprint
from wsseg.data.intensity import IntensityNormalization
from wsseg.data.symmetry import find_one_sided_classes
from wsseg.planning import CPU_LIMITS, Plan, derive_plan, find_encoder_obstacle

FLIP_NAMES = ("up-down", "left-right")


def format_plan_lines(manifest: DatasetManifest, fingerprints: Sequence[CaseFingerprint]) -> Iterator[str]:
    """Yield the plan for a CPU of the training cases that have `fingerprints`."""
    plan = derive_plan(fingerprints, is_gpu=False, channel_names=manifest.channel_names)
    yield "Plan, for a CPU:"
    yield f"  Resolution:  {_describe_resolution(plan, fingerprints)}"
    patch_text = " by ".join(map(str, plan.patch_size))
    yield f"  Patches:     {patch_text}, {plan.batch_size} a batch: the foreground with context, at a bounded cost"
    yield f"  Intensities: {'; '.join(dict.fromkeys(map(_describe_normalization, plan.intensity_normalization)))}"
    yield f"  Flips:       {_describe_flips(plan, fingerprints, manifest.class_names)}"
    if any(fingerprint.shape[0] > 1 for fingerprint in fingerprints):
        yield f"  Slices:      {_describe_slices(plan)}"
    first_case = fingerprints[0]
    obstacle = find_encoder_obstacle(plan.patch_size, first_case.shape[0], plan.channel_count, plan.has_large_objects)
    choice = f"from scratch: {obstacle}" if obstacle else "with a pretrained encoder: the objects are large, in 2D"
    yield f"  Network:     a U-Net {choice}"


def _describe_slices(plan: Plan) -> str:
    if plan.neighbor_count:
        return f"2D, with {plan.neighbor_count} neighbors on each side: slices are about as close as pixels"
    return "2D, one at a time: slices are few, or not known to be as close as pixels"


def _describe_resolution(plan: Plan, fingerprints: Sequence[CaseFingerprint]) -> str:
    choice = "full" if plan.scale == 1 else f"{plan.scale:.0%}"
    if plan.spacing:
        choice += f", {plan.spacing:g} mm a pixel"
    object_lengths = [fingerprint.object_length for fingerprint in fingerprints if fingerprint.object_length]
    if not object_lengths:
        return f"{choice}: no scribble marks an object"
    return (
        f"{choice}: objects are about {np.median(object_lengths):.0f} pixels long, "
        f"and {CPU_LIMITS.max_object_length} suffice"
    )


def _describe_normalization(normalization: IntensityNormalization) -> str:
    if normalization["kind"] == "full_range":
        return "as stored: the images are 8-bit RGB"
    bounds = f"{normalization['lower']:g} to {normalization['upper']:g}"
    if normalization["kind"] == "hounsfield":
        return f"{bounds} HU: a CT, with this range around its foreground scribbles"
    return f"each scan's percentiles {bounds}: the values have no fixed unit"


def _describe_flips(plan: Plan, fingerprints: Sequence[CaseFingerprint], class_names: Sequence[str]) -> str:
    choice = " and ".join(FLIP_NAMES[axis] for axis in plan.flip_axes) or "none"
    for axis in reversed(range(len(FLIP_NAMES))):
        class_indices = find_one_sided_classes([fingerprint.class_positions for fingerprint in fingerprints], axis)
        if class_indices:
            first_name, *other_names = (repr(class_names[index]) for index in class_indices)
            reference = other_names[0] if other_names else "the image"
            return f"{choice}: {first_name} keeps to one side of {reference}, {FLIP_NAMES[axis]}"
    return f"{choice}: no class keeps to one side"
