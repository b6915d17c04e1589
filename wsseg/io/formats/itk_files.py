"""The text headers of NRRD and MetaImage files: the fields that SimpleITK ignores, and the paths that it rejects.

SimpleITK cannot open a non-ASCII path on Windows, or one that is not UTF-8 elsewhere. It is given temporary paths.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wsseg.io.formats import nifti

NRRD_SUFFIXES = (".nrrd", ".nhdr")
DETACHED_SUFFIXES = (".nhdr", ".mhd")
MAX_HEADER_BYTES = 2**20
TEMPORARY_STEM = "image"
FIELD_PATTERN = re.compile(rb"^([A-Za-z][A-Za-z ]*?)(?:: | *= *)(.*?)\r?$", re.MULTILINE)
# NRRD's header ends with an empty line, and MetaImage's with the line `ElementDataFile`.
HEADER_END_PATTERN = re.compile(rb"\n\r?\n|^ElementDataFile.*\n?", re.MULTILINE)
DATA_FILE_PATTERN = re.compile(rb"^(data ?file: |ElementDataFile *= *)(.*?)(?=\r?$)", re.MULTILINE)
# NRRD requires `space units` to follow `space`, and MetaImage ignores the fields after `ElementDataFile`.
FIELD_INSERTION_PATTERN = re.compile(rb"^(?=encoding: |ElementDataFile)", re.MULTILINE)


def read_header_fields(path: Path) -> dict[str, str]:
    """Return the header's standard fields, by their lower-case names without spaces, such as "spaceunits"."""
    with path.open("rb") as file:
        content = file.read(MAX_HEADER_BYTES)
    header_end = HEADER_END_PATTERN.search(content)
    header = content[: header_end.end()] if header_end else content
    return {name.decode().lower().replace(" ", ""): _decode_text(text) for name, text in FIELD_PATTERN.findall(header)}


@contextmanager
def open_ascii_path(path: Path) -> Iterator[str]:
    """Yield an ASCII path with the content of `path`, and with its data file if `path` is a detached header."""
    if str(path).isascii():
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        ascii_path = Path(directory, TEMPORARY_STEM + _get_suffix(path))
        if path.suffix.lower() not in DETACHED_SUFFIXES:
            _link_or_copy(path, ascii_path)
            yield str(ascii_path)
            return
        header = path.read_bytes()
        match = DATA_FILE_PATTERN.search(header)
        data_path = path.parent / os.fsdecode(match[2]) if match else path.parent
        if not data_path.is_file():  # a list or pattern of data files, which only ITK can resolve
            yield str(path)
            return
        _link_or_copy(data_path, Path(directory, "data"))
        ascii_path.write_bytes(_replace_data_file_name(header, "data"))
        yield str(ascii_path)


def write_image(image: Any, path: Path, header_line: str = "") -> None:
    """Write the `SimpleITK.Image` to `path`, compressed, with `header_line` added to a NRRD or MetaImage header."""
    import SimpleITK as sitk

    suffix = _get_suffix(path)
    with tempfile.TemporaryDirectory() as directory:
        ascii_path = Path(directory, TEMPORARY_STEM + suffix)
        sitk.WriteImage(image, ascii_path, useCompression=True)
        content = ascii_path.read_bytes()
        for data_path in set(Path(directory).iterdir()) - {ascii_path}:
            data_name = path.name[: -len(suffix)] + data_path.name.removeprefix(TEMPORARY_STEM)
            shutil.copyfile(data_path, path.with_name(data_name))
            content = _replace_data_file_name(content, data_name)
    if header_line:
        content = FIELD_INSERTION_PATTERN.sub(lambda _: f"{header_line}\n".encode(), content, count=1)
    path.write_bytes(content)


def _get_suffix(path: Path) -> str:
    name = path.name.lower()
    return next(filter(name.endswith, nifti.SUFFIXES), path.suffix.lower())


def _decode_text(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")


def _replace_data_file_name(header: bytes, name: str) -> bytes:
    return DATA_FILE_PATTERN.sub(lambda match: match[1] + os.fsencode(name), header, count=1)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.symlink_to(source.resolve())
    except OSError:  # Windows requires a privilege for symbolic links
        shutil.copyfile(source, target)
