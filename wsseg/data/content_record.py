"""A record of the content of the cases that a run was trained and scored on, to detect later changes."""

from collections.abc import Iterable, Iterator, Mapping

from wsseg.data.case import Case, DatasetManifest, LabelKind
from wsseg.data.fingerprint import compute_fingerprint, compute_image_fingerprints
from wsseg.data.labels.values import LabelValue
from wsseg.data.split import Split
from wsseg.errors import InputError, map_collecting_errors, raise_input_errors

MAX_LISTED_CHANGES = 5
SPACING_DECIMALS = 4

type CaseRecord = dict[str, str]  # `spacing`, and the digests of the decoded `image`, `scribbles` and `mask`


def record_split(split: Split, labels: LabelKind) -> dict[str, CaseRecord]:
    """Return each case's record by its name. Of a training case, only the kind of `labels` that trains is opened."""
    records = _record_cases(split.train, [labels])
    for cases in split.held_out.values():
        records |= _record_cases(cases, ["mask", "scribbles"])
    return records


def compute_image_digests(cases: Iterable[Case]) -> dict[str, str]:
    """Return the digest of each case's decoded pixels by its name. Blank images identify no case, and are omitted."""
    fingerprints = compute_image_fingerprints(list(cases))
    return {name: fingerprint.image_digest for name, fingerprint in fingerprints.items() if not fingerprint.is_blank}


def validate_unchanged_data(
    manifest: DatasetManifest, classes: Mapping[str, LabelValue], records: Mapping[str, CaseRecord], subject: str
) -> None:
    """Raise `InputError`, naming each change, unless `manifest` has these `classes` and the cases of `records`.

    Args:
        subject: the run or directory that was made from the recorded data, for the message.
    """
    changes = list(_find_changes(manifest, classes, records))
    if changes:
        listed_changes = "; ".join(changes[:MAX_LISTED_CHANGES])
        if len(changes) > MAX_LISTED_CHANGES:
            listed_changes += f"; and {len(changes) - MAX_LISTED_CHANGES} more"
        raise InputError(
            f"The data in {manifest.root} has changed since {subject} was started: {listed_changes}. "
            "Restore the data, or train again with another --out."
        )


def _find_changes(
    manifest: DatasetManifest, classes: Mapping[str, LabelValue], records: Mapping[str, CaseRecord]
) -> Iterator[str]:
    current_classes = dict(manifest.encoding.classes)
    if list(current_classes.items()) != list(classes.items()):
        yield f"the classes are {current_classes}, and were {dict(classes)}"
        return
    cases = {case.name: case for case in manifest.cases}
    label_kinds: tuple[LabelKind, ...] = ("scribbles", "mask")

    def find_case_changes(name: str) -> list[str]:
        if name not in cases:
            return [f"the case {name!r} is missing"]
        current_record = _record_case(cases[name], [kind for kind in label_kinds if kind in records[name]])
        return [
            f"the {key} of {name!r} changed" for key, value in records[name].items() if current_record[key] != value
        ]

    changes_by_case, error_messages = map_collecting_errors(find_case_changes, records)
    raise_input_errors(error_messages)
    for case_changes in changes_by_case:
        yield from case_changes


def _record_cases(cases: Iterable[Case], label_kinds: list[LabelKind]) -> dict[str, CaseRecord]:
    """Return each case's record by its name, with a digest for each of `label_kinds`."""
    records, error_messages = map_collecting_errors(lambda case: (case.name, _record_case(case, label_kinds)), cases)
    raise_input_errors(error_messages)
    return dict(records)


def _record_case(case: Case, label_kinds: list[LabelKind]) -> CaseRecord:
    record: CaseRecord = {}
    for kind in label_kinds:
        fingerprint = compute_fingerprint(case, kind)
        spacing = [round(length, SPACING_DECIMALS) for length in fingerprint.spacing or ()]
        record |= {"image": fingerprint.image_digest, "spacing": str(spacing), kind: fingerprint.label_digest}
    return record
