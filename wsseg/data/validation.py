"""The errors in a split's files that would stop training or evaluation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from wsseg.data.case import Case, LabelKind
from wsseg.data.fingerprint import GRAY_OR_RGB_COUNTS, CaseFingerprint, compute_fingerprints, count_labeled_pixels
from wsseg.data.split import Split
from wsseg.errors import raise_input_errors


def validate_split(split: Split, label_kind: LabelKind) -> list[CaseFingerprint]:
    """Return the training cases' fingerprints, or raise every error that would stop training or evaluation.

    Only the `label_kind` labels of the training cases are read, and both kinds of the held-out cases.
    """
    fingerprints_by_name, error_messages = compute_fingerprints(split.train, label_kind)
    fingerprints = list(fingerprints_by_name.values())
    if not error_messages:
        error_messages += find_missing_class_errors(split, fingerprints, label_kind)
    held_out_cases = split.held_out_cases
    masked_fingerprints, mask_errors = compute_fingerprints([case for case in held_out_cases if case.mask], "mask")
    scribbled_fingerprints, scribble_errors = compute_fingerprints(
        [case for case in held_out_cases if case.scribbles], "scribbles"
    )
    all_fingerprints = fingerprints_by_name | masked_fingerprints | scribbled_fingerprints
    error_messages += find_channel_errors(split.manifest.cases, all_fingerprints)
    raise_input_errors([*split.manifest.error_messages, *error_messages, *mask_errors, *scribble_errors])
    return fingerprints


def find_missing_class_errors(
    split: Split, training_fingerprints: Sequence[CaseFingerprint], label_kind: LabelKind
) -> Iterator[str]:
    """Yield an error message for each class without a labeled pixel in the training cases, or one if all lack it."""
    manifest = split.manifest
    label_noun = "scribble" if label_kind == "scribbles" else "dense mask"
    pixel_counts = count_labeled_pixels(training_fingerprints, len(manifest.class_names)).sum(0)
    if not pixel_counts.any():
        hint = "Add scribbles, or simulate them with `wsseg scribble`." if label_kind == "scribbles" else "Add masks."
        yield f"No training case in {manifest.root} has a {label_noun}. {hint}"
        return
    if split.held_out:
        hint = "Label it in more cases, hold out another --fold, or remove the class."
    else:
        hint = "Label it in more cases, or remove the class."
    for class_name, pixel_count in zip(manifest.class_names, pixel_counts, strict=True):
        if not pixel_count and not manifest.allows_missing_classes:
            yield f"No training case has a {label_noun} of the class {class_name!r}. {hint}"


def find_channel_errors(cases: Sequence[Case], fingerprints: Mapping[str, CaseFingerprint]) -> Iterator[str]:
    """Yield an error message for each case whose channels do not fit those of the majority. Gray and RGB fit."""
    descriptions = {name: _describe_channels(fingerprint) for name, fingerprint in fingerprints.items()}
    for majority_description, case_count in Counter(descriptions.values()).most_common(1):
        for case in cases:
            if descriptions.get(case.name, majority_description) != majority_description:
                yield (
                    f"{case.image} has a channel count of {fingerprints[case.name].channel_count}, but {case_count} "
                    f"other images are {majority_description}. Export it with the same channels, or remove it."
                )


def _describe_channels(fingerprint: CaseFingerprint) -> str:
    """Return the kind of a case's channels. Three in a volume of more than 8 bits are not RGB."""
    channel_count = len(fingerprint.channel_statistics) or fingerprint.channel_count  # equal channels count too
    is_color_compatible = channel_count == 1 or fingerprint.is_uint8 or fingerprint.shape[0] == 1
    is_gray_or_rgb = channel_count in GRAY_OR_RGB_COUNTS and is_color_compatible
    return "gray or RGB" if is_gray_or_rgb else f"of {channel_count} channels"
