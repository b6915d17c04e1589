"""The two files of an export, and the marker by which a later export recognizes them."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from wsseg.io.atomic import write_atomically
from wsseg.io.json_files import format_json
from wsseg.io.overwrite import OverwritePolicy
from wsseg.io.provenance import OutputKind, format_content_marker

INPUT_NAME = "image"
OUTPUT_NAME = "logits"
DESCRIPTION_KEYS = {"input", "output", "classes", "before", "after"}
MARKER_KEY = "wsseg"
# Both formats end with a text field. It is serialized with this value, which the checksum of the rest then replaces.
PLACEHOLDER_MARKER = format_content_marker(OutputKind.EXPORT, b"")


def mark_onnx(content: bytes) -> bytes:
    """Return the ONNX model `content` with a marker in its metadata. Concatenated protobuf messages are merged."""
    entry = onnx.StringStringEntryProto(key=MARKER_KEY, value=PLACEHOLDER_MARKER)
    return _set_trailing_marker(content + onnx.ModelProto(metadata_props=[entry]).SerializeToString())


def mark_archive(content: bytes) -> bytes:
    """Return the ZIP archive `content` with a marker as its comment."""
    buffer = io.BytesIO(content)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = PLACEHOLDER_MARKER.encode()
    return _set_trailing_marker(buffer.getvalue())


def validate_export_path(path: Path) -> None:
    """Raise `InputError` if `path` or its description exists, and is not that of an earlier export."""
    OverwritePolicy("export", _is_export).validate_target(path)
    OverwritePolicy("export description", _is_description).validate_target(_get_description_path(path))


def write_export(content: bytes, description: Mapping[str, Any], path: Path) -> None:
    """Write `content` to `path` and `description` to `<path>.json`. If either write fails, neither file changes."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        _get_description_path(temporary_path).write_bytes(format_json(description))
        validate_export_path(path)


def _get_description_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _set_trailing_marker(content: bytes) -> bytes:
    body = content[: -len(PLACEHOLDER_MARKER)]
    return body + format_content_marker(OutputKind.EXPORT, body).encode()


def _is_export(path: Path) -> bool:
    content = path.read_bytes()
    return content == _set_trailing_marker(content) or _is_unmarked_onnx_export(content)


def _is_unmarked_onnx_export(content: bytes) -> bool:
    """Return whether `content` is an export of an earlier release, whose nodes name their wsseg classes."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return False
    port_names = [port.name for port in (*model.graph.input, *model.graph.output)]
    is_from_wsseg = model.producer_name == "pytorch" and b"wsseg.networks." in content
    return is_from_wsseg and port_names == [INPUT_NAME, OUTPUT_NAME]


def _is_description(path: Path) -> bool:
    try:
        description = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(description, dict) and description.keys() == DESCRIPTION_KEYS
