"""`PyramidNet`."""

import pytest
import torch
from scipy import ndimage

from wsseg.errors import InputError
from wsseg.networks import PyramidNet


@pytest.mark.parametrize("encoder", [None, "test_resnet", "test_vit"])
@pytest.mark.parametrize("spatial_shape", [(5, 9), (33, 50)])
def test_pyramid_net_accepts_any_spatial_shape(encoder, spatial_shape):
    network = PyramidNet(1, 3, 4, encoder, False).eval()
    assert network(torch.rand(2, 1, *spatial_shape)).shape == (2, 3, *spatial_shape)


@pytest.mark.parametrize("anisotropy", [0.4, 1, 3, 100])
@pytest.mark.parametrize("input_shape", [(2, 1, 1, 20, 33), (1, 64, 1, 1, 1), (1, 2, 8, 8, 8), (2, 5, 19, 7, 35)])
def test_3d_pyramid_net_trains_on_any_shape(input_shape, anisotropy):
    batch_size, channel_count, *spatial_shape = input_shape
    network = PyramidNet(channel_count, 3, 4, spatial_dims=3, anisotropy=anisotropy)
    logits = network(torch.rand(input_shape))
    assert logits.shape == (batch_size, 3, *spatial_shape)
    logits.square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("anisotropy", [1, 1.9, 2, 3.9, 4, 6.4, 20])
def test_3d_pyramid_net_strides_and_convolves_along_axes_within_twice_the_finest_spacing(anisotropy):
    encoder = PyramidNet(1, 2, 2, spatial_dims=3, anisotropy=anisotropy).encoder
    spacing = torch.tensor([anisotropy, 1.0, 1.0])
    for downsampling_block, residual_block in zip(encoder.halve, encoder.refine, strict=True):
        expected_stride = torch.where(spacing < 2 * spacing.min(), 2, 1)
        assert list(downsampling_block[0].stride) == expected_stride.tolist()
        assert (downsampling_block[0].kernel_size[0] == 1) == (expected_stride[0] == 1)
        spacing *= expected_stride
        assert list(residual_block[0].kernel_size) == torch.where(spacing < 2 * spacing.min(), 3, 1).tolist()


def test_3d_pyramid_net_equals_2d_network_on_each_slice_if_slices_are_far_apart():
    network_2d = PyramidNet(2, 3, 4)
    network_3d = PyramidNet(2, 3, 4, spatial_dims=3, anisotropy=100)
    weights = {name: value[:, :, None] if value.ndim == 4 else value for name, value in network_2d.state_dict().items()}
    network_3d.load_state_dict(weights)
    volume = torch.rand(1, 2, 5, 32, 48)
    expected_logits = network_2d(volume[0].transpose(0, 1))
    torch.testing.assert_close(network_3d(volume)[0].transpose(0, 1), expected_logits, atol=1e-4, rtol=0)


def test_3d_pyramid_net_trace_accepts_other_shapes():
    network = PyramidNet(2, 3, 4, spatial_dims=3, anisotropy=3).eval()
    volume = torch.rand(1, 2, 7, 21, 16)
    torch.testing.assert_close(torch.jit.script(network)(volume), network(volume))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"spatial_dims": 3, "encoder": "resnet18"}, "'resnet18' is 2D"),
        ({"spatial_dims": 1}, "spatial_dims must be 2 or 3"),
        ({"spatial_dims": 3, "anisotropy": 0}, "anisotropy must be a positive"),
    ],
)
def test_pyramid_net_rejects_invalid_geometry(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        PyramidNet(1, 2, **options)


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_untrained_pyramid_net_predicts_background(spatial_dims):
    network = PyramidNet(1, 3, 8, spatial_dims=spatial_dims).eval()
    assert not network(torch.rand(1, 1, *[16] * spatial_dims)).argmax(1).any()


@pytest.mark.parametrize("spatial_shape", [(20, 12), (2, 8, 12)])
def test_first_layer_gets_difference_from_window_mean(spatial_shape):
    encoder = PyramidNet(2, 2, 4, spatial_dims=len(spatial_shape), local_contrast=True).encoder
    inputs = []
    encoder.halve[0].register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    image = torch.rand(2, 2, *spatial_shape)
    encoder(image)
    differences = image - torch.tensor(ndimage.uniform_filter(image.numpy(), 9, mode="nearest", axes=(-2, -1)))
    torch.testing.assert_close(inputs[0][:, 2:], 2 * differences / (1 / 16 + differences.abs()), atol=1e-4, rtol=0)
