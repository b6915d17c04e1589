"""The configs of fa14e8e: its papers' recipes, its runs' own recipes when they resume, and copies of its bundles."""

import inspect
import json
import signal
from itertools import count
from pydoc import locate

import monai.bundle
import pytest
import torch
from monai.bundle import ConfigParser
from torch.optim.optimizer import register_optimizer_step_post_hook

import wsseg
from tests import generate
from tests.runs.test_stored_runs import RELEASE_COMMITS, extract_release, get_environment, read_json, run_release_tasks
from wsseg.bundle_files import find_method_overlays, get_config_paths
from wsseg.config import resolve_config_references
from wsseg.config_migration import migrate_train_config

PAPER_BUNDLES = ("acdc", "autolaparo", "cholecseg8k", "polyp")
RECIPE_IDS = (
    *("labels", "size", "crop", "batch_size", "beyond_rings", "fold", "budget", "preprocessing", "augmentation"),
    *("network_def", "method", "optimizer", "inferer", "postprocessing"),
)
STEP_COUNT = 8
COMMON_OPTIONS = f"--steps {STEP_COUNT} --fold 0 --set batch_size=2"
INTERRUPTED_OPTIONS = {
    "auto": "folder --set width=4 --set method#balance=0.5",
    "pce": "polyp --method pce --set width=4",
    "bayesian": "acdc --bundle acdc --set size=32,32 --set width=4 --set optimizer#lr=0.02",
    "defseg": "polyp --bundle polyp --set size=64,64 --encoder test_resnet --pretrained False",
    "polyp-pce": "polyp --bundle polyp --method pce --set size=32,32",
}


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """The release in `release/`, and a data set for each of its bundles."""
    directory = tmp_path_factory.mktemp("format1")
    extract_release(RELEASE_COMMITS[1], directory / "release")
    for bundle in (*PAPER_BUNDLES, "folder"):
        generate.LAYOUT_WRITERS[bundle](directory / bundle)
    return directory


@pytest.fixture(scope="module")
def interrupted_directory(release_directory):
    """`release_directory`, with a run of the release after step 2 for each of `INTERRUPTED_OPTIONS`."""
    tasks = [
        ("interrupt_command", {"arguments": build_train_command(name), "optimizer_step_count": 2})
        for name in INTERRUPTED_OPTIONS
    ]
    run_release_tasks(release_directory, tasks)
    return release_directory


def build_train_command(name):
    return f"train {INTERRUPTED_OPTIONS[name]} --out runs/{name} {COMMON_OPTIONS}".split()


def get_release_paths(release_directory, bundle, method):
    bundles = release_directory / "release/wsseg/bundles"
    return [f"{bundles}/{bundle}/configs/train.json", *([f"{bundles}/methods/{method}.json"] if method else [])]


def add_default_arguments(node):
    """Return the resolved config `node` with every argument of each of its components."""
    if not isinstance(node, dict):
        return node
    parameters = inspect.signature(locate(node["_target_"])).parameters if "_target_" in node else {}
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    arguments = defaults | {key: add_default_arguments(child) for key, child in node.items()}
    if arguments.get("encoder") and arguments["in_channels"] == 1:  # an RGB encoder is the same for gray images
        arguments["in_channels"] = 3
    return arguments


def resolve_recipe(config_paths, dataset_directory):
    config = migrate_train_config(ConfigParser.load_config_files([str(path) for path in config_paths]))
    parser = ConfigParser(config | {"dataset_dir": dataset_directory})
    parser.parse()
    recipe = {id: add_default_arguments(resolve_config_references(parser, id)) for id in RECIPE_IDS}
    return recipe | {"most_repeats": parser.get("train#dataset#most_repeats", 1)}


# The release's overlay of `auto` replaced the recipe too, which a method no longer does.
@pytest.mark.parametrize("method", [None, *sorted(find_method_overlays().keys() - {"auto"})])
@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_bundle_has_settings_of_release(release_directory, bundle, method):
    dataset_directory = release_directory / bundle
    expected_recipe = resolve_recipe(get_release_paths(release_directory, bundle, method), dataset_directory)
    assert resolve_recipe(get_config_paths(method, bundle), dataset_directory) == expected_recipe


@pytest.mark.parametrize("name", INTERRUPTED_OPTIONS)
def test_run_resumes_twice_with_its_stored_recipe(interrupted_directory, name, run_wsseg, monkeypatch):
    monkeypatch.chdir(interrupted_directory)
    for variable, value in get_environment(interrupted_directory).items():
        monkeypatch.setenv(variable, value)
    run_path = interrupted_directory / "runs" / name
    stored_config = read_json(run_path / "configs/train.json")
    stored_inference_config = read_json(run_path / "configs/inference.json")
    command = [*build_train_command(name), "--resume"]
    for option in ("seed=1", "augmentation#degrees=3", "learning_rate=0.07"):
        assert f"differs in {option.partition('=')[0]}" in run_wsseg(*command, "--set", option, fails=True)

    optimizer_names = []
    step_numbers = count(3)

    def record_step(optimizer, *_):
        if optimizer.param_groups[0].get("peak"):
            optimizer_names.append(type(optimizer).__name__)
            if next(step_numbers) == 5:
                signal.raise_signal(signal.SIGINT)

    with register_optimizer_step_post_hook(record_step):
        assert "interrupted" in run_wsseg(*command, fails=True)
        assert 2 < torch.load(run_path / "models/checkpoint.pt")["step"] < STEP_COUNT
        run_wsseg(*command)

    assert stored_config["optimizer"]["name"] in optimizer_names
    config = read_json(run_path / "configs/train.json")
    assert config["network_def"] == stored_config["network_def"]
    assert config["augmentation"].items() >= stored_config["augmentation"].items()
    assert read_json(run_path / "configs/inference.json") == stored_inference_config
    assert wsseg.load(run_path).predict(generate.make_scene()[0]).mask.shape == (40, 60)


@pytest.mark.parametrize(
    ("bundle", "method", "settings"),
    [
        ("folder", None, {"width": 4}),
        ("folder", "auto", {"width": 4, "method#bend": 0.1}),
        ("acdc", None, {"width": 4, "size": [32, 32], "inferer#passes": 2}),
        ("acdc", "auto", {"width": 4, "size": [32, 32]}),
        ("polyp", None, {"encoder": "test_resnet", "pretrained": False, "size": [64, 64]}),
    ],
)
def test_copy_of_release_bundle_trains_with_its_overlays(release_directory, tmp_path, bundle, method, settings):
    (tmp_path / "overlay.json").write_text(json.dumps(settings | {"steps": 2, "batch_size": 2}))
    config_paths = [*get_release_paths(release_directory, bundle, method), "overlay.json"]
    monai.bundle.run("training", config_file=config_paths, dataset_dir=release_directory / bundle, output_dir="run")
    assert read_json("run/configs/train.json")["augmentation"].get("bend") == settings.get(
        "method#bend", method and 0.05
    )
    assert wsseg.load("run").predict(generate.make_scene()[0]).mask.shape == (40, 60)
