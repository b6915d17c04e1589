"""The hub is a local socket that accepts connections and never answers."""

import socket

import pytest
import timm
from safetensors.torch import save_file

from wsseg.errors import InputError
from wsseg.networks import pretrained_weights
from wsseg.networks.backbone import Backbone


@pytest.fixture
def silent_hub(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/model"
        monkeypatch.setattr(pretrained_weights, "hf_hub_url", lambda *_: url)
        monkeypatch.setattr(pretrained_weights, "PROBE_TIMEOUT_SECONDS", 0.3)
        monkeypatch.setattr(pretrained_weights, "hf_hub_download", lambda *_: pytest.fail("a download was started"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        listener.setblocking(False)
        yield listener


def test_silent_hub_gets_one_probe_for_any_number_of_trainings(silent_hub):
    for _ in range(2):
        with pytest.raises(InputError, match="--pretrained"):
            Backbone("test_resnet")
    silent_hub.accept()[0].close()
    with pytest.raises(BlockingIOError):
        silent_hub.accept()


def test_cached_weights_need_no_request(silent_hub, tmp_path):
    repository = tmp_path / "hub/models--timm--test_resnet.r160_in1k"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    expected = timm.create_model("test_resnet").state_dict()
    save_file(expected, repository / "snapshots/abc/model.safetensors")
    assert Backbone("test_resnet").model.conv1[0].weight.equal(expected["conv1.0.weight"])
    with pytest.raises(BlockingIOError):
        silent_hub.accept()


def test_safetensors_load_into_a_model_whose_config_expects_numpy_archives(tmp_path):
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    assert timm.get_pretrained_cfg(name).custom_load
    expected = timm.create_model(name).state_dict()
    save_file(expected, tmp_path / "model.safetensors")
    assert Backbone(name, tmp_path).model.pos_embed.equal(expected["pos_embed"])
