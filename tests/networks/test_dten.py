"""`DTEN` and its `DeformableAttention`."""

import itertools

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from scipy.special import softmax

from tests import literal
from wsseg.networks import DTEN, DeformableAttention


def perturb_parameters(module):
    """Convert `module` to float64 and add noise to its parameters, some of which are initialized to zero."""
    for parameter in module.double().parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return module


@pytest.mark.parametrize(
    ("image_shape", "feature_shape", "class_count"),
    [((96, 96), (3, 3), 1), ((64, 160), (2, 5), 1), ((70, 45), (3, 2), 4), ((42, 56), (3, 4), 1)],
)
def test_dten_matches_literal_outputs_and_gradients(image_shape, feature_shape, class_count, device):
    neck = perturb_parameters(DTEN(12, class_count, channels=64, dropout=0)).to(device)
    features = torch.randn(2, 12, *feature_shape, dtype=torch.float64, device=device, requires_grad=True)
    logits = neck(features, image_shape)
    expected_logits = literal.forward_dten(neck, features, image_shape)
    torch.testing.assert_close(logits, expected_logits, atol=1e-9, rtol=0)

    inputs = [features, *neck.parameters()]
    output_gradient = torch.randn_like(logits)
    gradients = torch.autograd.grad(logits, inputs, output_gradient)
    expected_gradients = torch.autograd.grad(expected_logits, inputs, output_gradient)
    assert all(gradient.abs().max() > 1e-6 for gradient in expected_gradients)
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-9, rtol=0)


def test_deformable_attention_matches_pointwise_scipy_interpolation():
    attention = perturb_parameters(DeformableAttention(channels=6, heads=2, levels=2, points=3)).requires_grad_(False)
    queries = torch.randn(2, 5, 6).double()
    reference_points = torch.rand(5, 2).double()
    feature_maps = [torch.randn(2, 3, 4, 6).double(), torch.randn(2, 7, 5, 6).double()]
    offsets = attention.offsets(queries).numpy().reshape(2, 5, 2, 2, 3, 2)
    weights = softmax(attention.weights(queries).numpy().reshape(2, 5, 2, 2, 3), axis=(3, 4))
    weighted_sum = np.zeros((2, 5, 6))
    for sample, query, channel, level, point in itertools.product(*map(range, (2, 5, 6, 2, 3))):
        head = channel // 3
        value_map = attention.value(feature_maps[level])[sample, :, :, channel].numpy()
        reference_pixel = reference_points[query].numpy() * value_map.shape[::-1]
        x, y = reference_pixel + offsets[sample, query, head, level, point] - 0.5
        value = map_coordinates(value_map, [[y], [x]], order=1, mode="grid-constant")[0]
        weighted_sum[sample, query, channel] += weights[sample, query, head, level, point] * value
    expected_output = attention.output(torch.from_numpy(weighted_sum))
    torch.testing.assert_close(attention(queries, reference_points, feature_maps), expected_output)


def test_deformable_attention_initializes_one_direction_per_head_and_uniform_weights():
    attention = DeformableAttention()
    offsets = attention.offsets(torch.randn(256)).view(8, 3, 4, 2)
    directions = torch.tensor([[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1]])
    expected_offsets = directions[:, None, None] * torch.arange(1.0, 5)[:, None]
    torch.testing.assert_close(offsets, expected_offsets.expand_as(offsets))
    assert not attention.weights(torch.randn(256)).any()
