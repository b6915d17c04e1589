"""The configs that a run stores, built from the config that trains it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from wsseg.bundle_files import get_package_versions, read_config_template
from wsseg.config import DERIVED_IDS, resolve_config_references, walk_config
from wsseg.data import DatasetManifest
from wsseg.data.labels.values import convert_to_rgb
from wsseg.engine.trainer import Trainer
from wsseg.planning import Plan
from wsseg.run_directory import RUN_FORMAT, RunDirectory
from wsseg.transforms import Preprocessd

DEPLOYED_IDS = ("network_def", "preprocessing", "inferer", "postprocessing", "crop")
COMMAND_SETTINGS = {
    "bundle_root": ".",
    "dataset_dir": {"_target_": "wsseg.engine.read_dataset_directory", "bundle_root": "@bundle_root"},
    "output_dir": "run",
    "tracking_uri": None,
    "save_execute_config": False,
    "resume": False,
}
RGB_NAMES = ["red", "green", "blue"]
MONAI_PREFIXES = ("$", "@", "%")  # of an expression, a reference and a macro


def build_train_config(parser: ConfigParser) -> dict[str, Any]:
    """Return `train.json`: the config with its overrides and derived values, less the settings of this one command."""
    config = {id: node for id, node in parser.get().items() if id != "_meta_"}
    config |= {id: resolve_config_references(parser, id) for id in DERIVED_IDS if id in config}
    config["budget"] = {key: node for key, node in config["budget"].items() if key != "elapsed_seconds"}
    return remove_local_settings(config)


def remove_local_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return a training config without local paths and the tracking URI, so that it can be shared."""
    config = config | COMMAND_SETTINGS
    if isinstance(config.get("pretrained"), str | Path):
        config["pretrained"] = True
    if config.get("code_dir"):
        config["code_dir"] = RunDirectory(Path()).code_directory.name
    config["split"] = {key: node for key, node in config["split"].items() if key != "held_out_files"}
    return _remove_directories(config)


def build_effective_plan(parser: ConfigParser, trainer: Trainer) -> dict[str, Any] | None:
    """Return `plan.json`: the values that `trainer` uses after any overrides. A paper's recipe has no plan."""
    if not isinstance(parser.get_parsed_content("plan", default=None), Plan):
        return None
    preprocessing = trainer.dataset.preprocessing
    augmentation = trainer.batch_builder.augmentation.native_transform
    return {
        "spatial_dims": preprocessing.spatial_dims,
        "channels": preprocessing.channels,
        "neighbors": preprocessing.neighbors,
        "is_rgb": augmentation.is_rgb,
        "normalization": None if preprocessing.percentiles else preprocessing.normalization,
        "percentiles": preprocessing.percentiles,
        "spacing": preprocessing.spacing,
        "slice_spacing": preprocessing.slice_spacing,
        "scale": None if preprocessing.size else preprocessing.scale,
        "size": preprocessing.size,
        "crop": augmentation.crop,
        "batch_size": trainer.batch_size,
        "flips": augmentation.flips,
        "beyond_rings": trainer.dataset.has_background_prior,
    }


def build_inference_config(parser: ConfigParser, manifest: DatasetManifest) -> dict[str, Any]:
    """Return `inference.json`, which refers to neither the training data nor pretrained weights."""
    components = {id: resolve_config_references(parser, id) for id in DEPLOYED_IDS}
    for _, node in walk_config(components):
        if isinstance(node, dict) and "pretrained" in node:
            node["pretrained"] = False
    values = [convert_to_rgb(value) if isinstance(value, str) else value for value in manifest.class_values]
    config = read_config_template("inference") | _remove_directories(components) | {"values": values}
    config["dataset"]["channel_file_count"] = manifest.count_channel_files()
    if parser.get("code_dir"):
        config["code_dir"] = RunDirectory(Path()).code_directory.name
    return config


def build_metadata(parser: ConfigParser, manifest: DatasetManifest, trainer: Trainer) -> dict[str, Any]:
    """Return `metadata.json`, which describes the network's input and output as `trainer` produces them."""
    metadata = read_config_template("metadata") | parser.get("_meta_", {})
    versions = get_package_versions()
    preprocessing = trainer.dataset.preprocessing
    patch_size = list(trainer.batch_builder.patch_size)

    def describe_tensor(template: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        return template | {
            "num_channels": len(names),
            "spatial_shape": patch_size,
            "is_patch_data": bool(preprocessing.spacing) or patch_size != list(preprocessing.size or ()),
            # A leading space keeps MONAI from evaluating a name.
            "channel_def": {
                index: f" {name}" if name.startswith(MONAI_PREFIXES) else name for index, name in enumerate(names)
            },
        }

    data_format = metadata["network_data_format"]
    channel_names = _list_channel_names(
        manifest, preprocessing, trainer.batch_builder.augmentation.native_transform.is_rgb
    )
    image_format = describe_tensor(data_format["inputs"]["image"], channel_names)
    image_format["value_range"] = list(preprocessing.value_range)
    if {normalization["kind"] for normalization in preprocessing.normalization or ()} == {"hounsfield"}:
        image_format["modality"] = "CT"
    return metadata | {
        "wsseg_run_format": RUN_FORMAT,
        "monai_version": versions.pop("monai"),
        "pytorch_version": versions.pop("torch"),
        "numpy_version": versions.pop("numpy"),
        "required_packages_version": versions,
        "network_data_format": {
            "inputs": {"image": image_format},
            "outputs": {"pred": describe_tensor(data_format["outputs"]["pred"], manifest.class_names)},
        },
    }


def _list_channel_names(manifest: DatasetManifest, preprocessing: Preprocessd, is_rgb: bool) -> list[str]:
    """Return the name of each of the network's input channels, in the order of `stack_neighbor_slices`."""
    names = list(manifest.channel_names)
    if len(names) != preprocessing.channels:
        names = (
            ["image"] if preprocessing.channels == 1 else [f"channel{index}" for index in range(preprocessing.channels)]
        )
    if is_rgb and len(names) == len(RGB_NAMES):
        names = RGB_NAMES
    offsets = range(-preprocessing.neighbors, preprocessing.neighbors + 1)
    return [f"{name} of slice {offset:+}" if offset else name for name in names for offset in offsets]


def _remove_directories(node: Any) -> Any:
    """Return a copy of the config `node` in which each absolute path is reduced to its last component."""
    if isinstance(node, dict):
        return {key: _remove_directories(child) for key, child in node.items()}
    if isinstance(node, list):
        return [_remove_directories(child) for child in node]
    if isinstance(node, str | Path) and Path(node).is_absolute():
        return Path(node).name
    return node
