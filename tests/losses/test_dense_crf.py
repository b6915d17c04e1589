"""`DenseCRFLoss` against the exact sum over all pixel pairs."""

import math

import pytest
import torch
from torch.nn import functional as F

from wsseg.losses import DenseCRFLoss
from wsseg.transforms import Preprocessd

LATTICE_GAIN = 0.58  # the ratio of the permutohedral lattice's result to the exact sum


def interpolate_linearly(x, **options):
    return F.interpolate(x, mode="bilinear" if x.ndim == 4 else "trilinear", **options)


def compute_exact_energy_and_gradient(probabilities, image, anisotropy):
    """Return the paper's sum over all pixel pairs at half resolution, and its gradient."""
    spacing = torch.tensor([anisotropy, 1.0, 1.0][-(image.ndim - 2) :])
    scale_factors = torch.where((spacing < 2) & (torch.tensor(image.shape[2:]) > 1), 0.5, 1.0)
    scaled_probabilities = interpolate_linearly(probabilities, scale_factor=scale_factors.tolist())
    scaled_image = interpolate_linearly(image, scale_factor=scale_factors.tolist())
    indices = torch.cartesian_prod(*map(torch.arange, scaled_image.shape[2:]))
    positions = (indices * spacing / scale_factors).to(scaled_probabilities)
    energy = 0
    for pixel_probabilities, colors in zip(scaled_probabilities.flatten(2).mT, scaled_image.flatten(2).mT, strict=True):
        features = torch.cat([positions / 100, colors * 255 / 15], dim=1)
        kernel_chunks = (
            torch.cdist(chunk, features).square().div(-2).clamp(min=-40).exp() for chunk in features.split(256)
        )
        filtered_probabilities = torch.cat([kernel @ pixel_probabilities.detach() for kernel in kernel_chunks])
        energy -= (pixel_probabilities * filtered_probabilities).sum() / len(image)
    return energy, 2 * torch.autograd.grad(energy, probabilities)[0]


def generate_smooth_noise(batch_size, channel_count, spatial_shape):
    return interpolate_linearly(torch.randn(batch_size, channel_count, *[6] * len(spatial_shape)), size=spatial_shape)


def assert_matches_exact_sum(image, anisotropy=1.0):
    probabilities = (3 * generate_smooth_noise(len(image), 4, image.shape[2:])).softmax(1).to(image).requires_grad_()
    loss = DenseCRFLoss(anisotropy=anisotropy)(probabilities, image)
    (gradient,) = torch.autograd.grad(loss, probabilities)
    exact_energy, exact_gradient = compute_exact_energy_and_gradient(probabilities, image, anisotropy)
    assert F.cosine_similarity(gradient.flatten(), exact_gradient.flatten(), dim=0) >= 0.99
    assert (loss / exact_energy).item() == pytest.approx(LATTICE_GAIN, rel=0.05)
    assert (gradient.norm() / exact_gradient.norm()).item() == pytest.approx(LATTICE_GAIN, rel=0.05)


@pytest.mark.parametrize(
    ("channel_count", "spatial_shape"), [(1, (64, 90)), (2, (80, 80)), (3, (96, 120)), (5, (96, 96))]
)
def test_dense_crf_matches_exact_sum(channel_count, spatial_shape, device):
    assert_matches_exact_sum((0.5 + 0.08 * generate_smooth_noise(2, channel_count, spatial_shape)).to(device))


@pytest.mark.parametrize(
    ("channel_count", "spatial_shape", "anisotropy"),
    [(1, (17, 30, 33), 1), (2, (1, 65, 80), 1), (2, (7, 40, 40), 20), (3, (60, 1, 90), 1.5), (5, (24, 32, 32), 1)],
)
@pytest.mark.parametrize("mean_intensity", [-0.8, 2.8])
def test_dense_crf_matches_exact_sum_on_volumes(channel_count, spatial_shape, anisotropy, mean_intensity, device):
    image = mean_intensity + 0.08 * generate_smooth_noise(2, channel_count, spatial_shape)
    assert_matches_exact_sum(image.to(device), anisotropy)


@pytest.mark.parametrize("spatial_shape", [(80, 80), (16, 32, 32)])
def test_dense_crf_matches_exact_sum_on_64_noisy_mixtures_of_four_sources(spatial_shape, device):
    mixing_matrix = torch.randn(4, 64) / 8
    mixtures = (generate_smooth_noise(2, 4, spatial_shape).movedim(1, -1) @ mixing_matrix).movedim(-1, 1)
    assert_matches_exact_sum((0.5 + 0.08 * mixtures + 0.005 * torch.randn_like(mixtures)).to(device))


@pytest.mark.parametrize("image_shape", [(1, 1, 1, 1), (64, 3, 4, 5)])
def test_dense_crf_matches_closed_form_on_constant_image(image_shape):
    """With an infinite σ_xy, every pair of pixels has the weight 1."""
    image = torch.full((1, *image_shape), 3.0)
    probabilities = torch.full((1, 2, *image_shape[1:]), 0.5)
    pixel_count = math.prod(max(axis_length // 2, 1) for axis_length in image_shape[1:])
    loss = DenseCRFLoss(sigma_xy=math.inf)(probabilities, image)
    assert loss.item() == pytest.approx(-LATTICE_GAIN * pixel_count**2 / 2, rel=1e-3)


@pytest.mark.parametrize(
    ("relative_path", "channel_count", "spatial_shape"),
    [
        ("cholecseg8k/video01/video01_00080/frame_100_endo.png", 3, (240, 432)),
        ("polyp/TestDataset/CVC-ClinicDB/images/431.png", 3, (192, 256)),
        ("acdc/training/patient001/patient001_frame01.nii.gz", 1, (256, 256)),
    ],
)
def test_dense_crf_matches_exact_sum_on_real_images(real_data_directory, relative_path, channel_count, spatial_shape):
    preprocessing = Preprocessd(channel_count, spatial_shape, percentiles=(0, 100))
    slices = preprocessing({"image": real_data_directory / relative_path})["image"]
    assert_matches_exact_sum(slices[None, :, -1])


def test_dense_crf_treats_batch_samples_independently():
    image = torch.rand(1, 3, 21, 31).repeat(2, 1, 1, 1)
    probabilities = torch.randn(2, 3, 21, 31).softmax(1)
    sample_losses = [DenseCRFLoss()(probabilities[index, None], image[:1]) for index in range(2)]
    torch.testing.assert_close(DenseCRFLoss()(probabilities, image), sum(sample_losses) / 2)
