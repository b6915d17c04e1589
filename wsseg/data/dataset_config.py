"""Reading, validating and formatting `dataset.yaml`."""

import re
import reprlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from wsseg.data.labels.encoding import MAX_CLASS_COUNT, Encoding
from wsseg.data.labels.values import (
    MAX_UINT8,
    MAX_UINT16,
    TRANSPARENT,
    LabelValue,
    convert_to_label_value,
    convert_to_rgb,
    has_color_values,
)
from wsseg.errors import InputError, format_suggestion

CONFIG_FILE_NAMES = ("dataset.yaml", "dataset.yml")
# Editors that hide suffixes append a second one.
CONFIG_NAME_PATTERN = re.compile(r"dataset\.ya?ml(\.txt|\.ya?ml)?", re.IGNORECASE)
CONFIG_KEYS = ("classes", "unlabelled", "mask_classes", "groups", "test", "slice_axis", "instances", "model_labels")
MAX_FILE_BYTES = 1_000_000
MAX_NESTING_DEPTH = 16

GroupRule = re.Pattern[str] | dict[str, list[str]]


@dataclass(frozen=True)
class DatasetConfig:
    """The contents of `dataset.yaml`. See docs/data.md.

    Attributes:
        classes: the value of each class in label files, background first.
        unlabeled_values: the values of unlabeled pixels. None if undeclared, and empty for transparency alone.
        mask_classes: the value of each class in dense masks, if it differs from `classes`.
        groups: a regular expression that extracts the group from a case name, or the case patterns of each group.
        test: the case patterns of the test set.
        slice_axis: the array axis that indexes the slices: 0, 1 or 2.
        has_instance_masks: whether every value above 0 in a dense mask is the only foreground class.
        has_model_labels: whether the user allows predictions as labels.
    """

    classes: dict[str, LabelValue] | None = None
    unlabeled_values: tuple[LabelValue, ...] | None = None
    mask_classes: dict[str, LabelValue] | None = None
    groups: GroupRule | None = None
    test: list[str] = field(default_factory=list)
    slice_axis: int | None = None
    has_instance_masks: bool | None = None
    has_model_labels: bool | None = None


class _StringScalarLoader(yaml.BaseLoader):
    """Loads every scalar as a string, so that a class named `no` is not a boolean.

    It rejects duplicate keys, nesting beyond `MAX_NESTING_DEPTH`, and aliases that expand beyond `MAX_FILE_BYTES`.
    """

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._expanded_sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if self._depth >= MAX_NESTING_DEPTH:
            raise ValueError(f"the nesting exceeds the limit of {MAX_NESTING_DEPTH} levels. Use flat lists.")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if node not in self._expanded_sizes:
            self._expanded_sizes[node] = self._compute_expanded_size(node)
            if self._expanded_sizes[node] > MAX_FILE_BYTES:
                raise ValueError(f"its aliases expand beyond the limit of {MAX_FILE_BYTES:,} bytes. Remove them.")
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = (key.value.strip().casefold() for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, count in Counter(keys).items():
            if count > 1:
                raise ValueError(f"the key {key!r} is duplicated. Keep one entry.")
        return super().construct_mapping(node, deep)

    def _compute_expanded_size(self, node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        return 1 + sum(self._expanded_sizes.get(child, 0) for child in children)


def read_dataset_config(*directories: Path) -> DatasetConfig:
    """Merge the config files in `directories`, up to the first that declares `classes`. Earlier files take priority."""
    config = DatasetConfig()
    for directory in directories:
        config = replace(_read_directory_config(directory), **_get_declared_fields(config))
        if config.classes:
            break
    return config


def find_config_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that are named `dataset.yaml`, in any spelling of `CONFIG_NAME_PATTERN`."""
    paths = directory.glob("dataset.y*", case_sensitive=False)
    return sorted(path for path in paths if CONFIG_NAME_PATTERN.fullmatch(path.name) and not path.is_dir())


def find_overridden_files(config: DatasetConfig, *directories: Path) -> Iterator[Path]:
    """Yield the config files in `directories` that are invalid, or declare something other than `config` does."""
    for path in chain.from_iterable(map(find_config_files, directories)):
        try:
            is_applied = _get_declared_fields(_read_config_file(path)).items() <= vars(config).items()
        except InputError:
            is_applied = False
        if not is_applied:
            yield path


def format_encoding_yaml(encoding: Encoding) -> str:
    """Return the text of a `dataset.yaml` that declares `encoding`."""
    unlabeled_values = list(encoding.unlabeled_values)
    content = {
        "classes": dict(encoding.classes),
        "unlabelled": unlabeled_values[0] if len(unlabeled_values) == 1 else unlabeled_values,
    }
    return yaml.safe_dump(content, default_flow_style=None, sort_keys=False, allow_unicode=True, width=1000)


def _get_declared_fields(config: DatasetConfig) -> dict[str, Any]:
    return {key: value for key, value in vars(config).items() if value not in (None, [])}


def _read_directory_config(directory: Path) -> DatasetConfig:
    paths = find_config_files(directory)
    configs = [_read_config_file(path) for path in paths]
    for path, config in zip(paths, configs, strict=True):
        if config != configs[0]:
            raise InputError(f"{paths[0]} and {path} differ. Merge them into one dataset.yaml, and remove the other.")
    return configs[0] if configs else DatasetConfig()


def _read_config_file(path: Path) -> DatasetConfig:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it exceeds the limit of {MAX_FILE_BYTES:,} bytes. Replace long lists with patterns.")
        return _parse_config(yaml.load(path.read_bytes(), _StringScalarLoader) or {})
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Restore it, or remove it.") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line_number}: {error.problem}. "
            "Check that line and the previous one for a tab, a non-breaking space, or a name that needs quotes."
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _parse_config(content: Any) -> DatasetConfig:
    if not isinstance(content, dict):
        raise ValueError("the top level must be a mapping, with entries such as `classes: {background: 0, organ: 1}`.")
    fields = {key.strip().lower().replace("unlabeled", "unlabelled"): value for key, value in content.items()}
    for key in fields:
        if key not in CONFIG_KEYS:
            raise ValueError(f"{key!r} is not a valid key. {format_suggestion(key, CONFIG_KEYS)}")

    classes = parse_classes(fields["classes"], "classes") if "classes" in fields else None
    mask_classes = parse_classes(fields["mask_classes"], "mask_classes") if "mask_classes" in fields else None
    unlabeled_values = _parse_unlabeled_values(fields["unlabelled"]) if "unlabelled" in fields else None
    if classes and unlabeled_values:
        for name, value in classes.items():
            if value in unlabeled_values:
                raise ValueError(
                    f"{value} is in both the class {name!r} and `unlabelled`. Give the class another value."
                )
    if mask_classes:
        if not classes or mask_classes.keys() != classes.keys():
            raise ValueError("`mask_classes` must have the same class names as `classes`.")
        mask_classes = {name: mask_classes[name] for name in classes}
    has_instance_masks = _parse_boolean(fields["instances"], "instances") if "instances" in fields else None
    if has_instance_masks and mask_classes:
        raise ValueError("`instances` and `mask_classes` both declare the masks' values. Keep one of them.")

    return DatasetConfig(
        classes=classes,
        unlabeled_values=unlabeled_values,
        mask_classes=mask_classes,
        groups=_parse_group_rule(fields.get("groups")),
        slice_axis=_parse_slice_axis(fields["slice_axis"]) if "slice_axis" in fields else None,
        test=_parse_string_list(fields.get("test", []), "test"),
        has_instance_masks=has_instance_masks,
        has_model_labels=_parse_boolean(fields["model_labels"], "model_labels") if "model_labels" in fields else None,
    )


def parse_classes(content: Any, key: str) -> dict[str, LabelValue]:
    """Return the classes with background first and the rest sorted by value, regardless of the order in the file."""
    if not isinstance(content, dict) or not 2 <= len(content) <= MAX_CLASS_COUNT:
        raise ValueError(
            f"`{key}` must map 2 to {MAX_CLASS_COUNT} class names to values, such as {{background: 0, organ: 1}}."
        )
    classes = {name.strip(): parse_label_value(text, f"the class {name!r}") for name, text in content.items()}
    values = list(classes.values())
    max_value = MAX_UINT8 if has_color_values(values) else MAX_UINT16
    for name, value in classes.items():
        if values.count(value) > 1:
            raise ValueError(
                f"{value} is the value of {name!r} and of another class. Give each class a distinct value."
            )
        if isinstance(value, int) and not 0 <= value <= max_value:
            raise ValueError(
                f"the class {name!r} is {value}. Use 0 to {MAX_UINT16}, or 0 to {MAX_UINT8} if any class is a color."
            )
    background_name = _find_background_name(classes)
    sorted_names = sorted(classes, key=lambda name: (name != background_name, convert_to_rgb(classes[name])))
    return {name: classes[name] for name in sorted_names}


def _find_background_name(classes: dict[str, LabelValue]) -> str:
    """Return the class named `background` or `bg`, or else the class whose value is 0."""
    candidates = [name for name in classes if name.casefold() in ("background", "bg", "_background_")]
    candidates += [name for name, value in classes.items() if value == 0]
    if not candidates:
        raise ValueError("no class is named `background`, which training requires. Add it with its scribbles' value.")
    return candidates[0]


def _parse_unlabeled_values(content: Any) -> tuple[LabelValue, ...]:
    """Return the distinct values. `transparent` is omitted, since a transparent pixel is always unlabeled."""
    texts = [text for text in _parse_string_list(content, "unlabelled") if text.lower() != TRANSPARENT]
    return tuple(dict.fromkeys(parse_label_value(text, "unlabelled") for text in texts))


def _parse_group_rule(content: Any) -> GroupRule | None:
    if not content:
        return None
    if isinstance(content, list):
        raise ValueError("`groups` must be a regular expression, or a mapping from each patient or video to its cases.")
    if isinstance(content, dict):
        return {group: _parse_string_list(patterns, f"groups: {group}") for group, patterns in content.items()}
    try:
        return re.compile(content)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"`groups` is {reprlib.repr(content)}, which is not a regular expression: {error}. "
            "Write one such as '^([^_]+)_', or a mapping from each patient or video to its cases."
        ) from error


def _parse_boolean(content: Any, key: str) -> bool:
    boolean = yaml.SafeLoader.bool_values.get(content.strip().lower()) if isinstance(content, str) else None
    if boolean is None:
        raise ValueError(f"`{key}` is {reprlib.repr(content)}. It must be true or false.")
    return boolean


def _parse_slice_axis(content: Any) -> int:
    """Return 0, 1 or 2. A negative axis counts from the end, as in NumPy."""
    axis = parse_label_value(content, "slice_axis")
    if not isinstance(axis, int) or not -3 <= axis < 3:
        raise ValueError(f"`slice_axis` is {axis}. It must be 0, 1 or 2.")
    return axis % 3


def parse_label_value(content: Any, field_description: str) -> LabelValue:
    """Parse an integer, `#rgb`, `#rrggbb` or `[r, g, b]`."""
    if _is_rgb_list(content):
        return convert_to_label_value([int(component) for component in content])
    if isinstance(content, str):
        content = content.strip()
        if re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", content):
            hex_color = content if len(content) == len("#rrggbb") else re.sub(r"(\w)", r"\1\1", content)
            return convert_to_label_value(convert_to_rgb(hex_color))
        if re.fullmatch(r"[+-]?\d{1,9}(\.0)?", content):
            return int(float(content))
    raise ValueError(
        f"{field_description} is {reprlib.repr(content or 'empty')}. "
        'Write an integer, or a color in quotes, such as "#ff0000".'
    )


def _is_rgb_list(content: Any) -> bool:
    if not isinstance(content, list) or len(content) != 3:
        return False
    return all(
        isinstance(component, str) and component.isdecimal() and int(component) <= MAX_UINT8 for component in content
    )


def _parse_string_list(content: Any, key: str) -> list[str]:
    texts = content if isinstance(content, list) else [content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"`{key}` must be a scalar or a list of scalars.")
    return [text.strip() for text in texts]
