"""`DefSegNet` and `DinoSegNet`."""

import pytest
import torch

from tests import literal
from wsseg.errors import InputError
from wsseg.networks import DefSegNet, DinoSegNet


def test_defseg_heads_match_literal_foreground_logits():
    network = DefSegNet(2, pretrained=False).double().eval()
    image = torch.rand(1, 3, 64, 96).double()
    assert network.backbone(image).shape == (1, 2048, 2, 3)
    for logits, expected_logit in zip(
        network.compute_head_logits(image), literal.forward_defseg_heads(network, image), strict=True
    ):
        torch.testing.assert_close(logits.softmax(1)[:, 1:], expected_logit.sigmoid())
    torch.testing.assert_close(network(image), network.compute_head_logits(image)[0])


@pytest.mark.parametrize(
    "encoder",
    ["resnet18", "convnext_atto", "mobilenetv4_conv_small", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"],
)
@pytest.mark.parametrize("network_class", [DefSegNet, DinoSegNet])
def test_network_accepts_any_encoder_spatial_shape_and_class_count(network_class, encoder):
    network = network_class(4, encoder, pretrained=False).eval()
    assert network(torch.rand(1, 1, 45, 70)).shape == (1, 4, 45, 70)


@pytest.mark.parametrize(("network_class", "encoder"), [(DefSegNet, "test_resnet"), (DinoSegNet, "test_vit")])
@pytest.mark.parametrize("channel_count", [1, 2, 64])
def test_network_accepts_any_channel_count_and_rejects_volumes(network_class, encoder, channel_count):
    network = network_class(3, encoder, pretrained=False, in_channels=channel_count).eval()
    assert (network.in_channels, network.spatial_dims) == (channel_count, 2)
    assert network(torch.rand(1, channel_count, 45, 70)).shape == (1, 3, 45, 70)
    with pytest.raises(InputError, match=rf"{network_class.__name__} is 2D.*4, 32, 32\)"):
        network(torch.rand(1, channel_count, 4, 32, 32))
