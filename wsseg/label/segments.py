"""The mapping between a viewer's segments and class indices.

3D Slicer omits a segment named `background` from a submission, and overwrites the segments that a model's labels name.
Background scribbles therefore use another name, and predicted masks use separate segments, which are never read as
scribbles.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wsseg.data import Encoding
from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.data.labels.alignment import align_labels
from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.data.labels.sources import LabelFile
from wsseg.data.labels.values import get_label_pixels
from wsseg.errors import InputError
from wsseg.io import Scan, read_scan
from wsseg.io.formats import find_output_kind
from wsseg.io.formats.slicer_segments import MODEL_SEGMENT_SUFFIX
from wsseg.io.provenance import OutputKind

BACKGROUND_SEGMENT_NAME = "background strokes"
BACKGROUND_ALIASES = (BACKGROUND_SEGMENT_NAME, "background_strokes", "background_scribbles", "background", "bg")
FOREGROUND_SEGMENT_NAME = "foreground_scribbles"
DEFAULT_SEGMENT_NAMES = {2: "background_scribbles", 3: FOREGROUND_SEGMENT_NAME}  # MONAI Label's pixel values
SLICER_RESULT_SUFFIX = ".nrrd"  # the `result_extension` of Slicer's inference requests
MAX_OMITTED_SEGMENT_COUNT = 3
MAX_REPORTED_VALUE_COUNT = 12


def list_model_segment_names(class_names: Sequence[str]) -> list[str]:
    """Return the names of the segments that hold predicted masks, one for each foreground class."""
    return [name + MODEL_SEGMENT_SUFFIX for name in class_names[1:]]


def list_scribble_segment_names(class_names: Sequence[str]) -> list[str]:
    """Return the names of the segments that hold scribbles, in the order of the class indices."""
    return [BACKGROUND_SEGMENT_NAME, *class_names[1:]]


def list_all_segment_names(class_names: Sequence[str]) -> list[str]:
    """Return the model's segments and then the scribbles', because Slicer keeps the later one where two overlap."""
    return [*list_model_segment_names(class_names), *list_scribble_segment_names(class_names)]


def get_selected_class_index(params: Mapping[str, Any], class_names: Sequence[str]) -> int | None:
    """Return the index of the foreground class that is selected in Slicer's scribbles panel, or None."""
    segment_name = params.get("selected_label_name")
    if not segment_name:
        return None
    class_name = _normalize_name(segment_name).removesuffix(MODEL_SEGMENT_SUFFIX)
    class_index = _map_names_to_class_indices(class_names).get(class_name)
    if class_index in (None, BACKGROUND):
        valid_names = list_model_segment_names(class_names)
        raise InputError(f"selected_label_name is {segment_name!r}. Select one of {valid_names}.")
    return class_index


def validate_selected_segment(params: Mapping[str, Any], class_names: Sequence[str]) -> None:
    """Raise `InputError` if Slicer would write the response into a scribble segment, and later submit it as scribbles.

    Slicer lists its segments in `label_info`, and requests NRRD. Other clients may select a class by its plain name.
    """
    class_index = get_selected_class_index(params, class_names)
    if class_index is None or _normalize_name(params["selected_label_name"]).endswith(MODEL_SEGMENT_SUFFIX):
        return
    segment_name = params["selected_label_name"]
    listed_names = [entry.get("name") for entry in params.get("label_info") or () if isinstance(entry, Mapping)]
    if segment_name in listed_names or params.get("result_extension") == SLICER_RESULT_SUFFIX:
        raise InputError(
            f"selected_label_name is {segment_name!r}, whose scribbles the predicted mask would replace. "
            f"Select {class_names[class_index] + MODEL_SEGMENT_SUFFIX!r} under Scribbles."
        )


def read_scribbles(path: Path, params: Mapping[str, Any], image: Scan, encoding: Encoding) -> np.ndarray:
    """Return a viewer's label file as class indices or `IGNORE` (S, H, W), aligned with `image`.

    The segment names come from the file, from `params["label_info"]` or from `DEFAULT_SEGMENT_NAMES`, in that order.
    If none of them applies, the file is decoded with `encoding`, like a file in `scribbles/`.
    """
    label_scan = read_scan(path, "scribble")
    if find_output_kind(path) is OutputKind.PREDICTION:
        raise InputError("The label file is a mask that wsseg predicted. Draw scribbles, and send those.")
    class_names = list(encoding.classes)
    distinct_pixels = DistinctPixels.from_scan(label_scan)
    pixels = distinct_pixels.expand(get_label_pixels(distinct_pixels)[0])
    pixel_values = set(np.unique(pixels).tolist()) - {0}
    foreground_index = get_selected_class_index(params, class_names)
    if foreground_index is None and len(class_names) == 2:
        foreground_index = 1

    if label_scan.segments is not None:
        segment_names = {value: name for value, (name, _) in enumerate(label_scan.segments, start=1)}
    elif params.get("label_info"):
        segment_names = _parse_label_info(params["label_info"], pixel_values)
    elif foreground_index and pixel_values <= DEFAULT_SEGMENT_NAMES.keys() - set(encoding.unlabeled_values):
        segment_names = DEFAULT_SEGMENT_NAMES
    else:
        return LabelFile(path, encoding).read_labels(image)
    if pixels.shape[-1] > 1:
        raise InputError("The label file has color channels, but label_info has integer values. Send a single channel.")

    name_to_class_index = _map_names_to_class_indices(class_names)
    if foreground_index:
        name_to_class_index[FOREGROUND_SEGMENT_NAME] = foreground_index
    scribbles = np.full(pixels.shape[:3], IGNORE, np.uint8)
    for value in pixel_values:
        name = _normalize_name(segment_names[value])
        if name in name_to_class_index:
            scribbles[pixels[..., 0] == value] = name_to_class_index[name]
        elif not name.endswith(MODEL_SEGMENT_SUFFIX):
            valid_names = list_scribble_segment_names(class_names)
            raise InputError(f"The segment {segment_names[value]!r} is none of {valid_names}. Rename it, or empty it.")
    return align_labels(scribbles, label_scan, image, IGNORE)


def _parse_label_info(label_info: Any, pixel_values: set[int]) -> dict[int, str]:
    """Return the segment name of each pixel value.

    Most clients write each entry's `idx` as its pixel value. Slicer writes the entry's 1-based position in
    `label_info`, while its `idx` also counts the omitted segments. If both numberings fit, they must agree.
    """
    try:
        names_by_position = {position: str(entry["name"]) for position, entry in enumerate(label_info, start=1)}
        names_by_id = {int(entry["idx" if "idx" in entry else "id"]): str(entry["name"]) for entry in label_info}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError('label_info must be a list such as [{"name": "liver", "idx": 1}].') from error
    ids = list(names_by_id)
    max_slicer_id = len(names_by_position) + MAX_OMITTED_SEGMENT_COUNT
    is_slicer_compatible = ids == sorted(ids) and min(ids) > 0 and max(ids) <= max_slicer_id
    numberings = [names_by_id, names_by_position] if is_slicer_compatible else [names_by_id]
    valid_numberings = [names for names in numberings if pixel_values <= names.keys()]
    if not valid_numberings:
        reported_values = sorted(pixel_values)[:MAX_REPORTED_VALUE_COUNT]
        raise InputError(f"The label file has the values {reported_values}, but label_info names only {names_by_id}.")
    if any(valid_numberings[0][value] != valid_numberings[-1][value] for value in pixel_values):
        raise InputError(
            f"The ids {ids} in label_info have a gap, so the label file's values are ambiguous. "
            f"Delete the segment named background, draw in {BACKGROUND_SEGMENT_NAME!r} instead, and submit again."
        )
    return valid_numberings[0]


def _map_names_to_class_indices(class_names: Sequence[str]) -> dict[str, int]:
    class_indices = {_normalize_name(name): index for index, name in enumerate(class_names)}
    return dict.fromkeys(BACKGROUND_ALIASES, BACKGROUND) | class_indices


def _normalize_name(name: object) -> str:
    return str(name).strip().casefold()
