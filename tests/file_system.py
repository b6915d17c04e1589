"""A simulated full disk, and snapshots of directories."""

import resource
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def limit_file_size(byte_count):
    """Make every write beyond `byte_count` fail as on a full disk, also in native libraries."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def read_files(directory):
    """Return the bytes of each file under `directory`, hidden ones included, by relative path."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
