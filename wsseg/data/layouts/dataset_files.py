"""From the paired files of a data set to its manifest, for the layouts in which the user declares the classes."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.dataset_config import DatasetConfig, find_overridden_files
from wsseg.data.groups import find_groups, find_test_sets
from wsseg.data.labels.model_outputs import classify_files, format_prediction_error
from wsseg.data.labels.source_selection import build_mask_sources, resolve_encoding
from wsseg.data.labels.sources import LabelFile
from wsseg.data.labels.tool_exports import find_export_errors
from wsseg.errors import InputError
from wsseg.io.discovery import find_named_scans
from wsseg.io.pairing import pair_files

type CasePaths = dict[str, Path]


@dataclass
class DatasetFiles:
    """The files of a data set by case name, and the messages about those that are not used.

    Attributes:
        dense_paths: the label files that are dense even among `scribbles`, as the predictions of wsseg are.
    """

    images: CasePaths = field(default_factory=dict)
    scribbles: CasePaths = field(default_factory=dict)
    masks: CasePaths = field(default_factory=dict)
    dense_paths: set[Path] = field(default_factory=set)
    error_messages: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def prepend_directory(self, directory_name: str) -> None:
        """Rename each case `a` to `directory_name/a`."""
        self.images = {f"{directory_name}/{name}": path for name, path in self.images.items()}
        self.scribbles = {f"{directory_name}/{name}": path for name, path in self.scribbles.items()}
        self.masks = {f"{directory_name}/{name}": path for name, path in self.masks.items()}

    def add_files(self, other_files: DatasetFiles) -> None:
        """Add the cases and the messages of `other_files`, whose case names are distinct from these."""
        self.images |= other_files.images
        self.scribbles |= other_files.scribbles
        self.masks |= other_files.masks
        self.dense_paths |= other_files.dense_paths
        self.error_messages += other_files.error_messages
        self.notices += other_files.notices


def pair_label_directory(directory: Path, files: DatasetFiles, has_model_labels: bool) -> CasePaths:
    """Return the labels in `directory` by case name, and add a message to `files` for each file that is not used."""
    classified_files = classify_files(find_named_scans(directory), files.images)
    files.notices += classified_files.format_notices(has_model_labels, directory.parent)
    files.dense_paths.update(path for _, path in classified_files.predictions)
    label_files = classified_files.select_labels(has_model_labels)

    pairing_errors: list[str] = []
    pairs = pair_files(label_files, files.images, pairing_errors)
    paired_paths = set(pairs.values())
    unpaired_paths = [path for _, path in label_files if paired_paths.isdisjoint((path, path.parent))]
    export_errors = find_export_errors([*unpaired_paths, *directory.glob("*.xml")])
    if export_errors:
        # The pairing errors of an export's files advise renaming them, which is not the fix.
        pairing_errors = [next(iter(export_errors.values()))]
        pair_files(
            [(name, path) for name, path in label_files if path not in export_errors], files.images, pairing_errors
        )
    files.error_messages += pairing_errors
    class_predictions = [(name, path) for name, path in classified_files.predictions if path.parent in paired_paths]
    if class_predictions and not has_model_labels:
        files.error_messages.append(format_prediction_error(class_predictions))
    return pairs


def build_manifest(layout: str, root: Path, files: DatasetFiles, config: DatasetConfig) -> DatasetManifest:
    """Return the cases of `files` with their encoding, groups and test sets, which `config` may declare."""
    scribble_paths = [path for path in files.scribbles.values() if path not in files.dense_paths]
    dense_paths = [
        *files.masks.values(),
        *(path for path in files.scribbles.values() if path in files.dense_paths),
    ]
    if not (scribble_paths or dense_paths):
        files.error_messages += find_export_errors([*root.glob("*.*"), *root.glob("annotations/*.*")]).values()
    try:
        if not (scribble_paths or dense_paths or config.classes):
            raise InputError(
                f"{root} has no scribbles. Put them in {root / 'scribbles'}, with the names of their images. To draw "
                f"them with `wsseg label`, save `classes: {{background: 0, organ: 1}}` as {root / 'dataset.yaml'}.",
                *files.notices,
            )
        encoding = resolve_encoding(scribble_paths, dense_paths, config, root)
        mask_sources = build_mask_sources(files.masks, config, encoding)
        groups, grouping = find_groups(files.images, config.groups)
        test_sets = find_test_sets(files.images, config.test)
    except InputError as error:
        raise InputError(*files.error_messages, *error.error_messages) from error

    scribble_sources = {
        name: LabelFile(path, encoding, is_dense=path in files.dense_paths) for name, path in files.scribbles.items()
    }
    cases = [
        Case(
            name,
            image_path,
            groups[name],
            scribbles=scribble_sources.get(name),
            mask=mask_sources.get(name),
            test_set=test_sets.get(name),
            slice_axis=config.slice_axis,
        )
        for name, image_path in files.images.items()
    ]
    applied_config = replace(config, unlabeled_values=tuple(encoding.unlabeled_values))
    for path in find_overridden_files(applied_config, root / "scribbles", root / "masks", root / "images"):
        files.notices.append(f"Skipped {path.relative_to(root).as_posix()}: move its keys to the root's dataset.yaml.")
    return DatasetManifest(
        layout,
        root,
        cases,
        encoding,
        files.error_messages,
        grouping,
        has_model_labels=bool(config.has_model_labels),
        notices=files.notices,
    )
