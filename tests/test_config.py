"""The dotted paths and keyword arguments that stored configs and users' overlays contain."""

import inspect
import json
import shutil
from pydoc import locate

import pandas as pd
import pytest
from monai.bundle import run

STORED_TARGETS = {
    "wsseg.data.find_images": "path output_dir",
    "wsseg.data.read_dataset": "root",
    "wsseg.data.read_acdc": "root",
    "wsseg.data.read_polyp": "root",
    "wsseg.data.read_autolaparo": "root strokes",
    "wsseg.data.read_cholecseg8k": "root strokes by_frame",
    "wsseg.data.split_cases": "collection fold folds",
    "wsseg.engine.initialize": "seed",
    "wsseg.engine.load_weights": "network bundle_root",
    "wsseg.engine.rescore": "scorer split bundle_root output_dir",
    "wsseg.engine.join_ranks": "device",
    "wsseg.engine.leave_ranks": "",
    "wsseg.evaluation.Scorer": "segmenter held_out classes conventions details",
    "wsseg.hardware.choose_device": "",
    "wsseg.inference.Predictor": "segmenter dataset output_dir values uncertainty overlay overwrite",
    "wsseg.inference.Segmenter": "network preprocessing inferer postprocessing device",
    "wsseg.inference.SoftmaxInferer": "passes amp flips",
    "wsseg.networks.PyramidNet": "in_channels out_channels width encoder pretrained thrifty",
    "wsseg.networks.UNet": "in_channels out_channels width dropout",
    "wsseg.networks.DefSegNet": "out_channels encoder pretrained neck",
    "wsseg.networks.DinoSegNet": "out_channels encoder pretrained channels",
    "wsseg.transforms.Preprocessd": "channels size spacing percentiles slice_axis",
    "wsseg.transforms.Restored": "largest_component",
}


@pytest.mark.parametrize("target", STORED_TARGETS)
def test_stored_target_accepts_its_keyword_arguments(target):
    """MONAI resolves a `_target_` with `pydoc.locate`, which prefers a module to a function of the same name."""
    assert set(STORED_TARGETS[target].split()) <= set(inspect.signature(locate(target)).parameters)


def test_evaluation_validates_only_the_ids_that_it_reaches(tmp_path, trained_run):
    run_directory = shutil.copytree(trained_run, tmp_path / "run")
    config_path = run_directory / "configs/train.json"
    config = json.loads(config_path.read_text())
    config["optimizer"]["_target_"] = "wsseg.engine.RemovedOptimizer"
    config_path.write_text(json.dumps(config))
    options = {"config_file": [str(config_path), "run/configs/evaluate.json"], "bundle_root": "run"}

    run(**options)
    pd.testing.assert_frame_equal(pd.read_csv("evaluation/scores.csv"), pd.read_csv("run/scores.csv"))

    with pytest.raises(RuntimeError) as evaluation_error:
        run(**options, **{"scorer#detials": True})
    assert "scorer#detials" in str(evaluation_error.value.__cause__)
    with pytest.raises(RuntimeError) as training_error:
        run("training", config_file=str(config_path))
    assert "wsseg.engine.RemovedOptimizer" in str(training_error.value.__cause__)
