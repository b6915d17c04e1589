"""JSON files."""

import json
from pathlib import Path
from typing import Any

from wsseg.io.atomic import write_bytes


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`."""
    return json.loads(path.read_bytes())


def format_json(content: object) -> bytes:
    """Return `content` as indented JSON. A value that JSON has no type for, such as a `Path`, becomes its `str`."""
    return (json.dumps(content, indent=2, default=str) + "\n").encode()


def write_json(content: object, path: Path) -> None:
    """Write `format_json(content)` atomically."""
    write_bytes(format_json(content), path)


def find_changed_keys(stored_content: dict[str, Any], current_content: dict[str, Any]) -> list[str]:
    """Return the sorted top-level keys whose values would change if `current_content` replaced `stored_content`."""
    serialized_content = json.loads(json.dumps(current_content, default=str))
    keys = stored_content.keys() | serialized_content.keys()
    return sorted(key for key in keys if stored_content.get(key) != serialized_content.get(key))
