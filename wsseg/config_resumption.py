"""Resuming a run of an earlier format, which continues with its own recipe and not with today's."""

from pathlib import Path
from typing import Any

from wsseg.config_migration import migrate_train_config
from wsseg.config_overrides import find_overrides, flatten_config
from wsseg.errors import InputError
from wsseg.io.json_files import read_json
from wsseg.run_directory import RUN_FORMAT, RunDirectory

COMMAND_IDS = ("bundle_root", "dataset_dir", "output_dir", "tracking_uri", "resume", "save_execute_config")
# They select where and how a training runs, and may differ when it is resumed, and between the jobs of `crossval`.
OPERATIONAL_IDS = ("device", "checkpoint_seconds", "tracking_uri")
# Compared even where the command has the default value.
PROTOCOL_IDS = ("fold", "folds", "seed", "steps", "epochs", "minutes", "labels", "method#_target_", "data#_target_")
# The sections in which a difference is no change of the recipe, or follows from another id.
UNCOMPARED_IDS = (*COMMAND_IDS, "budget", "pretrained", "plan", "run", "initialize", "finalize")


def read_stored_config(run: RunDirectory) -> dict[str, Any]:
    """Return the training config of the started `run`, migrated, with its metadata under `_meta_`."""
    return migrate_train_config(read_json(run.train_config_path) | {"_meta_": read_json(run.metadata_path)})


def select_resumed_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config`, or the stored config with this command's paths if `config` resumes a run of an earlier format.

    Raises:
        InputError: if the two differ in the method, the split, the budget or a setting that the command overrides.
    """
    if config.get("resume") is not True or not isinstance(config.get("output_dir"), Path):
        return config
    run = RunDirectory.from_path(config["output_dir"])
    if not run.is_started() or run.read_format() >= RUN_FORMAT:
        return config
    stored_config = read_stored_config(run)
    changed_ids = _find_changed_ids(stored_config, config)
    if changed_ids:
        raise InputError(
            f"The run in {run.path} cannot be resumed with other settings: configs/train.json differs in "
            f"{', '.join(changed_ids)}. Repeat the command that started it."
        )
    stored_config["budget"]["elapsed_seconds"] = config["budget"].get("elapsed_seconds", 0.0)
    if isinstance(config.get("pretrained"), Path) and stored_config.get("pretrained"):
        stored_config["pretrained"] = config["pretrained"]
    return stored_config | {id: config[id] for id in COMMAND_IDS if id in config}


def _find_changed_ids(stored_config: dict[str, Any], config: dict[str, Any]) -> list[str]:
    stored_values = flatten_config(stored_config)
    values = flatten_config(config)
    overridden_ids = [
        id
        for id, value in find_overrides(config).items()
        if id.partition("#")[0] not in UNCOMPARED_IDS and not str(value).startswith(("$", "@"))
    ]
    return sorted({id for id in (*PROTOCOL_IDS, *overridden_ids) if values.get(id) != stored_values.get(id)})
