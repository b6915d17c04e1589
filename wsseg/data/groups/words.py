"""What the words in file and directory names denote. Every pattern applies to lowercase text."""

import re
from collections.abc import Collection

SPLIT_DIRECTORY_PATTERN = re.compile(r"(train|training|val|valid|validation|test|testing)/", re.IGNORECASE)

# A time point, modality, view, side or rater: one patient has several.
ACQUISITION_WORDS = (
    r"base[-_ ]?line|follow[-_ ]?up[-_ ]?\d*|fu\d*|(?:pre|post)(?:[-_ ]?(?:op|contrast|treatment))?|before|after"
    r"|(?:visit|ses|session|timepoint|tp|day|week|month|year)[-_ ]?\d+|\d+[-_ ]?(?:day|week|month|year)s?"
    r"|ct|mri?|pet|t[12](?:w|c|ce|gd)?|flair|dwi|adc|arterial|venous|ed|es|axial|coronal|sagittal"
    r"|apex|base|mid|[ls]ax|[234]ch|left|right|(?:rater|reader|observer)[-_ ]?\d+"
)
ACQUISITION_PATTERN = re.compile(rf"(?<![^\W_])(?:{ACQUISITION_WORDS})(?![^\W_])")

# A diagnosis or a class: many patients have the same.
CLASS_WORDS = (
    r"benign|malignant|(?:ab)?normal|healthy|control|disease|diseased|sick|positive|negative|pos|neg"
    r"|tumou?r|cancer|lesion|polyp|cyst|stone|fracture|stroke|covid(?:19)?|pneumonia|tuberculosis|glaucoma"
    r"|[a-z]{2,}oma|nevus|pituitary|hgg|lgg|mild|moderate|severe|(?:class|grade|stage)\d"
)
CLASS_PATTERN = re.compile(rf"(?:(?:no|non|not|viral|bacterial)[-_ ]?)?(?:{CLASS_WORDS})s?(?:[-_ ](?:cases|images))?")
MIN_CLASS_DIRECTORY_FRACTION = 1 / 3
MIN_ACQUISITION_DIRECTORY_FRACTION = 1 / 2

SITE_PATTERN = re.compile(r"(?:site|center|centre|hospital|scanner|batch)[-_ ]?\w?\d*")
YEAR_PATTERN = re.compile(r"(?:19|20)\d\d")

# A word that many patients' files share, so that the identifier is in a later word.
GENERIC_WORD_PATTERN = re.compile(
    r"im|img|image|pic|picture|photo|dsc[fn]?|pxl|file|scan|series|study|exam|sample|id|data|volume|vol|stack"
    r"|frame|slice|tile|patch|crop|video|vid|clip|seq|patient|subject|case|train|training|val|validation|test"
    r"|brain|breast|chest|colon|heart|kidney|knee|liver|lung|pancreas|prostate|skin|spine|spleen|thyroid"
    rf"|{SITE_PATTERN.pattern}|{CLASS_WORDS}"
)


def split_off_directory(name: str) -> tuple[str, str]:
    """Return the top directory of `name`, or "" if it has none, and the rest of `name`."""
    directory, separator, rest = name.partition("/")
    return (directory, rest) if separator else ("", name)


def strip_split_directory(name: str) -> str:
    """Return `name` without a leading directory such as `train` or `test`."""
    return split_off_directory(name)[1] if SPLIT_DIRECTORY_PATTERN.match(name) else name


def are_class_directories(directories: Collection[str]) -> bool:
    """Return whether sibling `directories` sort cases by class, as `benign` and `malignant` do."""
    match_count = sum(1 for directory in directories if CLASS_PATTERN.fullmatch(directory))
    return match_count > 0 and match_count >= MIN_CLASS_DIRECTORY_FRACTION * len(directories)


def are_acquisition_directories(directories: Collection[str]) -> bool:
    """Return whether sibling `directories` sort cases by acquisition, as `baseline` and `followup` do."""
    match_count = sum(1 for directory in directories if ACQUISITION_PATTERN.fullmatch(directory))
    return match_count >= MIN_ACQUISITION_DIRECTORY_FRACTION * len(directories)
