"""The parameters that describe a training in MLflow. They contain no path, password or case name."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from monai.bundle import ConfigParser

from wsseg.bundle_files import METHOD_NAME_KEY, RECIPE_NAME_KEY, get_method_name
from wsseg.config_overrides import flatten_config
from wsseg.config_resumption import COMMAND_IDS
from wsseg.io.json_files import read_json
from wsseg.run_directory import RunDirectory

DIGEST_LENGTH = 16  # in hexadecimal digits
# Of the parameters whose values may differ between the folds and trials of one method.
PER_JOB_PARAMETER_PATTERN = r"(fold|seed|device|checkpoint_seconds|plan|derived|fingerprint)(\.|$)"
UNLOGGED_IDS = (*COMMAND_IDS, "code_dir", "initialize", "training", "run", "finalize", "run_directory")


def collect_parameters(parser: ConfigParser, train_config: Mapping[str, Any], run: RunDirectory) -> dict[str, str]:
    """Return the method, the recipe, each setting of `train_config` and the data's fingerprint, for a started `run`."""
    metadata = read_json(run.metadata_path)
    parameters = {"_method": metadata.get(METHOD_NAME_KEY) or get_method_name(train_config)}
    if RECIPE_NAME_KEY in metadata:
        parameters["recipe"] = metadata[RECIPE_NAME_KEY]
    parameters |= {id.replace("#", "."): str(value) for id, value in _iterate_settings(parser, train_config)}
    return parameters | _compute_fingerprint(run)


def compute_digest(content: object) -> str:
    """Return a short digest of `content` as JSON, in which any other type is its `str`."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:DIGEST_LENGTH]


def _iterate_settings(parser: ConfigParser, train_config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each literal by its id, and the result of each evaluated expression by `derived#<id>`."""
    resolved_values = parser.ref_resolver.resolved_content
    for id, value in flatten_config(train_config).items():
        if id.partition("#")[0] in UNLOGGED_IDS or str(value).startswith("@"):
            continue
        if not str(value).startswith("$"):
            yield id, value
        elif _is_numeric(result := resolved_values.get(id.replace("#", "::"))):
            yield f"derived#{id}", result


def _is_numeric(value: Any) -> bool:
    """Any other result of an expression may be a path or a list of cases."""
    return all(map(_is_numeric, value)) if isinstance(value, list | tuple) else isinstance(value, int | float)


def _compute_fingerprint(run: RunDirectory) -> dict[str, str]:
    records = run.read_case_records()
    split = read_json(run.split_path)
    return {
        "fingerprint.images": compute_digest(sorted(record["image"] for record in records.values())),
        "fingerprint.split": compute_digest([records, split["train"], split["held_out"]]),
        "fingerprint.training_cases": str(len(split["train"])),
        "fingerprint.held_out_cases": str(sum(map(len, split["held_out"].values()))),
    }
