"""Recognition of annotation tools' exports that wsseg does not read, so that an error can say how to export them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

HEAD_BYTE_COUNT = 1_000_000

CVAT_ADVICE = (
    "a CVAT export. Export the task as `Segmentation mask 1.1`, copy the PNG files in SegmentationClass/ to masks/ or "
    "scribbles/, and declare the colors of labelmap.txt as `classes` in dataset.yaml."
)
LABEL_STUDIO_ADVICE = (
    "a Label Studio export. Export the project as `Brush labels to PNG`, and save each file under the names of its "
    "image and its class, as masks/IMAGE/CLASS.png or scribbles/IMAGE/CLASS.png."
)
COCO_ADVICE = (
    "a COCO export. Export a PNG mask or a LabelMe file for each image instead, or convert it with `annToMask` of "
    "pycocotools, and save the masks as masks/IMAGE/CLASS.png."
)
PATH_PATTERN_TO_ADVICE = {
    r"/Segmentation(Class|Object)/[^/]+$|/labelmap\.txt$": CVAT_ADVICE,
    r"/task-\d+-annotation-\d+-[^/]+$": LABEL_STUDIO_ADVICE,
}
CONTENT_PATTERN_TO_ADVICE = {
    rb"<annotations>\s*<version>|<annotations>\s*<(meta|image)\b": CVAT_ADVICE,
    rb'"(from_name|brushlabels|polygonlabels|annotation_id)"\s*:': LABEL_STUDIO_ADVICE,
    rb'"(category_id|supercategory)"\s*:|"images"\s*:\s*\[': COCO_ADVICE,
}


def find_export_errors(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the result of `format_export_error` for each of `paths` that has one."""
    error_messages = {path: format_export_error(path) for path in sorted(paths)}
    return {path: message for path, message in error_messages.items() if message}


def format_export_error(path: Path) -> str | None:
    """Return an error message with export instructions if `path` is from CVAT or Label Studio, or in COCO's format."""
    advices = [advice for pattern, advice in PATH_PATTERN_TO_ADVICE.items() if re.search(pattern, path.as_posix())]
    if path.suffix.lower() in (".json", ".xml"):
        with suppress(OSError), path.open("rb") as file:
            head = file.read(HEAD_BYTE_COUNT)
            advices += [advice for pattern, advice in CONTENT_PATTERN_TO_ADVICE.items() if re.search(pattern, head)]
    return f"{path} is {advices[0]}" if advices else None
