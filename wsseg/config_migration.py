"""The one migration of a stored training config to today's component names.

Prediction and re-evaluation reach only permanent names, so this is needed only to train from a stored config, or to
compare it with the current one when resuming.
"""

from collections.abc import Iterator, Mapping
from typing import Any

RENAMED_TARGETS = {
    "wsseg.engine.Checkpoints": "wsseg.engine.CheckpointHandler",
    "wsseg.engine.Optimiser": "wsseg.engine.OptimizerFactory",
    "wsseg.engine.ProgressBar": "wsseg.engine.ProgressHandler",
    "wsseg.engine.RunWriter": "wsseg.engine.RunWriterHandler",
    "wsseg.engine.SinglePieces": "wsseg.engine.CalibrationHandler",
    "wsseg.engine.Slices": "wsseg.engine.PatchDataset",
    "wsseg.engine.Tracking": "wsseg.engine.MLflowLoggingHandler",
    "wsseg.engine.Validation": "wsseg.engine.ValidationHandler",
    "wsseg.engine.free_folder": "wsseg.engine.validate_run_directory",
}
RENAMED_ARGUMENTS = {"folder": "run", "optimiser": "optimizer_factory"}  # of the components in `wsseg.engine`
RENAMED_IDS = {"run_folder": "run_directory"}
CLASS_COUNT_EXPRESSION = "$len(@data.class_names)"
MOVED_IDS = {
    "method#remote": "background_prior#weight",
    **{f"method#{name}": f"augmentation#{name}" for name in ("bend", "perturbation", "shrink", "tinting", "plain")},
}
RENAMED_STATE_KEYS = {
    "trial.stroke_loss": "supervision.loss_average",
    "trial.found": "supervision.background_prior.foreground_densities",
    "trial.undecided": "supervision.background_prior.is_undecided",
}
# For a copy of the default bundle, which computes its plan.
RENAMED_PLAN_EXPRESSIONS = {
    "$@plan['batch_size']": "$@plan.batch_size",
    "$@plan['beyond_rings']": True,
    "$@plan['channels']": "$@plan.channel_count",
    "$@plan['crop']": "$@plan.patch_size",
    "$@plan['flips']": "$@plan.flip_axes",
    "$@plan['percentiles']": None,
    "$@plan['size']": None,
    "$@plan['spacing']": "$@plan.spacing",
}


def migrate_train_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a format 1 training config with current names. A current config is returned unchanged."""
    migrated_config = {RENAMED_IDS.get(id, id): _migrate_node(node) for id, node in config.items()}
    metadata = config.get("_meta_", {})
    # A run has a resolved plan; a copy of a bundle has a component there, and placeholders in its metadata.
    is_stored_run = metadata.get("wsseg_run_format") == 1 and "_target_" not in config.get("plan", {})
    if is_stored_run and config.get("classes") == CLASS_COUNT_EXPRESSION:
        # The expression reads the training data, which `monai.bundle.load` must not need.
        migrated_config["classes"] = metadata["network_data_format"]["outputs"]["pred"]["num_channels"]
    if is_stored_run and config.get("channels") == "$@plan['channels']":
        migrated_config["channels"] = config["plan"]["channels"]
    if config.get("train", {}).get("dataset", {}).get("_target_") == "wsseg.engine.Slices":
        _move_recipe_settings(migrated_config)
        if "_target_" in config.get("plan", {}):
            migrated_config = _replace_plan_expressions(migrated_config)
            migrated_config["preprocessing"] |= {
                "scale": "$@plan.scale",
                "normalization": "$@plan.intensity_normalization",
            }
    return migrated_config


def migrate_method_state(stored_state: Mapping[str, Any], initial_state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's state dict of a method with current keys. Format 1 lacks some of `initial_state`."""
    optional_prefixes = (*RENAMED_STATE_KEYS.values(), "refinement_trial.")
    state = {key: value for key, value in initial_state.items() if key.startswith(optional_prefixes)}
    return state | {RENAMED_STATE_KEYS.get(key, key): value for key, value in stored_state.items()}


def find_moved_id_errors(config: Mapping[str, Any]) -> Iterator[str]:
    """Yield an error message for each setting of one of wsseg's methods that now belongs to the recipe."""
    method = config.get("method")
    if isinstance(method, dict) and str(method.get("_target_")).startswith("wsseg."):
        for old_id, new_id in MOVED_IDS.items():
            if old_id.partition("#")[2] in method:
                yield f"{old_id!r} has moved to the recipe. Set {new_id!r} instead."


def _move_recipe_settings(config: dict[str, Any]) -> None:
    """Move in place what format 1 had in `method` and `train#dataset`, and connect it to the trainer."""
    dataset = config["train"]["dataset"]
    if dataset.pop("remote", False):
        config["beyond_rings"] = True
    del dataset["beyond_rings"]
    dataset["has_background_prior"] = "@beyond_rings"
    config["background_prior"] = {"_target_": "wsseg.methods.BackgroundPriorLoss"}
    config["train"]["trainer"] |= {"patch_size": "@crop", "background_prior": "@background_prior"}
    config["augmentation"]["is_rgb"] = "$@channels == 3"
    if config["method"]["_target_"] == "wsseg.methods.Auto":
        for old_id, new_id in MOVED_IDS.items():
            section, _, name = new_id.partition("#")
            if old_id.partition("#")[2] in config["method"]:
                config[section][name] = config["method"].pop(old_id.partition("#")[2])


def _replace_plan_expressions(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _replace_plan_expressions(child) for key, child in node.items()}
    return RENAMED_PLAN_EXPRESSIONS.get(node, node) if isinstance(node, str) else node


def _migrate_node(node: Any) -> Any:
    if isinstance(node, list):
        return [_migrate_node(child) for child in node]
    if isinstance(node, str) and node.startswith("@"):
        return "@" + RENAMED_IDS.get(node[1:], node[1:])
    if not isinstance(node, dict):
        return node
    migrated_node = {key: _migrate_node(child) for key, child in node.items()}
    target = str(node.get("_target_"))
    if target.startswith("wsseg.engine."):
        migrated_node = {RENAMED_ARGUMENTS.get(key, key): child for key, child in migrated_node.items()}
        migrated_node["_target_"] = RENAMED_TARGETS.get(target, target)
    return migrated_node
