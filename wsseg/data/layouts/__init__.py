"""One reader for each directory layout of a data set, and the detection of the layout."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from wsseg.data.case import DatasetManifest
from wsseg.data.layouts import acdc, autolaparo, cholecseg8k, directory, nnunet, polyp
from wsseg.data.layouts.coverage import add_unused_files_to_errors, report_unused_files
from wsseg.data.scribble_submissions import merge_submissions
from wsseg.errors import InputError
from wsseg.io.discovery import PathLike, find_files, find_masks, resolve_input_directory, resolve_label_directory
from wsseg.io.formats import hdf5
from wsseg.io.pairing import is_label_name

MAX_LISTED_ENTRIES = 8


def read_dataset(root: PathLike | None) -> DatasetManifest:
    """Read the data set in `root` in its detected layout, including scribbles submitted to `wsseg label`."""
    root = resolve_input_directory(root)
    reader = find_reader(root)
    if reader:
        return merge_submissions(reader(root))
    entry_names = sorted(path.name for path in root.iterdir() if not path.name.startswith("."))
    listed_names = ", ".join(entry_names[:MAX_LISTED_ENTRIES]) or "nothing"
    raise InputError(
        f"{root} contains {listed_names}. It should contain the directories images and scribbles, "
        "nnU-Net's dataset.json, imagesTr and labelsTr, or ACDC, CholecSeg8k, AutoLaparo or the polyp sets "
        "as downloaded."
    )


def read_masks(root: PathLike) -> DatasetManifest:
    """Read a data set that has dense masks, or a directory that contains only masks."""
    root = resolve_label_directory(root)
    reader = find_reader(root)
    manifest = reader(root) if reader else _read_mask_directory(root)
    if not any(case.mask for case in manifest.cases):
        raise InputError(f"{root} has no dense masks.")
    return manifest


def find_reader(root: Path) -> Callable[[Path], DatasetManifest] | None:
    """Return the reader for the layout of `root`, or None if no layout matches."""
    if (root / "images").is_dir():
        return _read_directory_layout
    if nnunet.is_dataset_root(root):
        return nnunet.read_nnunet
    if (root / "TrainDataset").is_dir():
        return polyp.read_polyp
    if any(root.glob(autolaparo.IMAGE_GLOB)):
        return autolaparo.read_autolaparo
    for path in find_files(root):
        if acdc.is_image_path(path):
            return acdc.read_acdc
        if cholecseg8k.is_image_path(path):
            return cholecseg8k.read_cholecseg8k
        if path.suffix.lower() in hdf5.SUFFIXES and "image" in hdf5.list_array_names(path):
            return _read_hdf5
    return None


def _read_directory_layout(root: Path) -> DatasetManifest:
    image_directories = [root / "images"]
    label_directories = [root / "scribbles", root / "masks"]
    with add_unused_files_to_errors(root, image_directories, label_directories):
        manifest = directory.read_directory_layout(root)
    case_names = {case.name for case in manifest.cases}
    misplaced_label_errors = [
        f"{case.image} is named as the label file of an image beside it. Move it to scribbles or masks, "
        "or rename it if it is an image."
        for case in manifest.cases
        if not case.scribbles and not case.mask and is_label_name(case.name, case_names)
    ]
    manifest = replace(manifest, error_messages=[*manifest.error_messages, *misplaced_label_errors])
    # The reader itself reports the label files that it does not use.
    label_paths = [path for label_directory in label_directories for path in find_files(label_directory)]
    return report_unused_files(manifest, image_directories, label_directories, label_paths)


def _read_hdf5(root: Path) -> DatasetManifest:
    return report_unused_files(directory.read_hdf5(root))


def _read_mask_directory(root: Path) -> DatasetManifest:
    with add_unused_files_to_errors(root, [], [root]):
        masks = find_masks(root)
        manifest = directory.read_mask_directory(masks, root)
    return report_unused_files(manifest, label_directories=[root], companion_paths=masks.values())
