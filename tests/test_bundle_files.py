"""The bundles, recipes and methods agree with each other."""

import pytest
from monai.bundle import ConfigParser

from wsseg.bundle_files import (
    BUNDLES,
    DEFAULT_BUNDLE,
    DEFAULT_RECIPE,
    find_method_overlays,
    find_recipe_overlays,
    get_config_paths,
    get_method_name,
)
from wsseg.io.json_files import read_json

BUNDLE_NAMES = sorted(path.parts[-3] for path in BUNDLES.glob("*/configs/train.json"))
# The ids that describe a bundle's data set and its published protocol.
DATASET_IDS = ("data", "strokes", "by_frame", "channels", "classes", "fold")


def load_config(*paths):
    return ConfigParser.load_config_files([str(path) for path in paths])


@pytest.mark.parametrize("bundle", BUNDLE_NAMES)
def test_bundle_equals_common_part_with_its_recipe_and_method(bundle):
    config = read_json(BUNDLES / bundle / "configs/train.json")
    recipe = DEFAULT_RECIPE if bundle == DEFAULT_BUNDLE else bundle
    expected_config = load_config(*get_config_paths(get_method_name(config), DEFAULT_BUNDLE, recipe))
    config["scorer"].pop("conventions", None)
    for id in DATASET_IDS:
        config.pop(id, None)
        expected_config.pop(id, None)
    assert config == expected_config


def test_recipes_set_the_same_ids():
    """Otherwise a part of a bundle's own recipe would remain under another one."""
    assert len({frozenset(read_json(path)) for path in find_recipe_overlays().values()}) == 1


@pytest.mark.parametrize("method", find_method_overlays())
def test_method_sets_no_id_of_the_recipe_but_its_network(method):
    network_ids = {"network_def", "width", "encoder", "pretrained", "max_spatial_dims", "inferer#passes"}
    assert read_json(find_method_overlays()[method]).keys() <= {"labels", "method", *network_ids}


@pytest.mark.parametrize("name", ["evaluate.json", "multi_gpu_train.json"])
def test_bundles_share_config(name):
    assert len({(BUNDLES / bundle / "configs" / name).read_text() for bundle in BUNDLE_NAMES}) == 1
