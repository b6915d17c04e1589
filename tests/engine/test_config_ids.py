"""Each documented config id takes effect, and one that has moved names its new id."""

from operator import attrgetter

import pytest
import timm
from safetensors.torch import save_file

from tests import generate
from wsseg.config_migration import MOVED_IDS
from wsseg.errors import InputError
from wsseg.experiment.workflows import open_training_workflow

DEFSEG = {"method": "defseg", "encoder": "test_resnet", "pretrained": False}
# The id, its value, and the component and attribute that must then have the value, with any further settings.
EFFECTS = [
    ("seed", 3, "train#trainer", "seed", {}),
    ("batch_size", 3, "train#trainer", "batch_size", {}),
    ("steps", 3, "budget", "limits", {}),
    ("minutes", 3, "budget", "limits", {}),
    ("epochs", 3, "train#trainer", "budget.limits", {}),
    ("size", [32, 48], "train#dataset", "preprocessing.size", {}),
    ("size", [32, 48], "augmentation", "crop", {"bundle": "acdc"}),
    ("crop", [32, 48], "train#trainer", "batch_builder.patch_size", {}),
    ("beyond_rings", False, "train#dataset", "has_background_prior", {}),
    ("beyond_rings", True, "train#dataset", "has_background_prior", {"bundle": "acdc"}),
    ("labels", "mask", "train#dataset", "labels", {}),
    ("width", 4, "method", "network.width", {"method": "bayesian"}),
    ("learning_rate", 0.07, "optimizer", "lr", {}),
    ("learning_rate", 0.07, "optimizer", "lr", {"bundle": "acdc"}),
    ("checkpoint_seconds", 7, "train#handlers#3", "_interval_seconds", {}),
    ("background_prior#weight", 0.7, "train#trainer", "method.supervision.background_prior.weight", {}),
    ("method#teaching", 0.7, "method", "teaching", {}),
    ("method#balance", 0.7, "method", "supervision.loss.power", {}),
    *[(f"method#{name}", 0.7, "method", name, {"method": "bayesian"}) for name in ("alpha", "beta", "gamma")],
    *[(f"method#{name}", 0.7, "method", name, DEFSEG) for name in ("alpha", "beta1", "beta2")],
    ("method#generator#draws", 2, "method", "generator.draws", {"method": "bayesian"}),
    *[
        (f"optimizer#{name}", value, "optimizer", name, settings)
        for name, value in {"name": "AdamW", "lr": 0.07, "warmup": 0.7, "decay_steps": 7}.items()
        for settings in ({}, {"bundle": "acdc"})
    ],
    ("optimizer#fine_tune", True, "optimizer", "fine_tune", {"bundle": "acdc"}),
    *[
        (f"augmentation#{name}", 0.07, "augmentation", name, {})
        for name in ("zoom", "jitter", "gamma", "bend", "perturbation", "shrink", "tinting", "plain")
    ],
    ("augmentation#flips", [0], "augmentation", "flips", {}),
    ("augmentation#quarter_turns", True, "augmentation", "quarter_turns", {}),
    ("preprocessing#spacing", 0.7, "segmenter", "preprocessing.spacing", {}),
    ("preprocessing#percentiles", [2, 98], "segmenter", "preprocessing.percentiles", {}),
    ("inferer#passes", 7, "inferer", "passes", {}),
    ("inferer#flips", [0], "inferer", "flips", {}),
    ("postprocessing#largest_component", True, "segmenter", "postprocessing.largest_component", {}),
    ("scorer#details", True, "scorer", "details", {}),
    ("train#dataset#most_repeats", 2, "train#dataset", "_max_repeat_count", {}),
]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A data set for each bundle, by the bundle's name."""
    directory = tmp_path_factory.mktemp("data")
    for bundle in ("folder", "acdc", "cholecseg8k"):
        generate.LAYOUT_WRITERS[bundle](directory / bundle)
    return directory


@pytest.fixture
def resolve(data_directory, tmp_path):
    """A function that returns the component `component_id` of a training with `settings`."""

    def resolve_component(component_id, method=None, bundle=None, recipe=None, **settings):
        dataset_directory = data_directory / (bundle or "folder")
        with open_training_workflow(dataset_directory, tmp_path / "run", method, bundle, settings, recipe) as workflow:
            return workflow.parser.get_parsed_content(component_id)

    return resolve_component


@pytest.mark.parametrize(
    ("id", "value", "component_id", "attribute", "settings"), EFFECTS, ids=[effect[0] for effect in EFFECTS]
)
def test_id_sets_attribute_of_component(resolve, id, value, component_id, attribute, settings):
    actual_value = attrgetter(attribute)(resolve(component_id, **settings, **{id: value}))
    assert actual_value == ({id: value} if attribute.endswith("limits") else value)


@pytest.mark.parametrize(
    ("id", "values", "settings"),
    [
        ("width", (4, 8), {}),
        ("encoder", ("test_resnet", "test_convnext"), {"pretrained": False}),
        ("network_def#neck", (True, False), DEFSEG),
    ],
)
def test_id_changes_network(resolve, id, values, settings):
    assert len({repr(resolve("network_def", **settings, **{id: value})) for value in values}) == 2


def test_pretrained_loads_encoder_and_thrifty_freezes_part_of_it(resolve, tmp_path):
    encoder_weights = timm.create_model("test_convnext").state_dict()
    save_file(encoder_weights, tmp_path / "model.safetensors")
    for is_thrifty in (True, False):
        settings = {"encoder": "test_convnext", "pretrained": tmp_path, "network_def#thrifty": is_thrifty}
        stem = resolve("network_def", **settings).encoder.model.stem_0
        assert stem.weight.equal(encoder_weights["stem.0.weight"])
        assert stem.weight.requires_grad != is_thrifty


def test_fold_ids_select_split(resolve):
    assert "fold 2 of 3" in resolve("split", fold=2, folds=3).description


@pytest.mark.parametrize("settings", [{"by_frame": True}, {"strokes": "annotators"}], ids=["by_frame", "strokes"])
def test_id_changes_cases(resolve, settings):
    assert resolve("data", bundle="cholecseg8k", **settings).cases != resolve("data", bundle="cholecseg8k").cases


@pytest.mark.parametrize(("old_id", "new_id"), MOVED_IDS.items())
def test_moved_id_names_its_new_id(resolve, old_id, new_id):
    with pytest.raises(InputError, match=f"Set '{new_id}' instead"):
        resolve("method", **{old_id: 0.1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network_def": "SegResNet", "width": 7}, "'width' is not a setting"),
        ({"optimizer#lr": 0.1, "learning_rate": 0.2}, "'learning_rate' is not a setting"),
        ({"method": "bayesian", "encoder": "res2net50d"}, "'encoder' is not a setting"),
        ({"recipe": "acdc", "spatial_dims": 3}, "Set crop to 3 lengths"),
        ({"crop": [32, 32], "spatial_dims": 3}, "Set crop to 3 lengths"),
    ],
)
def test_override_without_effect_is_refused(resolve, settings, message):
    with pytest.raises(InputError, match=message):
        resolve("seed", **settings)
