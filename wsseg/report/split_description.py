"""One description for the splits of a cross-validation's jobs."""

import re
from collections.abc import Iterable

from wsseg.io.json_files import read_json
from wsseg.run_directory import RunDirectory

FOLD_PATTERN = re.compile(r"fold (\d+)")


def describe_splits(runs: Iterable[RunDirectory]) -> str:
    """Return the description of the splits of the started `runs`, as in `published folds 1, 2 of 5, by patient`."""
    descriptions = [read_json(run.split_path)["split"] for run in runs]
    folds = sorted({int(match[1]) for match in map(FOLD_PATTERN.search, descriptions) if match})
    fold_text = f"{'folds' if len(folds) > 1 else 'fold'} {', '.join(map(str, folds))}"
    # The longest description has any warning that applies to only some of the folds.
    return FOLD_PATTERN.sub(fold_text, max(descriptions, key=len), count=1)
