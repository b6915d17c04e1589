"""The dense CRF loss, as used by Zheng et al. (MICCAI 2024)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.losses.lattice import apply_gaussian_filter

PAPER_FILTER_GAIN = 0.58  # the paper's filter returns this fraction of the exact sum, and its weight γ assumes that
DOWNSAMPLING_FACTOR = 2
MAX_INTENSITY = 255  # the scale of `sigma_rgb`
MAX_LATTICE_CHANNEL_COUNT = 5  # the lattice's cost grows with the square of its dimension
CALIBRATION_PIXEL_COUNT = 64
MIN_KERNEL_EXPONENT = -30  # avoids subnormal numbers, which are slow
EPSILON = 1e-12


class DenseCRFLoss(nn.Module):
    """−0.58/B · Σ_images Σ_classes Σ_i Σ_j W_ij y_i y_j over all pairs of pixels, at half resolution.

    W_ij = exp(−|p_i − p_j|²/2σ_xy² − |I_i − I_j|²/2σ_rgb²), for positions p and intensities I. Takes probabilities y
    (B, classes, *spatial) and images (B, C, *spatial), nominally in [0, 1].

    An axis of length 1 is not halved, nor is a volume's first axis if `anisotropy` is at least 2. With more than five
    channels, the lattice filters by each image's first five principal components, and the result is scaled to match
    exact sums over all channels.

    Args:
        sigma_xy: σ_xy, in pixels of the input.
        sigma_rgb: σ_rgb, on an intensity scale of 0 to 255.
        anisotropy: the distance between the slices of a volume (D, H, W), in pixels.

    Example:
        >>> probabilities = torch.randn(2, 4, 32, 32).softmax(1)
        >>> DenseCRFLoss(sigma_xy=100, sigma_rgb=15)(probabilities, torch.rand(2, 3, 32, 32)) < 0
        tensor(True)
    """

    def __init__(self, sigma_xy: float = 100.0, sigma_rgb: float = 15.0, anisotropy: float = 1.0) -> None:
        super().__init__()
        self.sigma_xy = sigma_xy
        self.sigma_rgb = sigma_rgb
        self.anisotropy = anisotropy

    def forward(self, probabilities: Tensor, image: Tensor) -> Tensor:
        spatial_shape = image.shape[2:]
        spacing = (self.anisotropy, 1.0, 1.0)[-len(spatial_shape) :]
        factors = [
            DOWNSAMPLING_FACTOR if axis_length > 1 and axis_spacing < DOWNSAMPLING_FACTOR else 1
            for axis_length, axis_spacing in zip(spatial_shape, spacing, strict=True)
        ]
        pooled_spacing = [axis_spacing * factor for axis_spacing, factor in zip(spacing, factors, strict=True)]
        # At a factor of 2, average pooling equals linear downsampling.
        average_pool = F.avg_pool2d if len(spatial_shape) == 2 else F.avg_pool3d
        with torch.autocast(image.device.type, enabled=False):
            y = average_pool(probabilities.float(), factors).flatten(2).mT
            features = self._build_pixel_features(average_pool(image.float(), factors), pooled_spacing)
            filtered = _multiply_by_kernel(features, y, len(spatial_shape) + MAX_LATTICE_CHANNEL_COUNT)
            energy = -PAPER_FILTER_GAIN * (y * filtered).sum() / len(y)
        # W is symmetric, so the true gradient is twice the one that flows through the first factor alone.
        return 2 * energy - energy.detach()

    @torch.no_grad()
    def _build_pixel_features(self, image: Tensor, spacing: Sequence[float]) -> Tensor:
        """Return p/σ_xy and I/σ_rgb for the N pixels of `image` (B, C, *spatial): (B, N, len(spatial) + C)."""
        axis_positions = [
            torch.arange(axis_length, device=image.device) * axis_spacing / self.sigma_xy
            for axis_length, axis_spacing in zip(image.shape[2:], spacing, strict=True)
        ]
        positions = torch.stack(torch.meshgrid(axis_positions, indexing="ij")).flatten(1).expand(len(image), -1, -1)
        intensities = image.flatten(2) * (MAX_INTENSITY / self.sigma_rgb)
        if image.shape[1] > MAX_LATTICE_CHANNEL_COUNT:
            intensities = _rotate_to_principal_axes(intensities)
        return torch.cat([positions, intensities], dim=1).mT


def _rotate_to_principal_axes(intensities: Tensor) -> Tensor:
    """Return all principal components of `intensities` (B, C, N), by decreasing variance. Distances are preserved."""
    centered = intensities - intensities.mean(2, keepdim=True)
    _, eigenvectors = torch.linalg.eigh((centered @ centered.mT).double())
    return eigenvectors.flip(2).mT.float() @ centered


@torch.no_grad()
def _multiply_by_kernel(features: Tensor, y: Tensor, max_lattice_dimension: int) -> Tensor:
    """Return W·y (B, N, classes), for `features` (B, N, d) and `y` (B, N, classes).

    The lattice takes the first `max_lattice_dimension` features. Its gain depends on the image, so it is calibrated
    against the exact sums, with all features, at a fixed sample of pixels.
    """
    filtered = apply_gaussian_filter(features[..., :max_lattice_dimension], y)
    generator = torch.Generator().manual_seed(0)
    pixel_indices = torch.randint(y.shape[1], (CALIBRATION_PIXEL_COUNT,), generator=generator).to(y.device)
    for points, values, weighted_sums in zip(features, y, filtered, strict=True):
        distances = torch.cdist(points[pixel_indices], points)
        kernel = distances.square_().mul_(-0.5).clamp_(min=MIN_KERNEL_EXPONENT).exp_()
        weighted_sums *= (kernel @ values).sum() / weighted_sums[pixel_indices].sum().clamp(min=EPSILON)
    return filtered
