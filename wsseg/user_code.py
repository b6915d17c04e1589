"""A user's Python files that a config names: finding them, importing them, and keeping a copy."""

import ast
import site
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_loader
from pathlib import Path

from wsseg.errors import InputError
from wsseg.io.atomic import write_bytes


@dataclass(frozen=True, eq=False)
class UserCode(SourceLoader):
    """Source files that were read once, and a finder for `sys.meta_path` that imports them from memory.

    The code that runs is therefore the code that is copied, even if a file is edited meanwhile.

    Attributes:
        sources: each file's content, by its POSIX path relative to `directory`.
        entry_modules: the modules that the config names.
    """

    directory: Path = Path()
    sources: Mapping[str, bytes] = field(default_factory=dict)
    entry_modules: Sequence[str] = ()

    def import_modules(self) -> None:
        """Import `entry_modules`, in place of any modules of the same names, such as another run's."""
        if not self.sources:
            return
        root_names = {path.partition("/")[0].removesuffix(".py") for path in self.sources}
        for name in list(sys.modules):
            if name.partition(".")[0] in root_names:
                del sys.modules[name]
        sys.meta_path.insert(0, self)
        for name in self.entry_modules:
            try:
                import_module(name)
            except Exception as error:  # the user's code may raise any type
                frames = traceback.extract_tb(error.__traceback__)
                locations = [
                    f"{frame.filename}, line {frame.lineno}: "
                    for frame in frames
                    if self._get_source(frame.filename) is not None
                ]
                raise InputError(
                    f"{''.join(locations[-1:])}importing {name} raised {type(error).__name__}: {error}"
                ) from error

    def write_copy(self, directory: Path) -> None:
        """Write the files under `directory`."""
        for relative_path, source in self.sources.items():
            write_bytes(source, directory / relative_path)

    def validate_copy(self, directory: Path) -> None:
        """Raise `InputError` unless `directory`, which belongs to a started run, has these files."""
        for relative_path, source in self.sources.items():
            stored_path = directory / relative_path
            if not stored_path.is_file() or stored_path.read_bytes() != source:
                raise InputError(
                    f"{self.directory / relative_path} has changed since the run was started. "
                    f"Restore the code from {directory}, or set --out to another directory."
                )

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if self._find_source_path(name) else None

    def get_filename(self, name: str | None = None) -> str:
        return str(self.directory / self._find_source_path(name or ""))

    def get_data(self, path: str) -> bytes:
        source = self._get_source(path)
        return Path(path).read_bytes() if source is None else source

    def _get_source(self, path: str) -> bytes | None:
        return next((source for name, source in self.sources.items() if self.directory / name == Path(path)), None)

    def _find_source_path(self, module_name: str) -> str:
        stem = module_name.replace(".", "/")
        return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in self.sources), "")


def read_user_code(directory: Path, targets: Iterable[str]) -> UserCode:
    """Read the modules in `directory` that the dotted `targets` name, and those that they import from there.

    A package is read whole. Nothing is executed.
    """
    module_names = {target.rpartition(".")[0] for target in targets} - {""}
    sources: dict[str, bytes] = {}
    pending_names = list(module_names)
    visited_names = set()
    while pending_names:
        root_name = pending_names.pop().partition(".")[0]
        if root_name in visited_names:
            continue
        visited_names.add(root_name)
        for path in _find_module_files(directory, root_name):
            source = path.read_bytes()
            sources[path.relative_to(directory).as_posix()] = source
            pending_names += _find_imported_names(source, path)
    code = UserCode(directory, dict(sorted(sources.items())))
    return UserCode(directory, code.sources, sorted(filter(code.find_spec, module_names)))


def _find_module_files(directory: Path, name: str) -> list[Path]:
    """Return the files of the top-level module or package `name` in `directory`. An installed package has none."""
    is_installed = name in ("wsseg", *sys.stdlib_module_names) or PathFinder.find_spec(name, site.getsitepackages())
    module_path = directory / f"{name}.py"
    if module_path.is_file():
        if is_installed:
            raise InputError(f"{module_path} has the name of an installed module, which it would hide. Rename it.")
        return [module_path]
    if is_installed or not (directory / name / "__init__.py").is_file():
        return []
    return sorted((directory / name).rglob("*.py"))


def _find_imported_names(source: bytes, path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(source, path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
