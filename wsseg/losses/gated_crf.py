"""The loss of Obukhov et al., "Gated CRF Loss for Weakly Supervised Semantic Image Segmentation", 2019."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn

MAX_KERNEL_DECAY = 40  # the largest −log k; avoids subnormal numbers, which are slow


class GatedCRFLoss(nn.Module):
    """The mean over pixels i of Σ_j k_ij (1 − p_i·p_j), for the other pixels j in a square window around i.

    The kernel k is Gaussian in position and intensity. Takes probabilities p (B, classes, *spatial) and images
    (B, C, *spatial), nominally in [0, 1].

    In a volume (D, H, W), j runs over the square window in i's slice, and over the voxels at i's row and column in the
    ⌈radius / anisotropy⌉ slices on either side. That is at most 130 neighbors by default, where a cube has 1330.

    Args:
        radius: the window's radius, in pixels.
        sigma_xy: the kernel's standard deviation in position, in pixels.
        sigma_intensity: its standard deviation in intensity, on a scale of 0 to 1.
        anisotropy: the distance between slices, in pixels.

    Example:
        >>> probabilities = torch.randn(2, 4, 16, 16).softmax(1)
        >>> GatedCRFLoss(radius=5)(probabilities, torch.rand(2, 1, 16, 16)) > 0
        tensor(True)
    """

    def __init__(
        self, radius: int = 5, sigma_xy: float = 6.0, sigma_intensity: float = 0.1, anisotropy: float = 1.0
    ) -> None:
        super().__init__()
        self.radius = radius
        self.sigma_xy = sigma_xy
        self.sigma_intensity = sigma_intensity
        self.anisotropy = anisotropy

    def forward(self, probabilities: Tensor, image: Tensor) -> Tensor:
        p = probabilities.float().contiguous()
        scaled_image = image.float().contiguous() / (self.sigma_intensity * math.sqrt(2))
        kernel_sum, filtered = self._apply_kernel(p.detach(), scaled_image)
        agreement = (p * filtered).sum()
        # k is symmetric, so the true gradient is twice the one that flows through the first factor alone.
        return (kernel_sum - 2 * agreement + agreement.detach()) / p[:, 0].numel()

    @torch.no_grad()
    def _apply_kernel(self, p: Tensor, scaled_image: Tensor) -> tuple[Tensor, Tensor]:
        """Return Σ_i Σ_j k_ij, and Σ_j k_ij p_j with the shape of `p`."""
        kernel_sum = p.new_zeros(())
        filtered = torch.zeros_like(p)
        spatial_shape = p.shape[2:]
        for offset, distance in self._list_neighbor_offsets(spatial_shape):
            i = _get_shifted_region([-shift for shift in offset], spatial_shape)
            j = _get_shifted_region(offset, spatial_shape)
            spatial_decay = distance**2 / (2 * self.sigma_xy**2)
            intensity_decay = (scaled_image[i] - scaled_image[j]).square_().sum(1, keepdim=True)
            k = intensity_decay.add_(spatial_decay).clamp_(max=MAX_KERNEL_DECAY).neg_().exp_()
            filtered[i].addcmul_(k, p[j])
            filtered[j].addcmul_(k, p[i])
            kernel_sum += 2 * k.sum()
        return kernel_sum, filtered

    def _list_neighbor_offsets(self, spatial_shape: Sequence[int]) -> list[tuple[tuple[int, ...], float]]:
        """Return each neighbor's offset and distance. k is symmetric, so only one of two opposite offsets is listed."""
        radii = [min(self.radius, axis_length - 1) for axis_length in spatial_shape[-2:]]
        window = product(*(range(-radius, radius + 1) for radius in radii))
        in_plane_neighbors = [(offset, math.hypot(*offset)) for offset in window if offset > (0, 0)]
        if len(spatial_shape) == 2:
            return in_plane_neighbors
        slice_radius = min(math.ceil(self.radius / self.anisotropy), spatial_shape[0] - 1)
        return [
            *(((0, *offset), distance) for offset, distance in in_plane_neighbors),
            *(((shift, 0, 0), shift * self.anisotropy) for shift in range(1, slice_radius + 1)),
        ]


def _get_shifted_region(offset: Sequence[int], spatial_shape: Sequence[int]) -> tuple[slice, ...]:
    """Return the index into (B, C, *spatial) of the intersection of the image and the image shifted by `offset`."""
    spatial_slices = [
        slice(max(0, shift), axis_length + min(0, shift))
        for shift, axis_length in zip(offset, spatial_shape, strict=True)
    ]
    return (slice(None), slice(None), *spatial_slices)
