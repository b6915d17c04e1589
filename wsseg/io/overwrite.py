"""The one rule for existing files: wsseg replaces or deletes only its own unedited outputs of the same kind.

An existing file that already has the new content is no conflict, whoever wrote it, and is left as it is.
"""

import filecmp
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wsseg.errors import InputError
from wsseg.io.atomic import write_atomically
from wsseg.io.detached_headers import find_data_files
from wsseg.io.formats.channel_files import list_channel_paths


def has_equal_bytes(path: Path, other_path: Path) -> bool:
    """Return whether both paths are regular files with the same bytes."""
    return path.is_file() and other_path.is_file() and filecmp.cmp(path, other_path, shallow=False)


@dataclass(frozen=True)
class OverwritePolicy:
    """The rule, for one kind of output.

    Attributes:
        description: the kind's name in error messages, such as "prediction".
        is_unedited_output: whether an existing file is an unedited output of this kind.
        overwrite: whether such a file may be replaced.
        has_equal_content: whether a new file and an existing one differ at most in their markers.
        input_path: the file that the output is computed from, which is never replaced under any of its names.
    """

    description: str
    is_unedited_output: Callable[[Path], bool]
    overwrite: bool = True
    has_equal_content: Callable[[Path, Path], bool] = has_equal_bytes
    input_path: Path | None = None

    def is_foreign(self, path: Path) -> bool:
        """Return whether `path` exists, and is anything but an unedited output of this kind."""
        return path.is_symlink() or (path.exists() and not (path.is_file() and self.is_unedited_output(path)))

    def validate_target(self, path: Path) -> None:
        """Raise `InputError` unless `path` is free, or may be replaced."""
        if self.is_foreign(path):
            raise self._build_foreign_file_error(path)
        if path.exists() and not self.overwrite:
            raise InputError(f"{path} exists and differs. Set --out to a different directory, or pass --overwrite.")

    def validate_replacement(self, new_path: Path, path: Path) -> bool:
        """Return whether to move `new_path` to `path`: false if `path` already has its content.

        Raises:
            InputError: if `path`, or the data file of a detached header, may not be replaced.
        """
        input_paths = list_channel_paths(self.input_path) if self.input_path else []
        if path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
            raise InputError(f"{path} is the input itself. Set --out to a different directory.")
        if path.is_file() and self.has_equal_content(new_path, path):
            return False
        self.validate_target(path)
        existing_data_paths = find_data_files(path)
        for new_data_path in find_data_files(new_path):
            data_path = path.with_name(new_data_path.name)
            if (
                data_path.exists()
                and data_path not in existing_data_paths
                and not has_equal_bytes(new_data_path, data_path)
            ):
                raise self._build_foreign_file_error(data_path)
        return True

    @contextmanager
    def write_output(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path as `write_atomically` does, and apply `validate_replacement` before the move."""
        with write_atomically(path) as temporary_path:
            yield temporary_path
            if not self.validate_replacement(temporary_path, path):
                _delete_with_data_files(temporary_path)

    def delete_output(self, path: Path) -> None:
        """Delete `path` if it is an unedited output of this kind, and `overwrite` is true."""
        if self.overwrite and path.exists() and not self.is_foreign(path):
            _delete_with_data_files(path)

    def _build_foreign_file_error(self, path: Path) -> InputError:
        return InputError(
            f"{path} exists and is not wsseg's unedited {self.description}. wsseg replaces no other file, "
            "even with --overwrite. Move the file, or choose a different output path."
        )


def _delete_with_data_files(path: Path) -> None:
    # The header of a renamed output still names the original's data file, which is not deleted.
    data_paths = [data_path for data_path in find_data_files(path) if data_path.name.startswith(f"{path.stem}.")]
    for file_path in (path, *data_paths):
        file_path.unlink(missing_ok=True)
