"""MetaImage and NRRD headers whose pixels are in a second file."""

import os
import re
from pathlib import Path

DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr")
DATA_FILE_PATTERN = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)
MAX_HEADER_BYTES = 1_000_000


def find_data_files(path: Path) -> list[Path]:
    """Return the existing data files that the detached header `path` names, or [] for any other path."""
    if path.suffix.lower() not in DETACHED_HEADER_SUFFIXES or not path.is_file():
        return []
    with path.open("rb") as file:
        names = DATA_FILE_PATTERN.findall(file.read(MAX_HEADER_BYTES))
    data_paths = [path.parent / os.fsdecode(name) for name in names]
    return [data_path for data_path in data_paths if data_path.is_file()]
