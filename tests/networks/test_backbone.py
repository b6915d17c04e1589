"""Loading and freezing timm encoders."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from wsseg.errors import InputError
from wsseg.networks.backbone import Backbone, MultiScaleBackbone


def get_trainable_names(module):
    return {name for name, parameter in module.named_parameters() if parameter.requires_grad}


def test_backbone_loads_matching_weights_from_directory(tmp_path):
    model = timm.create_model("resnet18")
    save_file(model.state_dict(), tmp_path / "resnet18.safetensors")
    assert torch.equal(Backbone("resnet18", str(tmp_path)).model.conv1.weight, model.conv1.weight)
    (tmp_path / "resnet18.safetensors").rename(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="could not be loaded"):
        Backbone("resnet34", str(tmp_path))


@pytest.mark.parametrize(
    ("encoder", "pretrained", "expected_message"),
    [
        ("resnet18", "nowhere", "nowhere holds none"),
        ("resnet10", False, "no encoder"),
        ("resnet200d.none", True, "--pretrained False"),
    ],
)
def test_backbone_rejects_unavailable_encoder_or_weights(encoder, pretrained, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Backbone(encoder, pretrained)


def test_backbone_raises_input_error_if_hub_is_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    with pytest.raises(InputError, match=r"resnet18.*--pretrained DIRECTORY"):
        Backbone("resnet18")


def test_thrifty_backbone_trains_only_last_level(tmp_path):
    save_file(timm.create_model("test_convnext").state_dict(), tmp_path / "model.safetensors")
    default_names = get_trainable_names(MultiScaleBackbone("test_convnext", tmp_path, False))
    thrifty_names = get_trainable_names(MultiScaleBackbone("test_convnext", tmp_path, True))
    assert {name.split(".")[1] for name in default_names} == {"stem_0", "stem_1", "stages_0", "stages_1", "stages_2"}
    assert thrifty_names == {name for name in default_names if "stages_2" in name and "conv_dw" not in name}


@pytest.mark.parametrize("channel_count", [6, 63])
def test_backbone_gives_rgb_features_for_repeated_rgb_channels(tmp_path, channel_count):
    save_file(timm.create_model("resnet18").state_dict(), tmp_path / "model.safetensors")
    rgb_image = torch.rand(1, 3, 32, 32)
    features = Backbone("resnet18", tmp_path, channel_count).eval()(rgb_image.repeat(1, channel_count // 3, 1, 1))
    torch.testing.assert_close(features, Backbone("resnet18", tmp_path).eval()(rgb_image), atol=1e-4, rtol=1e-4)


def test_thrifty_backbone_trains_first_layer_if_its_weights_are_repeated(tmp_path):
    save_file(timm.create_model("test_convnext").state_dict(), tmp_path / "model.safetensors")
    rgb_names = get_trainable_names(MultiScaleBackbone("test_convnext", tmp_path, True))
    multichannel_names = get_trainable_names(MultiScaleBackbone("test_convnext", tmp_path, True, in_channels=5))
    assert multichannel_names == rgb_names | {"model.stem_0.weight", "model.stem_0.bias"}
