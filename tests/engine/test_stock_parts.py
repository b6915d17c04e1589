"""Each id of the path from reader to mask takes a stock part, and one that cannot fit is refused before step 1."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import run as run_bundle
from skimage.measure import label as label_components
from torch.optim.optimizer import register_optimizer_step_pre_hook

import wsseg
from tests import generate
from tests.engine.test_bundles import run_bundle_subprocess
from tests.engine.volume_datasets import write_channel_dataset
from wsseg.bundle_files import get_config_paths
from wsseg.io.json_files import read_json

BOTH_KEYS = ["image", "label"]
SEG_RES_NET = {"_target_": "monai.networks.nets.SegResNet"}


def compose(*transforms):
    return {"_target_": "Compose", "transforms": list(transforms)}


STOCK_PARTS = {
    "preprocessing": compose(
        {"_target_": "LoadImaged", "keys": BOTH_KEYS},
        {"_target_": "EnsureChannelFirstd", "keys": BOTH_KEYS},
        {"_target_": "NormalizeIntensityd", "keys": "image"},
        {"_target_": "Flipd", "keys": BOTH_KEYS, "spatial_axis": 0},
        {"_target_": "BorderPadd", "keys": BOTH_KEYS, "spatial_border": 1},
    ),
    "augmentation": compose(
        {"_target_": "RandRotated", "keys": BOTH_KEYS, "range_x": 0.2, "prob": 1.0, "padding_mode": "zeros"},
        {"_target_": "RandGaussianNoised", "keys": "image", "std": 0.02},
    ),
    "loss": {"_target_": "DiceCELoss"},
    "network_def": SEG_RES_NET,
    "optimizer": {"_target_": "torch.optim.Adam", "params": "$@network_def.parameters()"},
    "lr_scheduler": {"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR", "optimizer": "@optimizer"},
    "inferer": {"_target_": "SlidingWindowInferer", "overlap": 0.5},
    "postprocessing": compose(
        {"_target_": "Activationsd", "keys": "pred", "softmax": True},
        {"_target_": "AsDiscreted", "keys": "pred", "argmax": True},
        {"_target_": "KeepLargestConnectedComponentd", "keys": "pred"},
    ),
}
MISFITS = {
    "unknown class": ({"loss": "DiseLoss"}, "no component DiseLoss"),
    "unknown argument": ({"network_def": SEG_RES_NET | {"init_filter": 8}}, "init_filters"),
    "missing argument": ({"network_def": "monai.networks.nets.UNet"}, "channels"),
    "class count": ({"network_def": SEG_RES_NET | {"out_channels": 5}}, "network_def returns the shape"),
    "channel count": ({"network_def": SEG_RES_NET | {"in_channels": 4}}, "network_def does not fit"),
    "patch size": ({"network_def": SEG_RES_NET, "crop": [35, 35]}, "set crop"),
    "loss of positions": ({"loss": "HausdorffDTLoss"}, "needs dense labels"),
    "image moved alone": ({"augmentation": {"_target_": "RandFlipd", "keys": "image"}}, "labels apart"),
    "label values": ({"augmentation": {"_target_": "RandGaussianNoised", "keys": BOTH_KEYS}}, "labels' values"),
    "random preprocessing": ({"preprocessing": {"_target_": "RandFlipd"}}, "Move it to augmentation"),
    "rotated preprocessing": ({"preprocessing": {"_target_": "Rotated", "angle": 0.3}}, "rotates"),
    "closure": ({"optimizer": "torch.optim.LBFGS"}, "optimizer does not fit"),
    "scheduler of a metric": ({"lr_scheduler": "torch.optim.lr_scheduler.ReduceLROnPlateau"}, "lr_scheduler does not"),
    "3D inferer": ({"inferer": {"_target_": "SlidingWindowInferer", "roi_size": [8, 8, 8]}}, "inferer does not fit"),
    "no mask": ({"postprocessing": {"_target_": "Resized", "spatial_size": [8, 8]}}, "postprocessing returns"),
    "method's own network": ({"method": "dmpls", "network_def": SEG_RES_NET}, "must be that network"),
}


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    return generate.write_directory_dataset(tmp_path_factory.mktemp("data"))


def compute_mean_dice(run_path):
    return pd.read_csv(f"{run_path}/scores.csv").dice.mean()


def train_recording_learning_rates(dataset_directory, **settings):
    steps = []
    with register_optimizer_step_pre_hook(
        lambda optimizer, *_: steps.append((optimizer, optimizer.param_groups[0]["lr"]))
    ):
        wsseg.train(dataset_directory, "run", method="pce", fold=0, width=4, **settings)
    return type(steps[0][0]), [learning_rate for _, learning_rate in steps]


@pytest.mark.parametrize("id", STOCK_PARTS)
def test_stock_part_learns_and_predicts(id, dataset_directory):
    settings = {id: STOCK_PARTS[id]} | ({} if id == "network_def" else {"width": 8})
    model = wsseg.train(dataset_directory, "run", steps=80, batch_size=8, learning_rate=0.01, **settings)
    assert compute_mean_dice("run") > 0.5
    assert STOCK_PARTS[id]["_target_"] in json.dumps(read_json(model.run.train_config_path)[id])

    image, expected_mask, _ = generate.make_scene(99, shape=(45, 71))
    mask = model.predict(image).mask
    assert np.mean(mask[expected_mask > 0] == expected_mask[expected_mask > 0]) > 0.5
    if id == "postprocessing":
        twin_mask = model.predict(np.hstack([image, image])).mask
        assert label_components(twin_mask).max() == 2


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_all_stock_parts_together_take_volumes(spatial_dims, tmp_path):
    dataset_directory = write_channel_dataset(tmp_path / "data", channel_count=2)
    model = wsseg.train(dataset_directory, "run", steps=2, batch_size=2, spatial_dims=spatial_dims, **STOCK_PARTS)
    assert model.segmenter.network.spatial_dims == spatial_dims
    assert model.predict(dataset_directory / "images/c0.nii.gz").mask.shape == (60, 40, 5)


@pytest.mark.parametrize(
    "network_text",
    ["SegResNet", "{_target_: monai.networks.nets.SegResNet}", '{"_target_": "SegResNet", "use_conv_final": true}'],
)
def test_command_takes_network_and_loss_by_name(network_text, dataset_directory, run_wsseg):
    options = ["--steps", 2, "--set", f"network_def={network_text}", "--set", "loss=monai.losses.DiceLoss"]
    run_wsseg("train", dataset_directory, "--out", "run", *options)
    generate.save_image(dataset_directory.parent / "tiny.png", generate.make_scene()[0][:5, :7])
    run_wsseg("predict", "run", dataset_directory.parent / "tiny.png", "--out", "masks")
    assert wsseg.load("run").predict("masks/tiny.png").mask.shape == (5, 7)


def test_monai_command_trains_and_evaluates_stock_parts(dataset_directory, tmp_path):
    (tmp_path / "parts.json").write_text(json.dumps(STOCK_PARTS))
    config_paths = [*map(str, get_config_paths("auto", None)), "parts.json"]
    settings = {"dataset_dir": dataset_directory, "output_dir": "run", "steps": 8, "batch_size": 2, "loss": "DiceLoss"}
    process = run_bundle_subprocess("training", config_file=config_paths, **settings)
    assert process.returncode == 0, process.stderr
    assert read_json(tmp_path / "run/configs/train.json")["loss"]["_target_"] == "DiceLoss"

    run_bundle(config_file=["run/configs/train.json", "run/configs/evaluate.json"], bundle_root="run")
    pd.testing.assert_frame_equal(pd.read_csv("evaluation/scores.csv"), pd.read_csv("run/scores.csv"))


def test_crossval_gives_stock_parts_to_every_method(dataset_directory, tmp_path, run_wsseg):
    command = ("crossval", dataset_directory, "--out", "out", "--fold", 1, "--steps", 2, "--set", "batch_size=2")
    command += ("--method", "auto", "--method", "defseg", "--set", "method#beta1=0.3")
    command += ("--set", "network_def=SegResNet", "--set", "loss={_target_: DiceLoss, weight: (1, 2, 3)}")
    assert "2 of 2 jobs" in run_wsseg(*command)
    for method in ("auto", "defseg"):
        config = read_json(tmp_path / f"out/{method}-fold1-trial1/configs/train.json")
        assert (config["network_def"]["_target_"], config["loss"]["_target_"]) == ("SegResNet", "DiceLoss")
        assert config["method"].get("beta1") == (0.3 if method == "defseg" else None)
    assert config["method"]["teacher"] == config["network_def"]
    assert "already finished" in run_wsseg(*command)


def test_stock_scheduler_follows_its_own_schedule(dataset_directory):
    scheduler_node = {"_target_": "torch.optim.lr_scheduler.StepLR", "step_size": 2, "gamma": 0.5}
    optimizer_node = {"_target_": "torch.optim.SGD", "lr": 0.4}
    optimizer_type, learning_rates = train_recording_learning_rates(
        dataset_directory, steps=5, optimizer=optimizer_node, lr_scheduler=scheduler_node
    )
    assert optimizer_type is torch.optim.SGD
    assert learning_rates == pytest.approx([0.4, 0.4, 0.2, 0.2, 0.1])


def test_scheduler_without_length_spans_the_budget(dataset_directory):
    scheduler_name = "torch.optim.lr_scheduler.CosineAnnealingLR"
    _, learning_rates = train_recording_learning_rates(
        dataset_directory, steps=4, optimizer="torch.optim.SGD", lr_scheduler=scheduler_name, learning_rate=0.2
    )
    assert learning_rates == pytest.approx(0.1 * (1 + np.cos(np.pi * np.arange(4) / 4)))


def test_stock_augmentation_is_seeded(dataset_directory):
    settings = {"steps": 3, "fold": 0, "width": 4, "augmentation": STOCK_PARTS["augmentation"]}
    first, second = (wsseg.train(dataset_directory, name, **settings).segmenter.network for name in ("first", "second"))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("settings", "message"), MISFITS.values(), ids=MISFITS)
def test_part_that_cannot_fit_is_refused_before_step_1(settings, message, dataset_directory, tmp_path):
    steps = []
    with register_optimizer_step_pre_hook(lambda *_: steps.append(1)), pytest.raises(wsseg.InputError, match=message):
        wsseg.train(dataset_directory, "run", steps=2, **settings)
    assert not steps
    assert not list(tmp_path.glob("run/**/*.json"))


@pytest.mark.parametrize(("arguments", "expected_channel_count"), [({}, 5), ({"in_channels": 1}, 1)])
def test_plan_adds_neighbor_slices_unless_the_network_sets_its_channels(arguments, expected_channel_count, tmp_path):
    for directory_name, array in zip(
        ("images", "masks", "scribbles"), generate.make_volume(slice_count=6), strict=True
    ):
        generate.save_nifti(tmp_path / f"data/{directory_name}/case.nii.gz", array, np.diag([2, 2, 2, 1]))
    (tmp_path / "data/dataset.yaml").write_text(generate.DATASET_YAML)
    model = wsseg.train(tmp_path / "data", "run", steps=1, fold=0, batch_size=2, network_def=SEG_RES_NET | arguments)
    assert model.segmenter.network.in_channels == expected_channel_count
