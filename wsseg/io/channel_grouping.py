"""Deciding which numbered files are the channels of one case, as opposed to separate frames or cases."""

import glob
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wsseg.errors import InputError
from wsseg.io.discovery import get_case_name, is_video
from wsseg.io.formats import get_format_suffix, read_scan
from wsseg.io.formats.channel_files import ChannelFiles, list_channel_paths
from wsseg.io.pairing import CHANNEL_SUFFIX_PATTERN, NamedFiles, index_files, pair_files

type NumberedPaths = dict[int, Path]  # the files whose names differ only in their last four digits, by that number


def group_prediction_inputs(paths: Sequence[Path], file_count: int) -> list[Path]:
    """Return `paths`, with `ChannelFiles` in place of the channel files of each case.

    Args:
        file_count: the number of files in which the model takes the channels of a case, or 0 if it takes none.
    """
    groups = _find_numbered_paths(paths) if file_count else []
    return _replace_groups(paths, [group for group in groups if _is_model_input(group, file_count)], file_count)


def attach_channel_files(path: Path, file_count: int) -> Path:
    """Return the `ChannelFiles` that `group_prediction_inputs` finds around the file `path`, or else `path`."""
    if not file_count or isinstance(path, ChannelFiles) or not path.is_file() or not _split_numbered_name(path):
        return path
    name_prefix = path.name[: -len(f"0000{get_format_suffix(path)}")]
    for group in _find_numbered_paths(path.parent.glob(f"{glob.escape(name_prefix)}*")):
        if path in group.values() and _is_model_input(group, file_count):
            return ChannelFiles(group, file_count)
    return path


def group_dataset_images(
    images: Mapping[str, Path],
    directory: Path,
    label_files: NamedFiles,
    error_messages: list[str],
    file_count: int | None = None,
) -> dict[str, Path]:
    """Return the `images` of `directory` by case name, with `ChannelFiles` for each case that has channel files.

    Numbered files stay separate cases if one of them has a label file of its own name.

    Args:
        error_messages: extended with a message for each name that two cases have.
        file_count: the number of channel files of each case, if the data set declares it. Otherwise it is that of the
            cases such as `a_0000` and `a_0001` that have a label `a`, and without such a case nothing is grouped.
    """
    groups = {
        get_case_name(ChannelFiles(group, len(group)), directory): group
        for group in _find_numbered_paths(images.values())
    }
    if not groups:
        return dict(images)
    labeled_names = pair_files(label_files, [*images, *groups], error_messages=[])
    labeled_paths = {path for name, path in images.items() if name in labeled_names}
    groups = {name: group for name, group in groups.items() if labeled_paths.isdisjoint(group.values())}
    if file_count is None:
        labeled_groups = [group for name, group in groups.items() if name in labeled_names and name not in images]
        file_count = count_channel_files(path for group in labeled_groups if 0 in group for path in group.values())
        if file_count < 2:
            return dict(images)
    paths = _replace_groups(list(images.values()), groups.values(), file_count)
    return index_files([(get_case_name(path, directory), path) for path in paths], error_messages)


def count_channel_files(paths: Iterable[Path]) -> int:
    """Return the most frequent number of files whose names differ only in a channel suffix, or 0 if none has one."""
    frequencies = Counter(map(len, _find_numbered_paths(paths)))
    return max(frequencies, key=lambda file_count: (frequencies[file_count], file_count), default=0)


def _is_model_input(group: NumberedPaths, file_count: int) -> bool:
    """Return whether `group` is one case. It is not if each of its files is a whole input of the model."""
    if file_count == 1:
        return list(group) == [0]
    try:
        return read_scan(group[min(group)]).channel_count != file_count
    except InputError:  # prediction reports it, after the other masks are written
        return True


def _find_numbered_paths(paths: Iterable[Path]) -> list[NumberedPaths]:
    groups: dict[Path, NumberedPaths] = defaultdict(dict)
    for path in paths:
        split_name = _split_numbered_name(path)
        if split_name:
            unnumbered_path, number = split_name
            groups[unnumbered_path][number] = path
    return list(groups.values())


def _split_numbered_name(path: Path) -> tuple[Path, int] | None:
    """Return `a.png` and 1 for the image `a_0001.png`, and None for any other file."""
    case_name = get_case_name(path, path.parent)
    match = CHANNEL_SUFFIX_PATTERN.search(case_name)
    if not match or not match.start() or not get_format_suffix(path) or is_video(path):
        return None
    return path.with_name(case_name[: match.start()] + get_format_suffix(path)), int(match[0][1:])


def _replace_groups(paths: Sequence[Path], groups: Iterable[NumberedPaths], file_count: int) -> list[Path]:
    cases = [ChannelFiles(group, file_count) for group in groups]
    path_to_case = {path: case for case in cases for path in list_channel_paths(case)}
    return list(dict.fromkeys(path_to_case.get(path, path) for path in paths))
