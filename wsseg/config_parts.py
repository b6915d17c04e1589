"""Completing the stock parts of a config, so that a class name alone is enough to swap one in."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

from monai.bundle import ConfigComponent
from monai.utils import optional_import

from wsseg.errors import InputError, format_suggestion, raise_input_errors

PART_IDS = (
    "preprocessing",
    "augmentation",
    "loss",
    "network_def",
    "optimizer",
    "lr_scheduler",
    "inferer",
    "postprocessing",
)
# The value of each parameter that a part has, unless the config sets it.
DEFAULT_ARGUMENTS: Mapping[str, Mapping[str, Any]] = {
    "network_def": {
        "spatial_dims": "$len(@crop)",
        "in_channels": "@input_channels",
        "out_channels": "@classes",
        "num_classes": "@classes",
        "img_size": "@crop",
    },
    "loss": {"softmax": True, "use_softmax": True, "to_onehot_y": True},
    "optimizer": {"lr": "@learning_rate"},
    "inferer": {"roi_size": "@crop"},
    "preprocessing": {"keys": "image"},
    "postprocessing": {"keys": "pred"},
}
ACTIVATION_ARGUMENTS = ("sigmoid", "other_act")  # of a loss; either excludes `softmax`
DEFERRED_ARGUMENTS = {"optimizer": "params", "lr_scheduler": "optimizer"}  # the trainer passes these in each stage
STOCK_PREPROCESSING = {
    "_target_": "wsseg.transforms.StockPreprocessd",
    "channels": "@channels",
    "slice_axis": "$@data.slice_axis",
    "spatial_dims": "$len(@crop)",
    "neighbors": "@neighbors",
}
RECIPE_IDS = ("width", "encoder", "learning_rate", "size")  # a part that replaces the recipe's may not read these


def complete_stock_parts(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a training `config` whose stock parts have the arguments that follow from the data.

    A completed config is returned unchanged.

    Raises:
        InputError: for a part that does not exist, or has an unknown argument.
    """
    completed_config = dict(config)
    for id in PART_IDS:
        node = config.get(id)
        if isinstance(node, str) and not node.startswith(("$", "@")):
            node = {"_target_": node}
        if is_stock_node(node):
            completed_config[id] = _complete_node(id, node)
        elif node is not None:
            completed_config[id] = node
    if is_stock_node(completed_config["preprocessing"]):
        completed_config["preprocessing"] = STOCK_PREPROCESSING | {"transform": completed_config["preprocessing"]}
    _reconnect_references(completed_config, config)
    _align_spatial_dims(completed_config)
    return completed_config


def is_stock_node(node: Any) -> TypeGuard[dict[str, Any]]:
    """Return whether `node` is a component from outside wsseg."""
    return isinstance(node, dict) and "_target_" in node and not str(node["_target_"]).startswith("wsseg.")


def _complete_node(id: str, node: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(_locate_target(id, node)).parameters
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    default_arguments = {name: value for name, value in DEFAULT_ARGUMENTS.get(id, {}).items() if name in parameters}
    if any(node.get(name) for name in ACTIVATION_ARGUMENTS):
        default_arguments.pop("softmax", None)
    # After an override of `_target_` alone, the node still has the references that the recipe's part took.
    arguments = {
        name: value
        for name, value in node.items()
        if name in parameters or name.startswith("_") or not str(value).startswith(("$", "@"))
    }
    if id in DEFERRED_ARGUMENTS:
        arguments = {name: value for name, value in arguments.items() if name != DEFERRED_ARGUMENTS[id]}
        arguments["_mode_"] = "callable"
    if not takes_any_keyword:
        raise_input_errors(_find_unknown_argument_errors(id, arguments, parameters))
    return {"_target_": node["_target_"]} | default_arguments | arguments


def _locate_target(id: str, node: dict[str, Any]) -> Any:
    try:
        module_name, _, name = ConfigComponent(node).resolve_module_name().rpartition(".")
    except ModuleNotFoundError:
        module_name, name = "", ""
    target, is_found = optional_import(module_name, name=name) if module_name else (None, False)
    if not is_found:
        raise InputError(f"{id}: there is no component {node['_target_']}. Give its module too, as in torch.optim.SGD.")
    return target


def _find_unknown_argument_errors(
    id: str, arguments: Mapping[str, Any], parameters: Mapping[str, Any]
) -> Iterator[str]:
    for name in arguments:
        if name not in parameters and not name.startswith("_"):
            yield f"{id}: {arguments['_target_']} has no argument {name!r}. {format_suggestion(name, parameters)}"


def _reconnect_references(config: dict[str, Any], original_config: Mapping[str, Any]) -> None:
    """Update in place the ids that depend on a part which was replaced."""
    method = config["method"]
    if isinstance(method, dict) and method.get("teacher") == original_config["network_def"]:
        config["method"] = method | {"teacher": config["network_def"]}
    inferer = config["inferer"]
    reads_augmentation = isinstance(inferer, dict) and str(inferer.get("flips")).startswith("@augmentation")
    if reads_augmentation and "flips" not in config["augmentation"]:
        config["inferer"] = inferer | {"flips": []}
    takes_neighbors = "@input_channels" in str(config["network_def"]) and "@neighbors" in str(config["preprocessing"])
    if config.get("neighbors") == "$@plan.neighbor_count" and not takes_neighbors:
        config["neighbors"] = 0


def _align_spatial_dims(config: dict[str, Any]) -> None:
    """Set `spatial_dims` in place from a literal `crop` or a network's argument, or check it against that `crop`."""
    if "spatial_dims" not in config:
        return
    spatial_dims = config["spatial_dims"]
    network = config["network_def"]
    patch_size = config["size"] if config["crop"] == "@size" else config["crop"]
    if not isinstance(patch_size, list | tuple):
        if spatial_dims is None and isinstance(network, dict) and isinstance(network.get("spatial_dims"), int):
            config["spatial_dims"] = network["spatial_dims"]
    elif spatial_dims is None:
        config["spatial_dims"] = len(patch_size)
    elif spatial_dims in (2, 3) and len(patch_size) not in (
        spatial_dims,
        min(spatial_dims, config["max_spatial_dims"]),
    ):
        raise InputError(
            f"spatial_dims is {spatial_dims}, but crop is {list(patch_size)}. Set crop to {spatial_dims} lengths."
        )
