"""PraNet's polyp split, with WS-DefSegNet's scribble directories."""

from pathlib import Path

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.sources import BinaryLabelFile, ScribbleFilePair
from wsseg.data.layouts.coverage import report_unused_files
from wsseg.io.discovery import PathLike, find_reference_labels, find_required_scans, resolve_input_directory
from wsseg.io.pairing import pair_files

ENCODING = Encoding({"background": 0, "polyp": 255})
LABEL_DIRECTORY_NAMES = ("masks", "scribble_masks", "scribble_gts")


def read_polyp(root: PathLike | None) -> DatasetManifest:
    """Read `TrainDataset`, and each subdirectory of `TestDataset` as a test set."""
    root = resolve_input_directory(root)
    error_messages: list[str] = []
    cases = _read_subset(root, "TrainDataset", None, error_messages)
    test_sets = sorted(path.parent.name for path in root.glob("TestDataset/*/images"))
    for test_set in test_sets:
        cases += _read_subset(root, f"TestDataset/{test_set}", test_set, error_messages)
    manifest = DatasetManifest("polyp", root, cases, ENCODING, error_messages, grouping="image")
    subset_directories = [root / "TrainDataset", *(root / "TestDataset" / test_set for test_set in test_sets)]
    return report_unused_files(
        manifest,
        image_directories=[directory / "images" for directory in subset_directories],
        label_directories=[directory / name for directory in subset_directories for name in LABEL_DIRECTORY_NAMES],
    )


def _read_subset(root: Path, subdirectory: str, test_set: str | None, error_messages: list[str]) -> list[Case]:
    directory = root / subdirectory
    images = find_required_scans(directory / "images", error_messages)
    masks = pair_files(find_reference_labels(directory / "masks"), images, error_messages)
    # `scribble_masks` marks all labeled pixels, and `scribble_gts` those that are labeled as polyp.
    labeled_paths = pair_files(find_reference_labels(directory / "scribble_masks"), images, error_messages)
    polyp_paths = pair_files(find_reference_labels(directory / "scribble_gts"), images, error_messages)
    for name in sorted(labeled_paths.keys() ^ polyp_paths.keys()):
        path = labeled_paths.get(name) or polyp_paths[name]
        error_messages.append(f"{path} needs a file of its name in both scribble_masks and scribble_gts.")

    cases = []
    for name, image_path in images.items():
        scribbles = None
        if name in labeled_paths and name in polyp_paths:
            scribbles = ScribbleFilePair(BinaryLabelFile(labeled_paths[name]), BinaryLabelFile(polyp_paths[name]))
        mask = BinaryLabelFile(masks[name]) if name in masks else None
        case_name = f"{subdirectory}/{name}"
        cases.append(Case(case_name, image_path, group=case_name, scribbles=scribbles, mask=mask, test_set=test_set))
    return cases
