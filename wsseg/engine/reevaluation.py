"""Scoring a finished run again, for `evaluate.json`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wsseg.config import get_running_parser
from wsseg.data import Case, DatasetManifest, Split
from wsseg.data.content_record import compute_image_digests, validate_unchanged_data
from wsseg.engine.lineage import read_training_images, validate_held_out_cases
from wsseg.errors import InputError
from wsseg.evaluation import format_summary
from wsseg.evaluation.scorer import Scorer
from wsseg.io.csv_files import write_csv
from wsseg.io.discovery import PathLike
from wsseg.io.json_files import read_json
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory


def rescore(scorer: Scorer, split: Split, bundle_root: PathLike, output_dir: PathLike) -> None:
    """Score the run in `bundle_root`, and write `output_dir/scores.csv`.

    On the run's own data set, the cases are those that its `split.json` holds out, and they must be unchanged. With
    another data set or `fold`, they are those of `split`, and one that the weights learned from is refused.
    """
    run = RunDirectory.from_path(bundle_root)
    manifest = split.manifest
    is_training_dataset = run.is_started() and _is_training_dataset(run, manifest)
    if is_training_dataset:
        validate_unchanged_data(manifest, run.read_classes(), run.read_case_records(), str(run.path))
    if is_training_dataset and read_json(run.split_path)["held_out"] and not _has_fold_override(run):
        held_out = _read_held_out_cases(run, manifest)
    else:
        held_out = split.held_out
        image_digests = compute_image_digests(split.held_out_cases)
        training_images = read_training_images(run.weights_path, manifest.cases)
        validate_held_out_cases(image_digests, training_images, "Use the run's own --fold, or other data.")
    if not held_out:
        raise InputError("This split holds out no labeled case. Set dataset_dir to a data set that has a test set.")
    metrics = replace(scorer, held_out=held_out)()
    report_message(format_summary(metrics))
    write_csv(metrics, Path(output_dir, "scores.csv"))


def read_dataset_directory(bundle_root: PathLike) -> Path:
    """Return the directory of the data that the run in `bundle_root` was trained on. This is a run's `dataset_dir`."""
    run = RunDirectory.from_path(bundle_root)
    directory = run.read_dataset_directory()
    if directory is None:
        raise InputError(f"{run.data_record_path} does not exist. Pass --dataset_dir, or the run as --bundle_root.")
    return directory


def _is_training_dataset(run: RunDirectory, manifest: DatasetManifest) -> bool:
    """Return whether `manifest` is at the training data's path, or is a moved copy of that data."""
    stored_directory = run.read_dataset_directory()
    if manifest.root == stored_directory:
        return True
    records = run.read_case_records()
    if not records:  # format 1 has only names, which identify the data if it is no longer at its path
        has_moved = not (stored_directory and stored_directory.exists())
        return has_moved and set(read_json(run.split_path)["train"]) <= {case.name for case in manifest.cases}
    image_digests = compute_image_digests(case for case in manifest.cases if case.name in records)
    matching_count = sum(records[name]["image"] == digest for name, digest in image_digests.items())
    return matching_count > len(records) / 2


def _has_fold_override(run: RunDirectory) -> bool:
    parser = get_running_parser()
    stored_config = read_json(run.train_config_path)
    return any(parser.get(id) != stored_config.get(id) for id in ("fold", "folds"))


def _read_held_out_cases(run: RunDirectory, manifest: DatasetManifest) -> dict[str, list[Case]]:
    stored_split = read_json(run.split_path)
    names_by_set: Mapping[str, list[str]] = stored_split["held_out"]
    cases = {case.name: case for case in manifest.cases}
    missing_names = [name for names in names_by_set.values() for name in names if name not in cases]
    if missing_names:
        raise InputError(
            f"{run.path} held out {missing_names[0]!r}, which is missing from {manifest.root}. Restore it."
        )
    training_groups = {cases[name].group for name in stored_split["train"] if name in cases}
    leaked_names = [name for names in names_by_set.values() for name in names if cases[name].group in training_groups]
    if leaked_names:
        report_message(
            f"{leaked_names[0]!r} shares its group with a training case ({len(leaked_names)} such cases), so these "
            "scores are too high. Train again for a split that keeps each group on one side.",
            logging.WARNING,
        )
    return {set_name: [cases[name] for name in names] for set_name, names in names_by_set.items()}
