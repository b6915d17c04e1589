"""Published lists of the cases that each fold holds out."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from wsseg.data.case import Case
from wsseg.errors import InputError
from wsseg.io.discovery import PathLike
from wsseg.io.formats import get_format_suffix


def read_held_out_lists(paths: Sequence[PathLike], cases: Sequence[Case]) -> list[list[str]]:
    """Return the sorted names of the `cases` that each fold holds out. No case is in two folds, or in a test set.

    Args:
        paths: text files, each with one fold's entries on its lines, or JSON files with a list of folds.
    """
    if not paths:
        return []
    case_index = _CaseIndex(cases)
    held_out_lists = [
        sorted({name for entry in entries for name in case_index.match_entry(entry, path)})
        for path in (Path(path).expanduser() for path in paths)
        for entries in _read_folds(path)
    ]
    test_sets = {case.name: case.test_set for case in cases}
    for name, fold_count in Counter(name for names in held_out_lists for name in names).items():
        if fold_count > 1:
            raise InputError(f"{name} is held out in {fold_count} folds. List each case in one fold at most.")
        if test_sets[name]:
            raise InputError(f"{name} is in the test set {test_sets[name]!r}, so no fold can list it.")
    return held_out_lists


def _read_folds(path: Path) -> list[list[str]]:
    """Return each fold's entries. In JSON a fold is a list, or has one under `val` as in nnU-Net's splits."""
    try:
        if path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes())
        else:
            content = [[line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]]
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from error
    except ValueError as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as UTF-8 text or JSON.") from error
    items = content if isinstance(content, list) and content else [None]
    folds = [item.get("val") if isinstance(item, dict) else item for item in items]
    if not all(fold and isinstance(fold, list) and all(isinstance(entry, str) for entry in fold) for fold in folds):
        raise InputError(
            f"{path} must list at least one case for each fold: one name on each line, "
            'or JSON such as [["a", "b"], ["c"]] or [{"val": ["a", "b"]}, {"val": ["c"]}].'
        )
    return folds  # type: ignore[return-value]


class _CaseIndex:
    """Finds cases by entries that were written for another copy of the data set."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._names = {case.name for case in cases}
        self._names_by_tail = defaultdict(list)
        self._names_by_group = defaultdict(list)
        for case in cases:
            self._names_by_group[case.group].append(case.name)
            for tail in _iterate_tails(case.name):
                self._names_by_tail[tail].append(case.name)

    def match_entry(self, entry: str, path: Path) -> list[str]:
        """Return the case that `entry` names, with any directories and suffix, or else the cases of that group."""
        file_name = entry.replace("\\", "/")
        stem = file_name[: len(file_name) - len(get_format_suffix(Path(file_name)))]
        for tail in _iterate_tails(stem):
            if tail in self._names:
                return [tail]
        names = self._names_by_tail.get(stem, [])
        if len(names) > 1:
            raise InputError(f"{path} lists {entry!r}, which may be {names[0]} or {names[1]}. Add its directory.")
        names = names or self._names_by_group.get(entry, [])
        if not names:
            raise InputError(
                f"{path} lists {entry!r}, which is no case, patient or video of the data set. "
                f"Its cases have names such as {min(self._names)!r}."
            )
        return names


def _iterate_tails(name: str) -> Iterator[str]:
    """Yield `name`, and then `name` without its first directories, down to its last component."""
    parts = name.split("/")
    return ("/".join(parts[index:]) for index in range(len(parts)))
