"""AutoLaparo's task 3 (Wang et al., 2022)."""

import re

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.simulation import ScribbleStyle
from wsseg.data.labels.sources import LabelFile, SimulatedScribbles
from wsseg.data.layouts.coverage import report_unused_files
from wsseg.io.discovery import PathLike, find_reference_labels, find_required_scans, resolve_input_directory
from wsseg.io.pairing import pair_files

CLASS_NAMES = ["background", *(f"tool{tool}{part}" for tool in range(1, 5) for part in "ms"), "uterus"]
CLASS_VALUE_STEP = 20
ENCODING = Encoding({name: CLASS_VALUE_STEP * index for index, name in enumerate(CLASS_NAMES)})
IMAGE_GLOB = "imgs/[0-9][0-9][0-9][0-9][0-9][0-9].*"
CASE_NAME_PATTERN = re.compile(r"(?P<clip>\d{3})\d{3}")
LAST_TRAINING_CLIP = 170
LAST_VALIDATION_CLIP = 227


def read_autolaparo(root: PathLike | None, strokes: ScribbleStyle = "skeleton") -> DatasetManifest:
    """Read AutoLaparo with its official split.

    Args:
        strokes: the style of the scribbles, which are simulated from the dense masks.
    """
    root = resolve_input_directory(root)
    error_messages: list[str] = []
    images = find_required_scans(root / "imgs", error_messages)
    masks = pair_files(find_reference_labels(root / "masks"), images, error_messages)
    cases = []
    for name, image_path in images.items():
        match = CASE_NAME_PATTERN.fullmatch(name)
        if not match:
            error_messages.append(
                f"{image_path} is not named by clip and frame, such as 001025.jpg. Rename or remove it."
            )
            continue
        clip = match["clip"]
        mask = LabelFile(masks[name], ENCODING, is_dense=True) if name in masks else None
        scribbles = SimulatedScribbles(mask, strokes, name) if mask else None
        cases.append(Case(name, image_path, clip, scribbles, mask, test_set=_get_test_set(int(clip))))
    manifest = DatasetManifest(
        "AutoLaparo", root, cases, ENCODING, error_messages, grouping="clip", allows_missing_classes=True
    )
    return report_unused_files(manifest, [root / "imgs"], [root / "masks"])


def _get_test_set(clip_number: int) -> str | None:
    if clip_number <= LAST_TRAINING_CLIP:
        return None
    return "validation" if clip_number <= LAST_VALIDATION_CLIP else "test"
