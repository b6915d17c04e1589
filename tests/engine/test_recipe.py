"""The default recipe's choice of network."""

import json

from tests import generate
from wsseg.data import read_dataset, split_cases
from wsseg.engine import choose_encoder, recipe


def test_choose_encoder_selects_downloadable_encoder_for_large_2d_images(tmp_path, monkeypatch, caplog):
    split_2d = split_cases(read_dataset(generate.write_directory_dataset(tmp_path / "images_2d")))
    split_3d = split_cases(read_dataset(generate.write_acdc(tmp_path / "volumes")))
    monkeypatch.setattr(recipe, "fetch_hub_weights", lambda *_: None)
    assert choose_encoder(split_2d, [192, 192], pretrained=None) == recipe.DEFAULT_ENCODER
    assert choose_encoder(split_3d, [192, 192], pretrained=None) is None
    assert choose_encoder(split_2d, [64, 64], pretrained=None) is None
    assert choose_encoder(split_2d, [192, 192], pretrained=None, has_large_objects=False) is None
    assert choose_encoder(split_2d, [192, 192], pretrained=False) is None
    assert choose_encoder(split_3d, [64, 64], pretrained=True) == recipe.DEFAULT_ENCODER

    monkeypatch.setattr(recipe, "fetch_hub_weights", lambda *_: 1 / 0)
    assert choose_encoder(split_2d, [192, 192], pretrained=None) is None
    assert "trains from scratch" in caplog.text


def test_run_with_encoder_stores_resolved_settings_and_exports(tmp_path, run_wsseg):
    generate.write_polyp(tmp_path / "data")
    run_wsseg("train", "data", "--out", "run", "--steps", 3, "--encoder", "test_convnext", "--pretrained", "False")
    config = json.loads((tmp_path / "run/configs/train.json").read_text())
    assert config["encoder"] == "test_convnext"
    assert config["width"] in (32, 64)  # on a CPU, and on a GPU
    assert "agrees with PyTorch" in run_wsseg("export", "run")
