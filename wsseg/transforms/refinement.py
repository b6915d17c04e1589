"""Pixel-adaptive mask refinement, after Araslanov and Roth, "Single-Stage Semantic Segmentation from Image Labels"."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.data.labels import IGNORE

ITERATION_COUNT = 5
DILATIONS = (1, 2, 4)
RADIUS_PIXELS = max(DILATIONS)
NEIGHBOR_OFFSETS = [
    (dilation * row, dilation * column)
    for dilation, row, column in product(DILATIONS, (-1, 0, 1), (-1, 0, 1))
    if row or column
]
CONTRAST_WINDOW_LENGTH = 7  # in pixels
BANDWIDTH = 0.25  # of the affinity, as a fraction of the local mean of the squared differences
MIN_BANDWIDTH = 1e-6
MAX_EXPONENT = 30  # avoids subnormal numbers, which are slow
MIN_CLASS_PROBABILITY = 0.3  # a class that is below it in a whole slice is not refined
TRIAL_ITERATION_COUNT = 4 * ITERATION_COUNT  # so that a harmful drift reaches the scribbles, which avoid borders
MAX_LOST_RECALL = 0.08
MIN_LABEL_COUNT = 50  # a class with fewer labeled pixels counts as having this many


class RefinementTrial(nn.Module):
    """Tests on scribbles whether a data set's classes end at the image's edges.

    If they do not, refinement spreads one class into another, and the other's scribbles are no longer predicted.
    """

    label_counts: Tensor  # for each class index
    lost_counts: Tensor  # the labeled pixels that refinement makes incorrect, less those that it corrects
    sample_count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("label_counts", torch.zeros(IGNORE + 1))
        self.register_buffer("lost_counts", torch.zeros(IGNORE + 1))
        self.register_buffer("sample_count", torch.tensor(0))

    @property
    def lost_recall(self) -> float:
        """The largest fraction of a class's labeled pixels that refinement has lost."""
        return (self.lost_counts / self.label_counts.clamp(min=MIN_LABEL_COUNT)).max().item()

    @property
    def has_passed(self) -> bool:
        """Whether every class has kept its labeled pixels, within `MAX_LOST_RECALL`."""
        return self.lost_recall <= MAX_LOST_RECALL

    def add_batch(self, probabilities: Tensor, image: Tensor, label: Tensor) -> None:
        """Count the labeled pixels of `label` (B, 1, *spatial). The other arguments are those of the refinement."""
        # From the mask, so that the result does not depend on how confident a partly trained network is.
        mask = (probabilities == probabilities.amax(1, keepdim=True)).float()
        refined = refine_probabilities(mask, image, TRIAL_ITERATION_COUNT)
        is_labeled = label[:, 0] != IGNORE
        class_indices = label[:, 0][is_labeled].long()
        was_correct = probabilities.movedim(1, -1)[is_labeled].argmax(1) == class_indices
        is_correct = refined.movedim(1, -1)[is_labeled].argmax(1) == class_indices
        self.label_counts += class_indices.bincount(minlength=IGNORE + 1)
        self.lost_counts.index_add_(0, class_indices, was_correct.float() - is_correct.float())
        self.sample_count += len(label)


@torch.no_grad()
def refine_probabilities(probabilities: Tensor, image: Tensor, iteration_count: int = ITERATION_COUNT) -> Tensor:
    """Move the borders of `probabilities` (B, classes, *spatial) to the edges of `image` (B, C, *spatial).

    Each iteration replaces a pixel's probabilities by a weighted mean of 24 neighbors in its slice. A weight falls with
    the difference in intensity, relative to the local contrast, so probability spreads within a region but not across
    an edge.

    Example:
        >>> image = (torch.arange(16) >= 8).float().expand(1, 1, 16, 16)
        >>> foreground = (torch.arange(16) >= 7).float().expand(1, 16, 16)
        >>> refine_probabilities(torch.stack([1 - foreground, foreground], 1), image).argmax(1)[0, 0].argmax()
        tensor(8)
    """
    refined = probabilities.clone(memory_format=torch.contiguous_format)
    for sample, sample_image in zip(refined, image.float(), strict=True):
        slices = sample.view(len(sample), -1, *sample.shape[-2:]).unbind(1)
        image_slices = sample_image.reshape(len(sample_image), -1, *sample.shape[-2:]).unbind(1)
        for slice_probabilities, image_slice in zip(slices, image_slices, strict=True):
            _refine_slice(slice_probabilities, image_slice, iteration_count)
    return refined


def _refine_slice(probabilities: Tensor, image: Tensor, iteration_count: int) -> None:
    """Refine `probabilities` (classes, H, W) in place."""
    class_indices = torch.nonzero(probabilities.amax((1, 2)) >= MIN_CLASS_PROBABILITY)[:, 0]
    if len(class_indices) < 2:
        return
    affinities = _compute_affinities(image)
    values = probabilities[class_indices]
    totals = values.sum(0)
    values = values[1:] / totals.clamp(min=torch.finfo().tiny)  # the first class is the remainder
    for _ in range(iteration_count):
        neighbors = _list_neighbors(values)
        values = torch.zeros_like(values)
        for affinity, neighbor in zip(affinities, neighbors, strict=True):
            values.addcmul_(affinity, neighbor)
    remainder = (1 - values.sum(0, keepdim=True)).clamp_(min=0)
    probabilities[class_indices] = torch.cat([remainder, values]).mul_(totals)


def _compute_affinities(image: Tensor) -> Tensor:
    """Return the weights (neighbors, H, W) of each pixel of `image` (C, H, W), which sum to 1."""
    distances = torch.stack([(neighbor - image).square_().sum(0) for neighbor in _list_neighbors(image)])
    contrast = distances.mean(0, keepdim=True)
    for window in (1, CONTRAST_WINDOW_LENGTH), (CONTRAST_WINDOW_LENGTH, 1):
        padding = (window[0] // 2, window[1] // 2)
        contrast = F.avg_pool2d(contrast, window, 1, padding, count_include_pad=False)
    affinities = distances.div_(-BANDWIDTH * contrast - MIN_BANDWIDTH).clamp_(min=-MAX_EXPONENT).exp_()
    return affinities.div_(affinities.sum(0))


def _list_neighbors(values: Tensor) -> list[Tensor]:
    """Return `values` (C, H, W) shifted by each of `NEIGHBOR_OFFSETS`. The border pixels repeat."""
    height, width = values.shape[1:]
    padded = F.pad(values, [RADIUS_PIXELS] * 4, mode="replicate")
    corners = [(RADIUS_PIXELS + row, RADIUS_PIXELS + column) for row, column in NEIGHBOR_OFFSETS]
    return [padded[:, top : top + height, left : left + width] for top, left in corners]
