"""CholecSeg8k (Hong et al., 2020)."""

import re
import zlib
from pathlib import Path
from typing import Literal

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.simulation import ScribbleStyle
from wsseg.data.labels.sources import LabelFile, LabelSource, SimulatedScribbles
from wsseg.data.layouts.coverage import report_unused_files
from wsseg.errors import InputError
from wsseg.io.discovery import PathLike, find_files, get_case_name, resolve_input_directory
from wsseg.io.file_kinds import is_model_output, is_output
from wsseg.io.pairing import index_files

CLASSES = {
    "background": 50,
    "abdominal wall": 11,
    "liver": 21,
    "gastrointestinal tract": 13,
    "fat": 12,
    "grasper": 31,
    "connective tissue": 23,
    "blood": 24,
    "cystic duct": 25,
    "L-hook electrocautery": 32,
    "gallbladder": 22,
    "hepatic vein": 33,
    "liver ligament": 5,
}
ENCODING = Encoding(CLASSES, unlabeled_values=(0, 255), ignore_undeclared_values=True)
IMAGE_PATH_PATTERN = re.compile(r"(?:^|/)video\d+_\d+/frame_\d+_endo\.png$")
COMPANION_SUFFIXES = ("_mask", "_color_mask")  # the annotators' scribbles, and the mask in color


def read_cholecseg8k(
    root: PathLike | None, strokes: ScribbleStyle | Literal["annotators"] = "skeleton", by_frame: bool = False
) -> DatasetManifest:
    """Read CholecSeg8k, grouped by video.

    Args:
        strokes: the style of scribbles simulated from the masks, or "annotators" for the published `_mask` files.
        by_frame: draw folds by frame, though not the paper's own. Each clip is then in both training and test folds.
    """
    root = resolve_input_directory(root)
    error_messages: list[str] = []
    image_paths = [path for path in find_files(root) if is_image_path(path) and not is_output(path)]
    named_images = [(f"{path.parent.name}/{path.stem}", path) for path in image_paths]
    cases = []
    for image_path in index_files(named_images, error_messages).values():
        name = get_case_name(image_path, root)
        mask_path = image_path.with_stem(f"{image_path.stem}_watershed_mask")
        mask = LabelFile(mask_path, ENCODING, is_dense=True) if _is_label_file(mask_path) else None
        scribbles: LabelSource | None
        if strokes == "annotators":
            scribble_path = image_path.with_stem(f"{image_path.stem}_mask")
            scribbles = LabelFile(scribble_path, ENCODING) if _is_label_file(scribble_path) else None
        else:
            scribbles = SimulatedScribbles(mask, strokes, name) if mask else None
        video_name = image_path.parent.name.partition("_")[0]
        # Folds follow the sorted group names, so the checksum shuffles the frames deterministically.
        group = f"{zlib.crc32(name.encode(errors='surrogateescape')):08x} {name}" if by_frame else video_name
        cases.append(Case(name, image_path, group, scribbles, mask))
    if not cases:
        raise InputError(f"{root} contains no CholecSeg8k frames, such as video01/video01_00080/frame_100_endo.png.")
    grouping = "frame, with the same clips on both sides" if by_frame else "video"
    manifest = DatasetManifest(
        "CholecSeg8k", root, cases, ENCODING, error_messages, grouping, allows_missing_classes=True
    )
    companion_paths = [path.with_stem(path.stem + suffix) for path in image_paths for suffix in COMPANION_SUFFIXES]
    return report_unused_files(manifest, companion_paths=companion_paths)


def is_image_path(path: Path) -> bool:
    """Return whether `path` ends as a CholecSeg8k frame's does, such as `video01_00080/frame_100_endo.png`."""
    return bool(IMAGE_PATH_PATTERN.search(path.as_posix()))


def _is_label_file(path: Path) -> bool:
    return path.exists() and not is_model_output(path)
