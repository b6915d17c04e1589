"""The layers that Muon leaves to AdamW."""

import pytest
from monai.networks import nets
from torch import nn

from wsseg.engine.hidden_weights import find_hidden_weights
from wsseg.networks import BayesianUNet, DefSegNet, PyramidNet, UNet
from wsseg.networks.unet import Decoder


def get_excluded_names(network):
    """Return the names of the parameters with several axes that are not hidden weights."""
    hidden_weights = find_hidden_weights(network)
    return {
        name.removesuffix(".weight")
        for name, parameter in network.named_parameters()
        if parameter.ndim > 1 and parameter not in hidden_weights
    }


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(
    "build_network",
    [
        lambda channel_count: PyramidNet(channel_count, 4, 4),
        lambda channel_count: PyramidNet(channel_count, 4, 4, "test_convnext", False),
        lambda channel_count: nn.ModuleList([UNet(channel_count, 4, 4), Decoder(64, 4, 4)]),
        lambda channel_count: BayesianUNet(channel_count, 4, (16, 16), 4),
        lambda channel_count: DefSegNet(2, "test_resnet", False, in_channels=channel_count),
    ],
)
def test_hidden_weights_match_parameter_groups_of_stored_checkpoints(build_network, channel_count):
    network = build_network(channel_count)
    expected_weights = {
        parameter
        for name, parameter in network.named_parameters()
        if parameter.ndim > 1 and parameter.shape[1] > 3 and "head" not in name
    }
    assert find_hidden_weights(network) == expected_weights


@pytest.mark.parametrize("channel_count", [2, 5, 8, 64])
def test_input_and_output_layers_are_excluded_for_any_channel_count(channel_count):
    assert get_excluded_names(PyramidNet(channel_count, 8, 8, spatial_dims=3)) == {"encoder.halve.0.0", "head.0"}
    expected_names = {"e1.blocks.0.0", "e2.blocks.0.0", "d1.head", "d2.head"}
    assert get_excluded_names(BayesianUNet(channel_count, 8, (4, 4, 4), 4)) == expected_names
    assert get_excluded_names(nets.SegResNet(3, 8, channel_count, 8)) == {"convInit.conv", "conv_final.2.conv"}


def test_residual_shortcut_and_deep_supervision_layers_are_excluded():
    network = nets.DynUNet(3, 5, 5, [3] * 3, [1, 2, 2], [2, 2], [8, 16, 32], deep_supervision=True, res_block=True)
    assert get_excluded_names(network) == {
        "input_block.conv1.conv",
        "input_block.conv3.conv",
        "output_block.conv.conv",
        "deep_supervision_heads.0.conv.conv",
    }


def test_transposed_output_layer_depthwise_layer_and_embedding_are_excluded():
    network = nn.Sequential(
        nn.Conv3d(5, 8, 3),
        nn.Embedding(10, 8),
        nn.Conv3d(8, 8, 3, groups=8),
        nn.ConvTranspose3d(8, 3, 2),
        nn.ConvTranspose3d(3, 6, 2),
    )
    assert get_excluded_names(network) == {"0", "1", "2", "4"}


def test_each_network_of_module_list_has_its_own_input_and_output_layers():
    networks = nn.ModuleList([nets.SegResNet(2, 8, 5, 4), nn.Sequential(UNet(5, 4, 4))])
    expected_names = {"0.convInit.conv", "0.conv_final.2.conv", "1.0.encoder.blocks.0.0", "1.0.decoder.head"}
    assert get_excluded_names(networks) == expected_names
