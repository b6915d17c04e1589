"""Telling a command's overrides from the defaults, which MONAI's parser has already merged."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from wsseg.bundle_files import BUNDLES, find_method_overlays, find_recipe_overlays
from wsseg.io.json_files import read_json


def flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return each value of `config` outside `_meta_` as JSON would store it, by an id such as `optimizer#lr`."""
    settings = {id: node for id, node in config.items() if id != "_meta_"}
    return dict(_iterate_values(json.loads(json.dumps(settings, default=str)), ""))


def find_overrides(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `flatten_config(config)` that no installed bundle, recipe or method has."""
    default_values = _read_default_values()
    return {id: value for id, value in flatten_config(config).items() if value not in default_values.get(id, ())}


@cache
def _read_default_values() -> dict[str, list[Any]]:
    paths = [*BUNDLES.glob("*/configs/train.json"), *find_recipe_overlays().values(), *find_method_overlays().values()]
    default_values = defaultdict(list)
    for path in paths:
        for id, value in flatten_config(read_json(path)).items():
            default_values[id].append(value)
    return default_values


def _iterate_values(node: Any, id: str) -> Iterator[tuple[str, Any]]:
    """A list is one value, unless it holds components."""
    if isinstance(node, list) and any(isinstance(child, dict) for child in node):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        yield id, node
        return
    for key, child in node.items():
        yield from _iterate_values(child, f"{id}#{key}".lstrip("#"))
