"""The bundles, and the overlays of recipes and methods, that are installed with wsseg."""

from collections.abc import Mapping
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from wsseg.errors import InputError, format_suggestion
from wsseg.io.json_files import read_json

BUNDLES = Path(str(resources.files("wsseg.bundles")))
DEFAULT_BUNDLE = "folder"
DEFAULT_RECIPE = "default"
DEFAULT_METHOD = "auto"
# The keys of a run's `metadata.json` for its recipe, and for a method that is no installed overlay.
RECIPE_NAME_KEY = "wsseg_recipe"
METHOD_NAME_KEY = "wsseg_method"
RECORDED_PACKAGES = ("wsseg", "monai", "torch", "numpy", "nibabel", "pytorch-ignite", "timm")


def get_package_versions() -> dict[str, str]:
    """Return the installed version of each package that a run records."""
    return {package: metadata.version(package) for package in RECORDED_PACKAGES}


def find_method_overlays() -> dict[str, Path]:
    """Return the path of each method's overlay by the method's name."""
    return {path.stem: path for path in sorted(BUNDLES.glob("methods/*.json"))}


def find_recipe_overlays() -> dict[str, Path]:
    """Return the path of each recipe's overlay by the recipe's name. A paper's has the name of its bundle."""
    return {path.stem: path for path in sorted(BUNDLES.glob("recipes/*.json"))}


def get_config_paths(method: str | None, bundle: str | None, recipe: str | None = None) -> list[Path]:
    """Return a bundle's training config, and the overlays that replace its recipe and its method."""
    train_configs = {path.parts[-3]: path for path in BUNDLES.glob("*/configs/train.json")}
    paths = [_select_path("bundle", bundle or DEFAULT_BUNDLE, train_configs)]
    if bundle and not (method or recipe):
        return paths
    recipes = find_recipe_overlays()
    if recipe or bundle in recipes:  # also restores the recipe's own network, which a paper's method has replaced
        paths.append(_select_path("recipe", recipe or bundle or "", recipes))
    method = method or (get_method_name(read_json(paths[0])) if bundle else DEFAULT_METHOD)
    return [*paths, _select_path("method", method, find_method_overlays())]


def get_recipe_name(bundle: str | None, recipe: str | None) -> str:
    """Return the name of the recipe that `get_config_paths` selects."""
    return recipe or (bundle if bundle and bundle != DEFAULT_BUNDLE else DEFAULT_RECIPE)


def get_method_name(config: Mapping[str, Any]) -> str:
    """Return the name of the overlay that has the `method` of a training config, and if possible its `network_def`.

    For a method without an overlay, this is its `_target_`.
    """
    method_target = config["method"].get("_target_")
    network_target = config["network_def"].get("_target_")
    overlays = {name: read_json(path) for name, path in find_method_overlays().items()}
    names = [name for name, overlay in overlays.items() if overlay["method"]["_target_"] == method_target]
    return max(
        names,
        key=lambda name: overlays[name].get("network_def", {}).get("_target_") == network_target,
        default=method_target,
    )


def read_config_template(name: str) -> dict[str, Any]:
    """Return the config `inference`, `evaluate` or `metadata` from which every run's own is derived."""
    return read_json(BUNDLES / DEFAULT_BUNDLE / "configs" / f"{name}.json")


def _select_path(kind: str, name: str, paths: Mapping[str, Path]) -> Path:
    if name not in paths:
        raise InputError(f"There is no {kind} {name!r}. {format_suggestion(name, paths)}")
    return paths[name]
