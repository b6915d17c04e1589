"""The layers that serve both 2D and 3D networks."""

from itertools import product

import pytest
import torch
from torch import nn

from wsseg.networks.layers import BatchNorm2d, BatchNorm3d, VoxelShuffle


@pytest.mark.parametrize("factors", [(2, 2, 2), (1, 2, 2)])
def test_voxel_shuffle_moves_each_channel_to_its_subvoxel(factors):
    offsets = list(product(*map(range, factors)))
    features = torch.rand(2, 3 * len(offsets), 4, 5, 6)
    output = VoxelShuffle(factors)(features)
    for channel, offset in enumerate(offsets):
        subvoxels = [slice(start, None, step) for start, step in zip(offset, factors, strict=True)]
        assert torch.equal(output[:, :, *subvoxels], features[:, channel :: len(offsets)])


@pytest.mark.parametrize(
    ("norm_class", "torch_class", "spatial_dims"), [(BatchNorm2d, nn.BatchNorm2d, 2), (BatchNorm3d, nn.BatchNorm3d, 3)]
)
def test_batch_norm_equals_pytorch_and_uses_running_statistics_for_one_value(norm_class, torch_class, spatial_dims):
    norm = norm_class(3)
    torch_norm = torch_class(3)
    batch = 5 * torch.rand(2, 3, *[4] * spatial_dims)
    assert torch.equal(norm(batch), torch_norm(batch))
    single_value = torch.rand(1, 3, *[1] * spatial_dims)
    assert torch.equal(norm(single_value), torch_norm.eval()(single_value))
    torch.testing.assert_close(norm.state_dict(), torch_norm.state_dict())
