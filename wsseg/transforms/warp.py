"""Resampling a batch within its slices, for rotations, zooms and smooth deformations."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from wsseg.data.labels import IGNORE
from wsseg.transforms.sample import LABEL_FILL_VALUES, Sample, build_sample, get_tensors

KNOT_COUNT = 6  # of the deformation, along each axis
OUTSIDE_INDEX = -1
MAX_SCRIBBLE_SHIFT = 2.2  # in pixels of the region; it exceeds the distance to any point of a diagonal neighbor


def build_sampling_grid(
    matrices: Tensor, shifts: Tensor, bend: float, patch_shape: Sequence[int], device: torch.device
) -> Tensor:
    """Return the (row, column) offset from the region's center that each pixel of each patch shows: (B, 2, H, W).

    Args:
        matrices, shifts: (B, 2, 2) and (B, 2), the affine map from offsets in a patch to offsets in its region.
        bend: the size of a random deformation of the patch, as a fraction of half its edge.
    """
    row_basis, column_basis, offsets = _build_interpolation_basis(*patch_shape, device)
    batch_size = len(matrices)
    knots = torch.randn(batch_size, 2, KNOT_COUNT, KNOT_COUNT) * torch.rand(batch_size, 1, 1, 1)
    knots *= bend * torch.tensor(patch_shape)[:, None, None]
    knots = (matrices @ knots.flatten(2)).view_as(knots) + shifts[..., None, None]
    grid = row_basis @ knots.to(device) @ column_basis
    return grid.add_((matrices.to(device) @ offsets).view_as(grid))


def warp_sample(batch: Sample, grid: Tensor, is_mirrored: bool) -> Sample:
    """Resample each slice of `batch` at the offsets `grid` (B, 2, H, W): images bilinearly, and labels by proximity.

    Outside its region a sample is mirrored if `is_mirrored` is true, and otherwise 0 and unlabeled.
    """
    tensors = get_tensors(batch)
    image = batch["image"]
    height, width = image.shape[-2:]
    normalized_grid = torch.stack([grid[:, 1] * (2 / width), grid[:, 0] * (2 / height)], dim=-1)
    options = {"padding_mode": "reflection" if is_mirrored else "zeros", "align_corners": False}
    warped_image = F.grid_sample(image.flatten(1, -3), normalized_grid, **options)  # type: ignore[arg-type]
    warped = {"image": warped_image.unflatten(1, image.shape[1:-2])}

    pixel_numbers = torch.arange(1.0, height * width + 1, device=image.device).view(1, 1, height, width)
    pixel_numbers = F.grid_sample(pixel_numbers.expand(len(image), -1, -1, -1), normalized_grid, "nearest", **options)  # type: ignore[arg-type]
    source_indices = pixel_numbers.flatten(2).long() + OUTSIDE_INDEX
    for key in LABEL_FILL_VALUES.keys() & tensors.keys():
        source = tensors[key].flatten(-2).flatten(1, -2)  # (B, slices, pixels)
        values = source.gather(2, source_indices.clamp(min=0).expand(-1, source.shape[1], -1))
        if not is_mirrored:
            values.masked_fill_(source_indices == OUTSIDE_INDEX, LABEL_FILL_VALUES[key])
        if key == "label" and not ("is_dense" in batch and batch["is_dense"].all()):
            is_outside = (grid[:, 0].abs() > height / 2) | (grid[:, 1].abs() > width / 2)
            unmirrored_indices = source_indices[:, 0].masked_fill(is_outside.flatten(1), OUTSIDE_INDEX)
            _restore_skipped_scribbles(values, source, unmirrored_indices, grid, width)
        warped[key] = values.view(*tensors[key].shape[:-2], *grid.shape[2:])
    return build_sample(tensors | warped)


def _restore_skipped_scribbles(
    labels: Tensor, source: Tensor, source_indices: Tensor, grid: Tensor, width: int
) -> None:
    """Move each labeled pixel that no output pixel shows to the nearest one that shows a neighbor, if it is unlabeled.

    Args:
        labels, source: (B, slices, pixels) of the output, which is modified, and of the region, whose width is `width`.
        source_indices: (B, pixels), the pixel of the region that each output pixel shows, unless it is mirrored.
    """
    batch_size, _, pixel_count = source.shape
    output_indices = torch.arange(labels.shape[2], device=labels.device).expand_as(source_indices)
    # The inverse of `source_indices`. Its last column collects the output pixels outside the region.
    inverse_indices = source_indices.new_full((batch_size, pixel_count + 1), OUTSIDE_INDEX)
    inverse_indices.scatter_(1, source_indices % (pixel_count + 1), output_indices)
    samples, slices, pixels = ((source != IGNORE) & (inverse_indices[:, None, :-1] == OUTSIDE_INDEX)).nonzero().T

    neighbor_steps = [rows * width + columns for rows in (-1, 0, 1) for columns in (-1, 0, 1) if rows or columns]
    neighbors = (pixels[:, None] + pixels.new_tensor(neighbor_steps)).clamp(0, pixel_count - 1)
    candidates = inverse_indices[samples[:, None], neighbors]
    is_near_patch = candidates.amax(1) != OUTSIDE_INDEX  # most skipped pixels lie in the unused margin
    samples, slices, pixels, candidates = (values[is_near_patch] for values in (samples, slices, pixels, candidates))
    offsets = torch.stack([pixels // width - (pixel_count // width - 1) / 2, pixels % width - (width - 1) / 2], dim=1)
    distances = (grid.flatten(2)[samples[:, None], :, candidates] - offsets[:, None]).square().sum(2)
    distances, nearest = distances.masked_fill(candidates == OUTSIDE_INDEX, torch.inf).min(1, keepdim=True)
    targets = candidates.gather(1, nearest)[:, 0]
    is_restored = (distances[:, 0] < MAX_SCRIBBLE_SHIFT**2) & (labels[samples, slices, targets] == IGNORE)
    samples, slices, pixels, targets = (indices[is_restored] for indices in (samples, slices, pixels, targets))
    labels[samples, slices, targets] = source[samples, slices, pixels]


@cache
def _build_interpolation_basis(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return cubic interpolation from the knots as two matrices, and each pixel's offset (2, H·W) from the center."""
    identity = torch.eye(KNOT_COUNT, device=device)[None, None]
    row_basis, column_basis = (
        F.interpolate(identity, (KNOT_COUNT, length), mode="bicubic", align_corners=True) for length in (height, width)
    )
    offsets = torch.cartesian_prod(*(torch.arange(length) - (length - 1) / 2 for length in (height, width)))
    return row_basis.mT, column_basis, offsets.T.contiguous().to(device)
