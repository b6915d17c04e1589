"""The scan on whose grid, and with whose spacing, a predicted file is evaluated."""

import math
from dataclasses import replace
from pathlib import Path

from wsseg.data import Case, DatasetManifest
from wsseg.data.labels.named_labels import has_named_regions
from wsseg.io import Scan, read_scan
from wsseg.io.channel_grouping import group_dataset_images
from wsseg.io.discovery import find_scans, get_case_name
from wsseg.io.formats import get_format_suffix, image_2d
from wsseg.io.formats.channel_files import list_channel_paths
from wsseg.io.pairing import IMAGE_DIRECTORY_NAMES, NNUNET_LABEL_TO_IMAGE_DIRECTORY, pair_files


def attach_images(manifest: DatasetManifest) -> list[Case]:
    """Return the cases of `manifest`. If it is a directory of masks, each case gets the image beside it, if any.

    The image of `DATA/masks/x/a.png` is in `DATA/images/x`. That of `a_gt.png` may also be in the same directory.
    """
    if manifest.layout != "masks":
        return manifest.cases
    mask_to_name = {case.image: case.name for case in manifest.cases}
    image_directory = _find_image_directory(manifest.root) or manifest.root
    image_paths = {
        get_case_name(path, image_directory): path for path in find_scans(image_directory) if path not in mask_to_name
    }
    named_masks = [(name, path) for path, name in mask_to_name.items()]
    image_paths = group_dataset_images(image_paths, image_directory, named_masks, error_messages=[])
    paired_masks = pair_files(named_masks, image_paths, error_messages=[])
    mask_to_image = {mask_path: image_paths[name] for name, mask_path in paired_masks.items()}
    return [replace(case, image=mask_to_image.get(case.image, case.image)) for case in manifest.cases]


def read_reference_image(case: Case, prediction_path: Path) -> Scan:
    """Return the image of `case`. If it has none, return whichever of its mask and prediction declares the grid."""
    assert case.mask
    mask_path = case.mask.paths[0]
    if all(get_format_suffix(path) in image_2d.SUFFIXES for path in (case.image, mask_path, prediction_path)):
        # These formats declare no spacing, and a mask decodes faster than its image.
        return read_scan(mask_path, "label")
    if case.image not in case.mask.paths:
        return read_scan(list_channel_paths(case.image)[0], slice_axis=case.slice_axis)  # all channels have one grid

    mask = read_scan(mask_path, "label", case.slice_axis)
    if has_named_regions(prediction_path):
        return mask
    prediction = read_scan(prediction_path, "label", case.slice_axis)
    if math.prod(mask.shape) == math.prod(prediction.shape):
        return prediction if prediction.spacing and not mask.spacing else mask
    if mask.spacing and prediction.spacing:
        # Either file may be cropped to its labels, and false positives outside the mask's extent must count.
        return max(mask, prediction, key=lambda scan: math.prod(scan.shape) * math.prod(scan.spacing or ()))
    return mask if mask.segments is None else prediction


def _find_image_directory(mask_directory: Path) -> Path | None:
    """Return the counterpart of `mask_directory` under an image directory that is beside it or an enclosing `masks`."""
    if mask_directory.name in NNUNET_LABEL_TO_IMAGE_DIRECTORY:
        return mask_directory.with_name(NNUNET_LABEL_TO_IMAGE_DIRECTORY[mask_directory.name])
    label_roots = [mask_directory, *(parent for parent in mask_directory.parents if parent.name == "masks")]
    for label_root in label_roots:
        for name in IMAGE_DIRECTORY_NAMES:
            image_directory = label_root.parent / name / mask_directory.relative_to(label_root)
            if image_directory.is_dir():
                return image_directory
    return None
