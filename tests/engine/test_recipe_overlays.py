"""Any recipe goes with any method."""

import json
import shutil

import pytest
from monai.bundle import load as load_bundle
from torch.nn.modules.module import register_module_forward_hook

from tests import generate
from tests.settings import TINY_SETTINGS
from wsseg.bundle_files import DEFAULT_RECIPE, find_recipe_overlays
from wsseg.experiment.workflows import open_training_workflow
from wsseg.io.json_files import read_json
from wsseg.methods import Stage

TINY_OPTIONS = ("--steps", 2, "--set", "width=4", "--set", "batch_size=2", "--set", "size=32,32")
RECIPE_ARGUMENT_IDS = ("optimizer", "augmentation", "preprocessing", "postprocessing")


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    return generate.write_directory_dataset(tmp_path_factory.mktemp("data"), case_count=2)


def assert_has_recipe(run_path, recipe):
    config = read_json(run_path / "configs/train.json")
    overlay = json.loads(find_recipe_overlays()[recipe].read_text().replace("#", "::"))  # as MONAI stores references
    assert [config[id] for id in RECIPE_ARGUMENT_IDS] == [overlay[id] for id in RECIPE_ARGUMENT_IDS]


@pytest.mark.parametrize("method", TINY_SETTINGS)
@pytest.mark.parametrize("recipe", find_recipe_overlays())
def test_method_trains_in_recipe_and_has_background_prior_only_in_default(dataset_directory, tmp_path, recipe, method):
    settings = TINY_SETTINGS[method] | {"steps": 2, "fold": 0, "batch_size": 2, "size": [32, 32]}
    term_names = set()

    def record_term_names(module, _, loss_terms):
        if isinstance(module, Stage):
            term_names.update(loss_terms)

    with (
        open_training_workflow(dataset_directory, tmp_path, method, None, settings, recipe) as workflow,
        register_module_forward_hook(record_term_names),
    ):
        workflow.parser["train#trainer#train_handlers"] = []  # writing and logging the run would take most of the time
        workflow.run()
    assert term_names
    assert ("remote" in term_names) == (recipe == DEFAULT_RECIPE and method != "full")


def test_train_applies_recipe_and_run_loads_without_data(tmp_path, run_wsseg):
    generate.write_directory_dataset(tmp_path / "data")
    run_wsseg("train", "data", "--out", "run", "--recipe", "polyp", *TINY_OPTIONS)
    assert_has_recipe(tmp_path / "run", "polyp")
    assert read_json(tmp_path / "run/configs/train.json")["method"]["_target_"] == "wsseg.methods.Auto"
    assert "Did you mean 'polyp'" in run_wsseg("train", "data", "--out", "other", "--recipe", "polip", fails=True)
    shutil.rmtree("data")
    assert load_bundle("run", bundle_dir=tmp_path, device="cpu").width == 4


def test_bundle_keeps_its_method_under_default_recipe(tmp_path, run_wsseg):
    generate.write_acdc(tmp_path / "data")
    run_wsseg("train", "data", "--out", "run", "--bundle", "acdc", "--recipe", DEFAULT_RECIPE, *TINY_OPTIONS)
    assert_has_recipe(tmp_path / "run", DEFAULT_RECIPE)
    assert read_json(tmp_path / "run/configs/train.json")["method"]["_target_"] == "wsseg.methods.Bayesian"


def test_crossval_applies_recipe_to_every_method_and_refuses_another(dataset_directory, tmp_path, run_wsseg):
    command = ("crossval", dataset_directory, "--out", "out", "--folds", 2, "--fold", 1, *TINY_OPTIONS)
    command += ("--method", "auto", "--method", "dmpls")
    assert "2 of 2 jobs" in run_wsseg(*command, "--recipe", "acdc")
    for method in ("auto", "dmpls"):
        assert_has_recipe(tmp_path / f"out/{method}-fold1-trial1", "acdc")
    assert "was started with recipe" in run_wsseg(*command, "--recipe", "polyp", fails=True)
    assert "was started with recipe" in run_wsseg(*command, fails=True)
