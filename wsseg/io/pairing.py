"""Pairing label files with cases by name. This module owns the naming rule, and searches no directory.

A file's name is its relative POSIX path without the format suffix (`discovery.get_case_name`). A label file has the
name of its case, optionally followed by the format suffix of the image (`a.jpg.png`), and by one of `LABEL_SUFFIXES`
in any letter case (`a_gt.png`). It may omit the `_0000` of nnU-Net's `a_0000.nii.gz`.
A directory that is named in the same way contains one file for each class.
"""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path, PurePosixPath

from wsseg.io.file_kinds import ANNOTATION_EXPORT_ADVICE, has_annotation_suffix, is_json_metadata
from wsseg.io.formats import get_format_suffix

type NamedFiles = Iterable[tuple[str, Path]]
type Matcher = Callable[[NamedFiles, Collection[str]], list[tuple[str, Path]]]

IMAGE_DIRECTORY_NAMES = ("images", "imgs")
NNUNET_LABEL_TO_IMAGE_DIRECTORY = {"labelsTr": "imagesTr", "labelsTs": "imagesTs"}
MASK_WORDS = ("gt", "mask", "masks", "label", "labels", "seg", "segmentation")
LABEL_WORDS = ("scribble", "scribbles", "strokes", *MASK_WORDS, "watershed_mask", "color_mask", "cp_masks")
LABEL_SUFFIXES = tuple(separator + word for word in LABEL_WORDS for separator in "_-.")
MASK_SUFFIXES = tuple(separator + word for word in MASK_WORDS for separator in "_-")
# Not among `LABEL_SUFFIXES`, so that a data set never accepts a prediction as its ground truth.
PREDICTION_SUFFIX = "_pred"
OME_SUFFIX_PATTERN = re.compile(r"\.ome$", re.IGNORECASE)
CHANNEL_SUFFIX_PATTERN = re.compile(r"_[0-9]{4}$")
FIRST_CHANNEL_SUFFIX = "_0000"


def pair_files(
    files: NamedFiles, case_names: Collection[str], error_messages: list[str], *, is_same_layout: bool = True
) -> dict[str, Path]:
    """Return the file, or the directory with a file for each class, of each case that has one, by case name.

    The time is linear in the number of files and cases.

    Args:
        files: (name, path) of each label, scribble or prediction file.
        error_messages: extended with a message for each ambiguous or missing match.
        is_same_layout: if true, as inside a data set, each file must match the whole relative path of a case, and a
            file without a case is an error. If false, as for another tool's output, the trailing path components
            must match, a file may also have `PREDICTION_SUFFIX`, a case name may have a label suffix of its own, and
            a file without a case is ignored.

    Example:
        >>> pair_files([("x/a_gt", Path("masks/x/a_gt.png"))], ["x/a", "y/a"], error_messages=[])
        {'x/a': PosixPath('masks/x/a_gt.png')}
    """
    path_to_name = {path: name for name, path in files}
    metadata_files = [(name, path) for path, name in path_to_name.items() if is_json_metadata(path)]
    for _, path in metadata_files:
        del path_to_name[path]
    match_names = _match_whole_paths if is_same_layout else _match_trailing_components
    pairing = _Pairing(path_to_name, case_names, partial(match_names, error_messages=error_messages), error_messages)

    pairing.pair_names()
    pairing.pair_case_aliases(pairing.list_unpaired_files())
    if not is_same_layout:
        pairing.pair_file_aliases()
    pairing.pair_class_directories()
    if is_same_layout:
        # A case's only file is returned whatever it contains, so that reading it reports the cause.
        pairing.pair_remaining_cases(metadata_files)
        pairing.report_unpaired_files()
    return pairing.pairs


def index_files(files: NamedFiles, error_messages: list[str]) -> dict[str, Path]:
    """Return the first path of each name. Extend `error_messages` for each further path whose content differs."""
    name_to_path: dict[str, Path] = {}
    for name, path in files:
        first_path = name_to_path.setdefault(name, path)
        if first_path != path and not filecmp.cmp(first_path, path, shallow=False):
            error_messages.append(f"{first_path} and {path} both have the case name {name!r}. Rename or remove one.")
    return name_to_path


def is_label_name(name: str, image_names: Collection[str], suffixes: tuple[str, ...] = LABEL_SUFFIXES) -> bool:
    """Return whether `name` is one of `image_names` followed by one of `suffixes`.

    This separates labels from images in a directory that contains both.
    """
    return any(
        candidate in image_names
        for base_name in _remove_label_suffixes(name, suffixes)
        for candidate in _remove_format_suffixes(base_name)
    )


class _Pairing:
    """The steps of `pair_files`. Each step considers only the files that the earlier steps left unpaired."""

    def __init__(
        self, path_to_name: dict[Path, str], case_names: Collection[str], match: Matcher, error_messages: list[str]
    ) -> None:
        self.unpaired_files = path_to_name
        self.case_names = dict.fromkeys(case_names)  # ordered, with lookups in constant time
        self.directory_to_case_name = {name.rpartition("/")[0]: name for name in self.case_names}
        self.match = match
        self.error_messages = error_messages
        self.pairs: dict[str, Path] = {}

    def pair_names(self) -> None:
        """Pair `a_gt` with the case `a`."""
        self._add_matches(self.match(self.list_unpaired_files(), self.case_names))

    def pair_case_aliases(self, files: NamedFiles) -> None:
        """Pair `a` with the case `a_0000`, or report that it matches several channels."""
        alias_to_case_names = {
            alias: names
            for alias, names in _group_by_alias(self.case_names).items()
            if not any(name in self.pairs for name in names)
        }
        paired_paths = set(self.pairs.values())
        unpaired_files = [(name, path) for name, path in files if path not in paired_paths]
        matches = []
        for alias, path in self.match(unpaired_files, alias_to_case_names):
            case_name, *other_names = alias_to_case_names[alias]
            if not other_names:
                matches.append((case_name, path))
                continue
            self.unpaired_files.pop(path, None)
            self.error_messages.append(
                f"{path} matches {case_name!r} and {other_names[0]!r}, which are named as nnU-Net names the channels "
                "of one case, but are read as separate images here. Give each label file its image's whole name, or "
                "give every case the same channel files."
            )
        self._add_matches(matches)

    def pair_file_aliases(self) -> None:
        """Pair `a_0000`, the prediction for an image of that name, with the case `a`, which is named after its mask."""
        name_to_path = dict(self.list_unpaired_files())
        alias_to_names = _group_by_alias(name_to_path)
        self.pair_remaining_cases(
            [(alias, name_to_path[names[0]]) for alias, names in alias_to_names.items() if len(names) == 1]
        )

    def pair_class_directories(self) -> None:
        """Pair the directory of `a/liver` and `a/spleen` with the case `a`, unless it has another case's file."""
        if not self.unpaired_files:
            return
        occupied_directories = {directory for path in self.pairs.values() for directory in path.parents}
        directory_to_name = {
            path.parent: PurePosixPath(name).parent.as_posix()
            for path, name in self.unpaired_files.items()
            if "/" in name and path.parent not in occupied_directories
        }
        directories = [
            (name, path) for path, name in directory_to_name.items() if name not in self.directory_to_case_name
        ]
        self.pair_remaining_cases(directories)
        self.pair_case_aliases(directories)
        paired_paths = set(self.pairs.values())
        self.unpaired_files = {
            path: name for path, name in self.unpaired_files.items() if path.parent not in paired_paths
        }

    def pair_remaining_cases(self, files: NamedFiles) -> None:
        """Pair `files` with the cases that have no file yet."""
        self._add_matches(self.match(files, dict.fromkeys(name for name in self.case_names if name not in self.pairs)))

    def report_unpaired_files(self) -> None:
        """Add an error message for each file that no step has paired."""
        for name, path in self.list_unpaired_files():
            base_name = (_remove_label_suffixes(name, LABEL_SUFFIXES) or [name])[0]
            if base_name in self.directory_to_case_name:
                advice = (
                    "That directory is not one volume, but separate cases such as "
                    f"{self.directory_to_case_name[base_name]!r}. Give each label file the name of its case."
                )
            else:
                advice = ANNOTATION_EXPORT_ADVICE if has_annotation_suffix(path) else "Rename or remove it."
            self.error_messages.append(f"{path} has no image named {base_name!r}. {advice}")

    def list_unpaired_files(self) -> list[tuple[str, Path]]:
        """Return (name, path) of each file that no step has paired."""
        return [(name, path) for path, name in self.unpaired_files.items()]

    def _add_matches(self, matches: list[tuple[str, Path]]) -> None:
        self.pairs |= index_files(matches, self.error_messages)
        for _, path in matches:
            self.unpaired_files.pop(path, None)


def _match_whole_paths(
    files: NamedFiles, case_names: Collection[str], error_messages: list[str]
) -> list[tuple[str, Path]]:
    """Return (case name, path) of each file whose name, or else whose name without suffixes, is a case's."""
    matches = []
    ambiguous_files = []
    for name, path in files:
        matched_names = _find_case_names([name], case_names)
        if not matched_names:
            matched_names = _find_case_names(_remove_label_suffixes(name, LABEL_SUFFIXES), case_names)
        if len(matched_names) == 1:
            matches.append((matched_names[0], path))
        elif matched_names:
            ambiguous_files.append((matched_names, path))

    # `a_cp_masks` matches both `a_cp` and `a`. It is unambiguous only if one of them has another file.
    paired_names = {name for name, _ in matches}
    for matched_names, path in ambiguous_files:
        case_name, *other_names = [name for name in matched_names if name not in paired_names] or matched_names[:1]
        matches.append((case_name, path))
        if other_names:
            error_messages.append(
                f"{path} matches both {case_name!r} and {other_names[0]!r}. Give it one's exact name."
            )
    return matches


def _match_trailing_components(
    files: NamedFiles, case_names: Collection[str], error_messages: list[str]
) -> list[tuple[str, Path]]:
    """Return each case's best-ranked file: by first base name, then equal path, then most equal components."""
    whole_path_index = defaultdict(list)
    trailing_path_index = defaultdict(list)
    for name, path in files:
        for base_name_index, components in enumerate(_list_base_components(name)):
            whole_path_index[components].append((base_name_index, path))
            for start in range(1, len(components)):
                trailing_path_index[components[start:]].append((base_name_index, path))

    matches = []
    path_to_case_name: dict[Path, str] = {}
    for case_name in case_names:
        components = _list_base_components(case_name)[0]
        candidate_lists = [
            whole_path_index[components],
            trailing_path_index[components],
            *(whole_path_index[components[start:]] for start in range(1, len(components))),
        ]
        rank_to_paths = defaultdict(list)
        for list_index, candidates in enumerate(candidate_lists):
            for base_name_index, path in candidates:
                rank_to_paths[base_name_index, list_index].append(path)
        if not rank_to_paths:
            continue
        path, *tied_paths = rank_to_paths[min(rank_to_paths)]
        matches.append((case_name, path))
        if tied_paths:
            error_messages.append(f"{path} and {tied_paths[0]} both match the case {case_name!r}. Remove one.")
        elif path_to_case_name.setdefault(path, case_name) != case_name:
            error_messages.append(
                f"{path} matches both {path_to_case_name[path]!r} and {case_name!r}. "
                "Move it into a subdirectory that is named as its case's."
            )
    return matches


def _find_case_names(base_names: Iterable[str], case_names: Collection[str]) -> list[str]:
    """Return for each of `base_names` the case that it names with the fewest format suffixes removed, if any."""
    matched_names = []
    for base_name in base_names:
        matched_names += [name for name in _remove_format_suffixes(base_name) if name in case_names][:1]
    return matched_names


def _group_by_alias(names: Collection[str]) -> dict[str, list[str]]:
    """Return the names such as `a_0000` and `a_0001` by their alias `a`, if `names` has `a_0000` and not `a`."""
    alias_to_names = defaultdict(list)
    for name in names:
        alias = CHANNEL_SUFFIX_PATTERN.sub("", name)
        if alias not in names and alias + FIRST_CHANNEL_SUFFIX in names:
            alias_to_names[alias].append(name)
    return alias_to_names


def _remove_label_suffixes(name: str, suffixes: tuple[str, ...]) -> list[str]:
    """Return `name` without each of `suffixes` that it ends with, in any letter case."""
    lowercase_name = name.lower()
    return [name[: -len(suffix)] for suffix in suffixes if lowercase_name.endswith(suffix)]


def _remove_format_suffixes(name: str) -> list[str]:
    """Return `name`, then `name` without a format suffix, then that without `.ome`."""
    stem = name[: len(name) - len(get_format_suffix(Path(name)))]
    return [name, stem, OME_SUFFIX_PATTERN.sub("", stem)]


def _list_base_components(name: str) -> list[tuple[str, ...]]:
    """Return the path components of each form of `name` without suffixes, omitting `IMAGE_DIRECTORY_NAMES`."""
    component_lists = []
    for base_name in _remove_label_suffixes(name, (*LABEL_SUFFIXES, PREDICTION_SUFFIX)) or [name]:
        *directory_names, stem = _remove_format_suffixes(base_name)[-1].split("/")
        kept_names = [directory for directory in directory_names if directory not in IMAGE_DIRECTORY_NAMES]
        component_lists.append((*kept_names, stem))
    return component_lists
