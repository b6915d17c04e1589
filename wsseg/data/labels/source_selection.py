"""The encoding of a data set's label files, and the label source that reads each file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wsseg.data.dataset_config import DatasetConfig
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.encoding_detection import (
    WHITE,
    detect_mask_encoding,
    detect_scribble_encoding,
    format_mixed_labels_message,
    has_binary_masks,
    partition_paths,
)
from wsseg.data.labels.named_labels import has_class_names, has_named_regions, resolve_segment_matching
from wsseg.data.labels.sources import BinaryLabelFile, InstanceMaskFile, LabelFile, LabelSource
from wsseg.errors import InputError


def resolve_encoding(
    scribble_paths: Sequence[Path], mask_paths: Sequence[Path], config: DatasetConfig, root: Path
) -> Encoding:
    """Return the encoding of the scribbles, or without scribbles that of the masks.

    Args:
        root: the directory in which an error message tells the user to save `dataset.yaml`.
    """
    if not scribble_paths:
        return _resolve_mask_encoding(mask_paths, config, root)
    encoding = detect_scribble_encoding(scribble_paths, config, root)
    if config.classes or not mask_paths:
        return encoding

    if any(map(has_class_names, scribble_paths)):
        if len(encoding.classes) > 2 and not all(map(has_class_names, mask_paths)):
            raise InputError(format_mixed_labels_message("The scribbles", "the masks", encoding, root))
        return encoding
    named_mask_paths = [path for path in mask_paths if has_named_regions(path)]
    if not named_mask_paths:
        return encoding
    mask_encoding = detect_mask_encoding(named_mask_paths, root)
    if len(encoding.classes) > 2 or len(mask_encoding.classes) > 2:
        raise InputError(format_mixed_labels_message("The masks", "the scribbles", mask_encoding, root))
    return replace(encoding, classes=dict(zip(mask_encoding.classes, encoding.classes.values(), strict=True)))


def build_mask_sources(masks: Mapping[str, Path], config: DatasetConfig, encoding: Encoding) -> dict[str, LabelSource]:
    """Return the source of each of `masks` by case name. `encoding` is the result of `resolve_encoding`."""
    named_paths, numbered_paths = partition_paths(masks.values())
    mask_encoding = Encoding(config.mask_classes) if config.mask_classes else encoding
    mask_encoding = resolve_segment_matching(mask_encoding, named_paths)
    source_type = _select_binary_source_type(numbered_paths, config, encoding)
    path_to_source = {path: source_type(path) for path in numbered_paths} if source_type else {}
    return {
        name: path_to_source.get(path) or LabelFile(path, mask_encoding, is_dense=True) for name, path in masks.items()
    }


def _resolve_mask_encoding(mask_paths: Sequence[Path], config: DatasetConfig, root: Path) -> Encoding:
    if config.classes:
        return Encoding(config.classes, config.unlabeled_values or ())
    if config.has_instance_masks:
        return Encoding({"background": 0, "foreground": 1})
    return detect_mask_encoding(mask_paths, root)


def _select_binary_source_type(
    mask_paths: Sequence[Path], config: DatasetConfig, encoding: Encoding
) -> type[InstanceMaskFile | BinaryLabelFile] | None:
    """Return the source for masks of one class that do not hold its declared value, or None for any other masks."""
    background_value, *foreground_values = encoding.classes.values()
    if config.has_instance_masks:
        if len(foreground_values) > 1:
            raise InputError(
                f"`instances` in dataset.yaml needs one foreground class, but there are {list(encoding.classes)}. "
                "Remove the key, and save each class's instances as masks/IMAGE/CLASS.tif."
            )
        return InstanceMaskFile
    if config.mask_classes or len(foreground_values) > 1 or background_value == WHITE:
        return None
    return BinaryLabelFile if has_binary_masks(mask_paths, allows_black_objects=foreground_values == [0]) else None
