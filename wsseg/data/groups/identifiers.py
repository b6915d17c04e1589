"""The part of a name that identifies its patient. Every function takes lowercase text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import accumulate

from wsseg.data.groups.words import ACQUISITION_PATTERN, GENERIC_WORD_PATTERN, YEAR_PATTERN

PATIENT_ID_PATTERN = re.compile(
    r"""
    (?<![a-z])(?:patient|pat|pt|subject|subj|sub|participant|donor|animal|mouse)(?:[-_ ]?id)?[-_ ]?\d+
    | (?<![a-z])(?:patient|subject|subj|sub|participant)[-_ ](?!t[12])(?:[a-z]+\d+|[a-z](?![a-z]))  # subject_a
    | tcga-\w\w-\w{4}
    | brats-[a-z]{3}-\d{5}
    """,
    re.VERBOSE,
)
FALLBACK_ID_PATTERN = re.compile(
    r"""
    (?<![a-z])case(?:[-_ ]?id)?[-_ ]?\d+
    | (?<![^/])p[-_]?\d+(?=[a-z]{0,8}\d{0,2}(?![a-z\d]))  # p01 and p01v2, but not a random string
    """,
    re.VERBOSE,
)
PATIENT_WORD_PATTERN = re.compile(r"^(?:(p)(?:atient|at|t)|(sub)(?:ject|j))")
WORD_PATTERN = re.compile(r"\d+(?:\.\d+){4,}|(?:19|20)\d\d[-_.][01]\d[-_.][0-3]\d(?!\d)|[^\W_]+")  # UID, date or word
MAX_WORD_FRACTION = 0.8  # the only repeated word that starts a larger fraction of the names is the data set's name


def search_patient_id(name: str) -> re.Match[str] | None:
    """Return the first patient ID in `name`. `case1` and `p1` count only where there is none such as `patient1`."""
    return PATIENT_ID_PATTERN.search(name) or FALLBACK_ID_PATTERN.search(name)


def find_patient_id(name: str) -> str:
    """Return the normalized patient ID in `name`, or "". `patient1`, `patient_01` and `p1` give the same ID."""
    match = search_patient_id(name)
    if not match:
        return ""
    abbreviated_id = PATIENT_WORD_PATTERN.sub(r"\1\2", match[0])
    return re.sub(r"[-_ ]|(?<!\d)0+(?=\d)", "", abbreviated_id)


def find_identifiers(names: Iterable[str], numbered_names: Collection[str] = ()) -> dict[str, str]:
    """Return, for each of `names`, its patient ID, or else its first words up to one that can identify a patient.

    So `s01_0` and `s01_1` have the identifier `s01` beside `s02_0`, while `img_001` and `img_002` are their own.

    Args:
        numbered_names: the names in which only a word with a digit can end the identifier, such as `bmc_01`.
    """
    word_lists = {name: _split_words(name) for name in names}
    prefix_lists = {name: list(accumulate(words, "{}_{}".format)) for name, words in word_lists.items()}
    prefix_counts = Counter(prefix for prefixes in prefix_lists.values() for prefix in prefixes)
    split_prefixes = {prefix: prefix.rpartition("_") for prefix in prefix_counts}
    repeated_child_counts = Counter(
        parent for prefix, (parent, _, _) in split_prefixes.items() if prefix_counts[prefix] > 1
    )
    # Beside `1001`, `2001` is a patient number and no year.
    number_parents = {
        parent
        for parent, _, word in split_prefixes.values()
        if re.fullmatch(r"\d{4}", word) and not YEAR_PATTERN.fullmatch(word)
    }

    def can_end_identifier(name: str, prefix: str) -> bool:
        parent, _, word = split_prefixes[prefix]
        if prefix_counts[prefix] == len(word_lists) or GENERIC_WORD_PATTERN.fullmatch(word):
            return False
        if not word.isalpha():
            return parent in number_parents or not YEAR_PATTERN.fullmatch(word)
        is_dominant = prefix_counts[prefix] > MAX_WORD_FRACTION * len(word_lists)
        return name not in numbered_names and (not is_dominant or repeated_child_counts[parent] > 1)

    def find_prefix(name: str) -> str:
        prefixes = prefix_lists[name]
        return next((prefix for prefix in prefixes if can_end_identifier(name, prefix)), prefixes[-1])

    return {name: find_patient_id(name) or find_prefix(name) for name in word_lists}


def _split_words(name: str) -> list[str]:
    """Return the words of `name`, less those of the acquisition. A letter after a number, as in `01l`, is a word."""
    text = re.sub(r"(?<![^\W_])([a-z]*\d+)([a-z]{1,2}\d?)(?![^\W_])", r"\1 \2", ACQUISITION_PATTERN.sub(" ", name))
    words = WORD_PATTERN.findall(text)
    return [name] if all(map(GENERIC_WORD_PATTERN.fullmatch, words)) else words
