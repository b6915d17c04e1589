"""Reading the channels and labels of nnU-Net's `dataset.json`, in the forms of its versions 1 and 2."""

import json
import reprlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from wsseg.data.dataset_config import DatasetConfig, parse_classes, parse_label_value, read_dataset_config
from wsseg.errors import InputError
from wsseg.io.formats.named_axes import validate_channel_count
from wsseg.io.pairing import NNUNET_LABEL_TO_IMAGE_DIRECTORY

CONFIG_FILE_NAME = "dataset.json"
IGNORE_LABEL_NAME = "ignore"
MAX_FILE_BYTES = 50_000_000  # version 1 lists every case


def read_label_directory_config(directory: Path, *other_directories: Path) -> DatasetConfig:
    """Return `read_dataset_config` of the directories, with `dataset.json`'s labels if `directory` is nnU-Net's."""
    config = read_dataset_config(directory, *other_directories)
    if directory.name in NNUNET_LABEL_TO_IMAGE_DIRECTORY and (directory.parent / CONFIG_FILE_NAME).is_file():
        return add_labels_to_config(config, directory.parent)
    return config


def read_channel_names(root: Path) -> list[str]:
    """Return the names of `channel_names`, or of version 1's `modality`, in the order of their numbers."""
    with _open_config(root) as content:
        names: Any = content.get("channel_names", content.get("modality"))
        if isinstance(names, list):
            names = {str(index): name for index, name in enumerate(names)}
        numbers = [key.strip() for key in names] if isinstance(names, dict) else []
        if not numbers or not all(map(str.isdecimal, numbers)) or sorted(map(int, numbers)) != [*range(len(numbers))]:
            raise ValueError(
                f"`channel_names` is {reprlib.repr(names)}. It must number the channels from 0, such as "
                '{"0": "T1", "1": "FLAIR"}.'
            )
    validate_channel_count(root / CONFIG_FILE_NAME, len(names))
    return [str(names[key] or "").strip() for key in sorted(names, key=int)]


def read_ignore_value(root: Path) -> int | None:
    """Return the value of the label `ignore`, or None if there is none."""
    with _open_config(root) as content:
        for name, value in _parse_labels(content).items():
            if _is_ignore_name(name):
                ignore_value = parse_label_value(value, f"the label {name!r}")
                if not isinstance(ignore_value, int):
                    raise ValueError(f"the label {name!r} is {ignore_value}. It must be an integer.")
                return ignore_value
    return None


def add_labels_to_config(config: DatasetConfig, root: Path) -> DatasetConfig:
    """Return `config` with the `ignore` label as unlabeled, and the other labels as classes unless it has classes."""
    ignore_value = read_ignore_value(root)
    with _open_config(root) as content:
        classes = config.classes or _parse_class_labels(_parse_labels(content))
        if ignore_value in classes.values():
            raise ValueError(f"{ignore_value} is the value of both a class and `ignore`. Give each a distinct value.")
    if ignore_value is None:
        return replace(config, classes=classes)
    unlabeled_values = tuple(dict.fromkeys([ignore_value, *(config.unlabeled_values or ())]))
    return replace(config, classes=classes, unlabeled_values=unlabeled_values)


@contextmanager
def _open_config(root: Path) -> Iterator[dict[str, Any]]:
    """Yield the content of `dataset.json` with numbers as strings, and convert a `ValueError` to `InputError`."""
    path = root / CONFIG_FILE_NAME
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it exceeds the limit of {MAX_FILE_BYTES:,} bytes. Remove its lists of cases.")
        content = json.loads(path.read_bytes(), parse_int=str, parse_float=str, object_pairs_hook=_build_object)
        if not isinstance(content, dict):
            raise ValueError("the top level must be an object with the keys `channel_names` and `labels`.")
        yield content
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). nnU-Net's layout needs it, with `channel_names` and `labels`."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: {error.msg}. JSON needs straight double quotes, and allows no comments."
        ) from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. Use flat objects.") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is duplicated. Keep one entry.")
    return dict(pairs)


def _parse_labels(content: dict[str, Any]) -> dict[str, Any]:
    """Return each label's value, or a region's list of values, by name."""
    labels = content.get("labels")
    if not isinstance(labels, dict):
        raise ValueError('`labels` must map names to values, such as {"background": 0, "organ": 1, "ignore": 2}.')
    if all(key.strip().isdecimal() and isinstance(name, str) for key, name in labels.items()):  # version 1
        return _build_object([(name, value) for value, name in labels.items()])
    return {name: value[0] if isinstance(value, list) and len(value) == 1 else value for name, value in labels.items()}


def _parse_class_labels(labels: dict[str, Any]) -> dict[str, Any]:
    for name, value in labels.items():
        if isinstance(value, list):
            raise ValueError(
                f"the label {name!r} is a region of several values, but wsseg's classes cannot overlap. Name each "
                "value in a dataset.yaml beside this file, such as `classes: {background: 0, edema: 1, core: 2}`."
            )
    return parse_classes({name: value for name, value in labels.items() if not _is_ignore_name(name)}, "labels")


def _is_ignore_name(name: str) -> bool:
    return name.strip().casefold() == IGNORE_LABEL_NAME
