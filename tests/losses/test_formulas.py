"""Each closed-form loss against an independent implementation of its formula."""

import math

import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional as F

from tests import literal
from wsseg.data.labels import IGNORE
from wsseg.losses import (
    BalancedCrossEntropyLoss,
    EntropyLoss,
    GatedCRFLoss,
    GaussianKLLoss,
    LogitConsistencyLoss,
    PartialCrossEntropyLoss,
    SparseForegroundLoss,
)


@pytest.fixture(params=[(6, 7), (3, 6, 7), (1, 9, 5)], ids=str)
def spatial_shape(request):
    return request.param


def generate_sparse_batch(class_count, spatial_shape):
    """Return logits and scribbles for three images. The last image is unlabeled."""
    target = torch.randint(class_count, (3, 1, *spatial_shape))
    target[torch.rand(target.shape) < 0.7] = IGNORE
    target[2] = IGNORE
    return torch.randn(3, class_count, *spatial_shape), target


def test_partial_cross_entropy_averages_over_labeled_pixels(spatial_shape):
    logits, target = generate_sparse_batch(4, spatial_shape)
    pixel_losses = [
        -logits[sample, :, *position].softmax(0)[target[sample, 0, *position]].log()
        for sample, _, *position in (target != IGNORE).nonzero().tolist()
    ]
    torch.testing.assert_close(PartialCrossEntropyLoss()(logits, target), sum(pixel_losses) / len(pixel_losses))


@pytest.mark.parametrize("seed", range(5))
def test_partial_cross_entropy_ignores_logits_of_unlabeled_pixels(seed):
    torch.manual_seed(seed)
    logits, target = generate_sparse_batch(2 + seed, (6, 7))
    perturbed_logits = torch.where(target == IGNORE, 100 * torch.randn_like(logits), logits)
    loss_function = PartialCrossEntropyLoss()
    assert loss_function(perturbed_logits, target) == loss_function(logits, target)


@pytest.mark.parametrize("loss_function", [PartialCrossEntropyLoss(), SparseForegroundLoss()])
def test_loss_and_gradient_are_zero_for_unlabeled_batch(loss_function):
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    loss = loss_function(logits, torch.full((2, 1, 4, 4), IGNORE))
    assert loss == 0
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_balanced_cross_entropy_equals_class_weighted_cross_entropy(spatial_shape):
    logits = torch.randn(2, 3, *spatial_shape)
    target = torch.tensor([0, 0, 0, 0, 1, 2, IGNORE])[torch.randint(7, (2, 1, *spatial_shape))]
    class_weights = target[target != IGNORE].bincount() ** -0.5
    expected_loss = F.cross_entropy(logits, target[:, 0], class_weights, ignore_index=IGNORE)
    torch.testing.assert_close(BalancedCrossEntropyLoss()(logits, target), expected_loss)


def test_gaussian_kl_sums_over_latent_dimensions_and_averages_over_batch():
    mean, log_variance = torch.randn(2, 3, 5)
    expected_loss = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum() / 3
    torch.testing.assert_close(GaussianKLLoss()(mean, log_variance), expected_loss)


def test_sparse_foreground_equals_binary_cross_entropy_over_all_pixels_of_labeled_images(spatial_shape):
    logits, target = generate_sparse_batch(2, spatial_shape)
    expected_loss = F.binary_cross_entropy_with_logits(logits[:2, 1] - logits[:2, 0], (target[:2, 0] == 1).float())
    torch.testing.assert_close(SparseForegroundLoss()(logits, target), expected_loss)


def test_logit_consistency_equals_l1_loss_of_foreground_logit(spatial_shape):
    student_logit, teacher_logit = torch.randn(2, 3, 1, *spatial_shape)
    background_logit = torch.zeros_like(student_logit)
    student_logits = torch.cat([background_logit, student_logit], dim=1)
    teacher_logits = torch.cat([background_logit, teacher_logit], dim=1)
    loss = LogitConsistencyLoss()(student_logits, teacher_logits)
    torch.testing.assert_close(loss, F.l1_loss(student_logit, teacher_logit))


def test_entropy_loss_uses_class_count_as_logarithm_base(spatial_shape):
    logits = torch.randn(2, 5, *spatial_shape)
    expected_loss = Categorical(logits=logits.movedim(1, -1)).entropy().mean() / math.log(5)
    torch.testing.assert_close(EntropyLoss()(logits), expected_loss)


@pytest.mark.parametrize("spatial_shape", [(9, 14), (3, 20)])
def test_gated_crf_sums_over_window_of_each_pixel(spatial_shape):
    image = 0.3 * torch.rand(2, 3, *spatial_shape)
    probabilities = torch.randn(2, 4, *spatial_shape).softmax(1).requires_grad_()
    positions = torch.cartesian_prod(*map(torch.arange, spatial_shape)).float()
    colors = image.flatten(2).mT
    spatial_exponent = (torch.cdist(positions, positions) / 6).square() / 2
    color_exponent = (torch.cdist(colors, colors) / 0.1).square() / 2
    kernel = (-spatial_exponent - color_exponent).exp()
    chebyshev_distances = torch.cdist(positions, positions, p=math.inf)
    is_in_window = (chebyshev_distances > 0) & (chebyshev_distances <= 5)
    disagreement = 1 - probabilities.flatten(2).mT @ probabilities.flatten(2)
    expected_loss = (kernel * is_in_window * disagreement).sum(2).mean()

    loss = GatedCRFLoss()(probabilities, image)
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close(literal.compute_gated_crf_loss(probabilities, image), expected_loss)
    expected_gradient = torch.autograd.grad(expected_loss, probabilities)
    torch.testing.assert_close(torch.autograd.grad(loss, probabilities), expected_gradient)


@pytest.mark.parametrize(
    ("image_shape", "anisotropy"), [((1, 8, 3, 9), 1), ((2, 5, 7, 4), 3), ((64, 1, 7, 9), 1), ((5, 4, 1, 9), 7)]
)
def test_gated_crf_sums_over_window_in_slice_and_line_across_slices(image_shape, anisotropy):
    channel_count, *volume_shape = image_shape
    image = 0.3 * torch.rand(2, *image_shape) / channel_count**0.5 + torch.tensor([-1, 2.7]).view(2, 1, 1, 1, 1)
    probabilities = torch.randn(2, 4, *volume_shape).softmax(1).requires_grad_()
    loss = GatedCRFLoss(anisotropy=anisotropy)(probabilities, image)
    expected_loss = literal.compute_gated_crf_loss_3d(probabilities, image, anisotropy)
    torch.testing.assert_close(loss, expected_loss, atol=0, rtol=1e-4)
    expected_gradient = torch.autograd.grad(expected_loss, probabilities)
    torch.testing.assert_close(torch.autograd.grad(loss, probabilities), expected_gradient)
