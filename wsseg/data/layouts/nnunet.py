"""nnU-Net's raw layout (Isensee et al., 2021), and the Medical Segmentation Decathlon's, from which it derives."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from wsseg.data.cache import ensure_cached_array
from wsseg.data.case import DatasetManifest
from wsseg.data.dataset_config import read_dataset_config
from wsseg.data.labels.named_labels import has_named_regions
from wsseg.data.labels.statistics import count_label
from wsseg.data.layouts.coverage import add_unused_files_to_errors, report_unused_files
from wsseg.data.layouts.dataset_files import DatasetFiles, build_manifest, pair_label_directory
from wsseg.data.nnunet_config import CONFIG_FILE_NAME, add_labels_to_config, read_channel_names, read_ignore_value
from wsseg.errors import InputError, map_collecting_errors
from wsseg.io.channel_grouping import count_channel_files, group_dataset_images
from wsseg.io.discovery import find_files, find_named_scans, find_required_scans
from wsseg.io.formats import read_scan
from wsseg.io.scan import Scan

TEST_SET_NAME = "test"
# The fraction of ignored pixels up to which a label file is a dense mask, by the suffix of its directory's name.
MAX_IGNORED_MASK_FRACTIONS = {"Tr": 0.0, "Ts": 0.5}


def is_dataset_root(root: Path) -> bool:
    """Return whether `root` has nnU-Net's directory of training images."""
    return (root / "imagesTr").is_dir()


def read_nnunet(root: Path) -> DatasetManifest:
    """Read `dataset.json`, `imagesTr/` and `labelsTr/`, and `imagesTs/` if `labelsTs/` has labels for it.

    `scribbles/`, `masks/` and `dataset.yaml` are read as in the generic layout, and take priority.
    """
    subsets = ["Tr", "Ts"] if any(find_files(root / "labelsTs")) else ["Tr"]
    image_directories = [root / f"images{subset}" for subset in subsets]
    label_directories = [*(root / f"labels{subset}" for subset in subsets), root / "scribbles", root / "masks"]
    with add_unused_files_to_errors(root, image_directories, label_directories, [root / CONFIG_FILE_NAME]):
        manifest = _read_subsets(root, subsets)
    # The reader itself reports the label files that it does not use.
    label_paths = [path for directory in label_directories for path in find_files(directory)]
    return report_unused_files(manifest, image_directories, label_directories, [*label_paths, root / CONFIG_FILE_NAME])


def _read_subsets(root: Path, subsets: list[str]) -> DatasetManifest:
    channel_names = read_channel_names(root)
    config = add_labels_to_config(read_dataset_config(root, root / "scribbles"), root)
    has_model_labels = bool(config.has_model_labels)
    files, *test_files = [_read_subset(root, subset, len(channel_names), has_model_labels) for subset in subsets]
    files.scribbles |= pair_label_directory(root / "scribbles", files, has_model_labels)
    files.masks |= pair_label_directory(root / "masks", files, has_model_labels)

    test_names: list[str] = []
    for subset_files in test_files:
        if not files.images.keys().isdisjoint(subset_files.images):  # each set is numbered from 1
            files.prepend_directory("train")
            subset_files.prepend_directory(TEST_SET_NAME)
        files.add_files(subset_files)
        test_names += subset_files.images
    manifest = build_manifest("nnU-Net", root, files, config)
    cases = {case.name: case for case in manifest.cases}
    cases |= {name: replace(cases[name], test_set=TEST_SET_NAME) for name in test_names}
    # The names do not apply to an RGB file that is declared as one channel, or to one whose alpha is declared too.
    if _count_channels(manifest.cases[0].image) not in (len(channel_names), 0):
        channel_names = []
    return replace(manifest, cases=list(cases.values()), channel_names=channel_names)


def _read_subset(root: Path, subset: str, channel_count: int, has_model_labels: bool) -> DatasetFiles:
    """Return the files of `images{subset}` and `labels{subset}`."""
    image_directory = root / f"images{subset}"
    label_directory = root / f"labels{subset}"
    files = DatasetFiles()
    images = find_required_scans(image_directory, files.error_messages)
    file_count = count_channel_files(images.values())
    if file_count != channel_count and _count_channels(next(iter(images.values()))) <= 1:
        file_count = channel_count
    label_files = find_named_scans(label_directory)
    files.images = group_dataset_images(images, image_directory, label_files, files.error_messages, file_count)
    labels = pair_label_directory(label_directory, files, has_model_labels)

    ignore_value = read_ignore_value(root)
    if ignore_value is None:
        files.masks = labels
        return files
    # An unreadable file is left as scribbles, and validation reports it.
    fractions, _ = map_collecting_errors(
        lambda name: (name, _compute_ignored_fraction(labels[name], ignore_value)), labels
    )
    files.masks = {name: labels[name] for name, fraction in fractions if fraction <= MAX_IGNORED_MASK_FRACTIONS[subset]}
    files.dense_paths.update(files.masks.values())
    files.scribbles = {name: path for name, path in labels.items() if subset == "Tr" or name not in files.masks}
    return files


def _count_channels(path: Path) -> int:
    """Return the channel count of an image, or 0 if it is unreadable, which validation reports."""
    try:
        return int(_compute_statistic("channel count", path, "image", lambda scan: scan.channel_count))
    except InputError:
        return 0


def _compute_ignored_fraction(path: Path, ignore_value: int) -> float:
    def compute_fraction(scan: Scan) -> float:
        values = scan.pixels[..., 0]
        return count_label(values, ignore_value) / values.size

    if has_named_regions(path):  # it has segments or shapes in place of values
        return 1.0
    return _compute_statistic(f"fraction of {ignore_value}", path, "label", compute_fraction)


def _compute_statistic(name: str, path: Path, key: str, compute_value: Callable[[Scan], float]) -> float:
    """Return `compute_value` of the scan in `path`, from the cache if possible."""
    return float(np.load(ensure_cached_array(name, [path], lambda: np.array(compute_value(read_scan(path, key))))))
