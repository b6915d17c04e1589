"""What `--method` and `--sweep` select: an installed method, a user's JSON file, or either with other settings."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from wsseg.errors import InputError
from wsseg.io.discovery import PathLike

BASE_METHOD = "pce"  # what a user's file overrides
MAX_NAME_BYTES = 200  # a file name has at most 255, and a job adds its fold, its trial and suffixes
UNSAFE_CHARACTER_PATTERN = re.compile(r"[^\w.=+-]")


@dataclass(frozen=True)
class MethodVariant:
    """One row of a report.

    Attributes:
        name: usable as a file name. It is None, as is `overlay`, for the bundle's default.
        overlay: the name of an installed method.
        file_settings: the content of the user's file, and its directory as `code_dir`.
        swept_settings: one value of each `--sweep`.
    """

    name: str | None
    overlay: str | None
    file_settings: Mapping[str, Any] = field(default_factory=dict)
    swept_settings: Mapping[str, Any] = field(default_factory=dict)

    def expand_sweeps(self, sweeps: Mapping[str, Sequence[Any]]) -> list[MethodVariant]:
        """Return a variant for each combination of the values of `sweeps`, named as in `pce+width=16`."""
        variants = []
        for values in product(*sweeps.values()):
            settings = dict(zip(sweeps, values, strict=True))
            name_parts = [f"{id.replace('#', '.')}={_format_value(value)}" for id, value in settings.items()]
            name = _sanitize_name("+".join([str(self.name), *name_parts]))
            variants.append(replace(self, name=name, swept_settings=settings))
        return variants


def resolve_method(method: PathLike | None) -> MethodVariant:
    """Return the method in the file `method` if that ends in `.json`, and otherwise the installed one of that name."""
    if method is None:
        return MethodVariant(None, None)
    path = Path(method).expanduser()
    if path.suffix.lower() == ".py":
        raise InputError(f"--method is {path}. Pass the JSON file that names its class, as in docs/extending.md.")
    if path.suffix.lower() != ".json":
        return MethodVariant(str(method), str(method))
    file_settings = _read_method_file(path) | {"code_dir": path.absolute().parent}
    return MethodVariant(_sanitize_name(path.stem), BASE_METHOD, file_settings)


def _read_method_file(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"The method file {path} cannot be read ({error.strerror}).") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f'{path} must be a JSON object of config ids, such as {{"method": {{"_target_": …}}}}.')
    return content


def _format_value(value: Any) -> str:
    """Return the words and numbers of `value`, as in `64_64` for a list and `DiceLoss` for a component."""
    return "_".join(word for word in re.findall(r"[\w.+-]+", str(value)) if word != "_target_")


def _sanitize_name(name: str) -> str:
    if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        raise InputError(f"The name {name!r} is too long for a directory. Put the settings in a method's JSON file.")
    return UNSAFE_CHARACTER_PATTERN.sub("_", name)
