"""The one way in which wsseg writes a file: completely or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsseg.errors import InputError


class WriteError(InputError, OSError):
    """A write that the file system refused, for example because it is full or read-only. `reason` is its message."""

    def __init__(self, path: Path, cause: OSError) -> None:
        self.reason = os.strerror(cause.errno) if cause.errno and cause.errno > 0 else str(cause)
        super().__init__(
            f"{path} cannot be written ({self.reason}). Free some disk space, or choose a writable directory."
        )


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`, and move it to `path` if the block raises nothing.

    A crash or a full disk leaves an earlier file at `path` intact. Further files that the block writes beside the
    temporary path, such as the pixel data of a detached header, are moved too. Missing parent directories are created.
    Any file at `path` is replaced, so a path that the user chose goes through `overwrite.write_output` instead.

    Args:
        durable: flush the files to the disk before the move, so that they are complete after a power failure.

    Raises:
        WriteError: instead of any `OSError`.

    Example:
        >>> with write_atomically(Path("notes.txt")) as temporary_path:
        ...     temporary_path.write_text("complete")
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as temporary_directory:
            yield Path(temporary_directory, path.name)
            sources = list(Path(temporary_directory).iterdir())
            if durable:
                for source in sources:
                    with source.open("r+b") as file:
                        os.fsync(file.fileno())
            for source in sources:
                source.replace(path.with_name(source.name))
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(path, error) from error


def write_bytes(content: bytes, path: Path) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
