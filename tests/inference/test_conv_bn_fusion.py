"""Fusing batch norm into convolutions."""

import pytest
import torch
from monai.networks import nets
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from wsseg.inference import prepare_for_inference
from wsseg.networks import DefSegNet, PyramidNet, UNet


class PreActivationBlock(nn.Module):
    """Its convolution's output also bypasses the batch norm, so the two cannot be fused."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 2, 1)
        self.norm = nn.BatchNorm2d(2)

    def forward(self, x):
        x = self.conv(x)
        return x + self.norm(x).relu()


class SharedModuleBlock(nn.Module):
    """`shared_conv` feeds two batch norms, and so cannot be fused. `aliased_conv` can, but has two names."""

    def __init__(self):
        super().__init__()
        self.shared_conv = nn.Conv2d(3, 2, 1)
        self.norms = nn.ModuleList([nn.BatchNorm2d(2), nn.BatchNorm2d(2)])
        self.aliased_conv = nn.Conv2d(2, 2, 1)
        self.block = nn.Sequential(self.aliased_conv, nn.BatchNorm2d(2))

    def forward(self, x):
        return self.block(self.norms[0](self.shared_conv(x)) + self.norms[1](self.shared_conv(1 - x)))


def build_unfusable_network():
    return nn.Sequential(
        nn.ConvTranspose2d(3, 6, 2, groups=3),
        nn.BatchNorm2d(6),
        nn.Conv2d(6, 2, 1),
        nn.BatchNorm2d(2, track_running_stats=False),
    )


def prepare_and_compare_outputs(network, spatial_shape):
    """Assert that the prepared copy of `network` has the same outputs, and return its number of batch norms."""
    image = torch.rand(2, 3, *spatial_shape)
    with torch.no_grad():
        for _ in range(3):
            network(3 * image)  # updates the running statistics
        fused_network = prepare_for_inference(network, image.shape[1:], image.device, amp=False)
        torch.testing.assert_close(fused_network(image), network.eval()(image), atol=2e-4, rtol=0)
    return sum(isinstance(module, _BatchNorm) for module in fused_network.modules())


@pytest.mark.parametrize(
    ("build_network", "spatial_shape", "expected_norm_count"),
    [
        (lambda: UNet(3, 2, 4), (40, 56), 4),
        (lambda: UNet(3, 2, 4, spatial_dims=3), (9, 20, 24), 4),
        (lambda: PyramidNet(3, 2, 4, spatial_dims=3, anisotropy=3), (9, 20, 24), 0),
        (lambda: DefSegNet(2, "resnet10t", False), (40, 56), 0),
        (PreActivationBlock, (8, 8), 1),
        (SharedModuleBlock, (8, 8), 2),
        (build_unfusable_network, (8, 8), 2),
    ],
)
def test_prepare_for_inference_fuses_batch_norm_and_preserves_outputs(
    build_network, spatial_shape, expected_norm_count
):
    assert prepare_and_compare_outputs(build_network(), spatial_shape) == expected_norm_count


@pytest.mark.parametrize("spatial_dims", [2, 3])
@pytest.mark.parametrize(
    "build_network",
    [
        lambda dims: nets.UNet(dims, 3, 2, (4, 8, 16), (2, 2), num_res_units=2, norm="batch"),
        lambda dims: nets.DynUNet(dims, 3, 2, [3, 3, 3], [1, 2, 2], [2, 2], [4, 8, 16], norm_name="batch"),
        lambda dims: nets.BasicUNet(dims, 3, 2, [4] * 6, norm="batch"),
        lambda dims: nets.BasicUNetPlusPlus(dims, 3, 2, [4] * 6, norm="batch"),
        lambda dims: nets.SegResNet(dims, 8, 3, 2),
    ],
    ids=["UNet", "DynUNet", "BasicUNet", "BasicUNetPlusPlus", "SegResNet"],
)
def test_prepare_for_inference_leaves_no_batch_norm_in_monai_networks(build_network, spatial_dims):
    assert prepare_and_compare_outputs(build_network(spatial_dims), (32, 16, 16)[:spatial_dims]) == 0


def test_prepare_for_inference_preserves_outputs_of_pre_activation_seg_res_net():
    assert prepare_and_compare_outputs(nets.SegResNet(3, 4, 3, 2, norm="batch"), (16, 16, 16)) > 0


def test_prepare_for_inference_casts_3d_and_transposed_convolutions_to_bfloat16(monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"bf16": True})
    network = nn.Sequential(nn.Conv3d(1, 4, 3), nn.GroupNorm(2, 4), nn.ConvTranspose3d(4, 2, 2))
    prepared_network = prepare_for_inference(network, (1, 4, 4, 4), torch.device("cpu"))
    assert [layer.weight.dtype for layer in prepared_network] == [torch.bfloat16, torch.float32, torch.bfloat16]
