"""The generic layouts: `images/` with label directories, WSL4MIS's HDF5 files, and a directory of masks."""

from pathlib import Path

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.dataset_config import DatasetConfig, read_dataset_config
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.model_outputs import classify_files, format_prediction_error
from wsseg.data.labels.source_selection import build_mask_sources, resolve_encoding
from wsseg.data.layouts.dataset_files import CasePaths, DatasetFiles, build_manifest, pair_label_directory
from wsseg.data.nnunet_config import read_label_directory_config
from wsseg.errors import InputError
from wsseg.io.channel_grouping import group_dataset_images
from wsseg.io.discovery import find_named_scans, find_required_scans, find_scans, get_case_name
from wsseg.io.formats import hdf5
from wsseg.io.pairing import index_files, pair_files


def read_directory_layout(root: Path) -> DatasetManifest:
    """Read `images/`, `scribbles/`, and optionally `masks/` and `dataset.yaml`."""
    files = DatasetFiles()
    images = find_required_scans(root / "images", files.error_messages)
    label_files = (file for name in ("scribbles", "masks") for file in find_named_scans(root / name))
    files.images = group_dataset_images(images, root / "images", label_files, files.error_messages)
    try:
        config = read_dataset_config(root, root / "scribbles")
    except InputError as error:
        files.error_messages += error.error_messages
        config = None
    has_model_labels = bool(config and config.has_model_labels)
    files.scribbles = pair_label_directory(root / "scribbles", files, has_model_labels)
    files.masks = pair_label_directory(root / "masks", files, has_model_labels)
    if config is None:
        raise InputError(*files.error_messages)
    return build_manifest("folder", root, files, config)


def read_hdf5(root: Path) -> DatasetManifest:
    """Read HDF5 files that each contain an image and its labels.

    Directories named `*_slices` duplicate the volumes, and are skipped unless there are no other files.
    """
    paths = [path for path in find_scans(root) if path.suffix.lower() in hdf5.SUFFIXES]
    volume_paths = [path for path in paths if not path.parent.name.endswith("_slices")]
    files = DatasetFiles()
    named_paths = [(get_case_name(path, root), path) for path in volume_paths or paths]
    files.images = index_files(named_paths, files.error_messages)
    array_names = {name: hdf5.list_array_names(path) for name, path in files.images.items()}
    files.scribbles = {name: path for name, path in files.images.items() if "scribble" in array_names[name]}
    files.masks = {name: path for name, path in files.images.items() if "label" in array_names[name]}
    return build_manifest("WSL4MIS HDF5", root, files, read_dataset_config(root, root / "scribbles"))


def read_mask_directory(masks: CasePaths, directory: Path) -> DatasetManifest:
    """Return a case for each of `masks`, which are in `directory`. Each case's `image` is a file of its mask.

    Args:
        directory: with symbolic links unresolved, since `dataset.yaml` may be beside the link or beside its target.
    """
    parents = dict.fromkeys([directory.parent, directory.resolve().parent])
    config = read_label_directory_config(
        directory, *(path for parent in parents for path in (parent, parent / "scribbles"))
    )
    classified_files = classify_files(masks.items(), case_names=masks)
    if classified_files.predictions and not config.has_model_labels:
        raise InputError(format_prediction_error(classified_files.predictions))
    notices = classified_files.format_notices(config.has_model_labels, directory)
    masks = _group_class_files(dict(classified_files.select_labels(config.has_model_labels)), config, directory)
    if not masks:
        raise InputError(" ".join([f"{directory} has no masks.", *notices]))

    encoding = resolve_encoding([], list(masks.values()), config, directory.parent)
    mask_sources = build_mask_sources(masks, config, encoding)
    cases = [
        Case(name, source.paths[0], group=name, mask=source, slice_axis=config.slice_axis)
        for name, source in mask_sources.items()
    ]
    return DatasetManifest(
        "masks", directory, cases, encoding, has_model_labels=bool(config.has_model_labels), notices=notices
    )


def _group_class_files(masks: CasePaths, config: DatasetConfig, directory: Path) -> CasePaths:
    """Replace `a/liver` and `a/spleen` by their directory if one is a declared class, or `images/` has an image `a`."""
    nested_masks = {name: path for name, path in masks.items() if "/" in name}
    if not nested_masks:
        return masks
    image_names = [name for name, _ in find_named_scans(directory.parent / "images")]
    class_directories = set(pair_files(masks.items(), image_names, []).values()) - set(masks.values())
    encoding = Encoding(config.classes or {})
    class_directories.update(
        path.parent for name, path in nested_masks.items() if encoding.has_class(name.rpartition("/")[2])
    )
    return dict(
        (name.rpartition("/")[0], path.parent) if path.parent in class_directories else (name, path)
        for name, path in masks.items()
    )
