"""A disk cache of decoded arrays. Readers load one slice at a time and rely on the operating system's page cache.

An entry is a `.npy` file followed by a checksum, which NumPy ignores.
"""

import hashlib
import io
import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from wsseg.errors import InputError
from wsseg.io.atomic import WriteError, write_atomically
from wsseg.io.detached_headers import find_data_files
from wsseg.io.formats.channel_files import list_channel_paths

RETENTION_PERIOD = timedelta(days=14)
CHECKSUM_BYTES = 4
CHUNK_BYTES = 2**20


def get_cache_directory() -> Path:
    """Return `WSSEG_CACHE`, or else the user's cache directory. It is created if it does not exist."""
    directory = Path(os.environ.get("WSSEG_CACHE") or user_cache_path("wsseg"))
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _build_cache_error(directory, error.strerror) from error
    return directory


def ensure_cached_array(
    cache_key: object, input_paths: Iterable[Path], compute_array: Callable[[], np.ndarray]
) -> Path:
    """Return the path of the `.npy` file that holds `compute_array()`, which is called only on a cache miss.

    A damaged entry is a cache miss.

    Args:
        cache_key: any object whose `repr` identifies the computation and its parameters.
        input_paths: the files, or directories of files, that the computation reads. A change to one is a cache miss.
    """
    file_signatures = [_read_file_signature(file) for path in input_paths for file in _list_files(path)]
    digest = hashlib.sha256(ascii((_compute_source_digest(), cache_key, file_signatures)).encode()).hexdigest()
    cache_path = get_cache_directory() / f"{digest[:32]}.wsseg.npy"
    if _is_intact_entry(cache_path):
        with suppress(OSError):  # a read-only cache still serves its entries
            cache_path.touch()
    else:
        _write_entry(compute_array(), cache_path)
    return cache_path


def prune_cache() -> None:
    """Delete the cache files that have not been used within `RETENTION_PERIOD`."""
    for path in get_cache_directory().glob("*.wsseg.npy"):
        with suppress(OSError):  # a concurrent process deleted it, or the cache is read-only
            if path.stat().st_mtime < time.time() - RETENTION_PERIOD.total_seconds():
                path.unlink()


def _write_entry(array: np.ndarray, path: Path) -> None:
    buffer = io.BytesIO()
    np.save(buffer, array)
    checksum = zlib.crc32(buffer.getbuffer(), _compute_initial_checksum(path))
    buffer.write(checksum.to_bytes(CHECKSUM_BYTES))
    try:
        with write_atomically(path, durable=False) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())
    except WriteError as error:
        raise _build_cache_error(path.parent, error.reason) from error


def _is_intact_entry(path: Path) -> bool:
    checksum = _compute_initial_checksum(path)
    try:
        content_size = path.stat().st_size - CHECKSUM_BYTES
        with path.open("rb") as file:
            for offset in range(0, content_size, CHUNK_BYTES):
                checksum = zlib.crc32(file.read(min(CHUNK_BYTES, content_size - offset)), checksum)
            return file.read() == checksum.to_bytes(CHECKSUM_BYTES)
    except OSError:
        return False


def _compute_initial_checksum(path: Path) -> int:
    """Return the checksum of the file name, so that the content of another entry is not accepted."""
    return zlib.crc32(path.name.encode())


def _build_cache_error(directory: Path, reason: str | None) -> InputError:
    return InputError(
        f"The cache directory {directory} cannot be written ({reason}). "
        "Free some disk space, or set WSSEG_CACHE to a writable directory."
    )


@cache
def _compute_source_digest() -> str:
    """Return a digest of wsseg's source code, since another version may decode the same file differently."""
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()


def _list_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.iterdir())
    return [
        file for channel_path in list_channel_paths(path) for file in (channel_path, *find_data_files(channel_path))
    ]


def _read_file_signature(path: Path) -> tuple[object, ...]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
