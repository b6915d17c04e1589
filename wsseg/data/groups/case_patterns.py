"""Matching of the case patterns in `dataset.yaml`, in time that is linear in the numbers of cases and patterns."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from wsseg.errors import raise_input_errors
from wsseg.io.formats import get_format_suffix

WILDCARD_PATTERN = re.compile(r"[*?]|\[.*\]")


def match_case_patterns(case_names: Collection[str], patterns: Iterable[str], config_key: str) -> dict[str, list[str]]:
    """Return the case names that match each of `patterns`: case names, file names, directories or glob patterns.

    Args:
        config_key: the key of `dataset.yaml` that lists `patterns`, for the error if one matches no case.
    """
    stems = {pattern: _normalize_pattern(pattern) for pattern in patterns}
    exact_names = set(stems.values()).intersection(case_names)
    stem_matches = _match_globs(case_names, set(stems.values()) - exact_names) | {name: [name] for name in exact_names}
    raise_input_errors(
        f"`{config_key}` in dataset.yaml lists {pattern!r}, which matches no image."
        for pattern, stem in stems.items()
        if not stem_matches[stem]
    )
    return {pattern: stem_matches[stem] for pattern, stem in stems.items()}


def _normalize_pattern(pattern: str) -> str:
    """Return `pattern` with forward slashes, and without a trailing slash or the suffix of an image format."""
    pattern = pattern.replace("\\", "/").rstrip("/")
    return pattern[: len(pattern) - len(get_format_suffix(Path(pattern)))]


def _match_globs(case_names: Iterable[str], globs: Collection[str]) -> dict[str, list[str]]:
    """Return the matches of each glob or directory. A name is tested only against globs whose literal it contains."""
    literal_to_globs = _index_by_rarest_literal(globs)
    literal_lengths = {len(literal) for literal in literal_to_globs}
    matches: dict[str, list[str]] = {glob: [] for glob in globs}
    for name in case_names:
        substrings = {name[start : start + length] for length in literal_lengths for start in range(len(name))}
        for substring in substrings:
            for glob in literal_to_globs.get(substring, ()):
                if name.startswith(f"{glob}/") or fnmatchcase(name, glob):
                    matches[glob].append(name)
    return matches


def _index_by_rarest_literal(globs: Collection[str]) -> dict[str, list[str]]:
    """Return `globs` by that text between their wildcards which the fewest other globs have."""
    glob_literals = {glob: WILDCARD_PATTERN.split(glob) for glob in globs}
    literal_counts = Counter(literal for literals in glob_literals.values() for literal in literals)
    literal_to_globs = defaultdict(list)
    for glob, literals in glob_literals.items():
        rarest_literal = min(literals, key=lambda literal: (literal_counts[literal], -len(literal)))
        literal_to_globs[rarest_literal].append(glob)
    return literal_to_globs
