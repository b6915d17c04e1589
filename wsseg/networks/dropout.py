"""Element-wise dropout that is faster on a CPU than PyTorch's."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

INT16_MIN = -(2**15)
INT16_VALUE_COUNT = 2**16
INT64_MIN = -(2**63)
INT16S_PER_INT64 = 4


class Dropout(nn.Dropout):
    """`nn.Dropout` that splits each random 64-bit integer into 16-bit integers for four elements.

    On a CPU, PyTorch generates one random number per element on one thread, which takes a fifth of a U-Net's step.
    """

    def forward(self, x: Tensor) -> Tensor:
        if self.training and 0 < self.p < 1 and x.is_cpu and not torch.jit.is_scripting():
            return x * self._sample_mask(x)
        return F.dropout(x, self.p, self.training)

    @torch.jit.unused
    def _sample_mask(self, x: Tensor) -> Tensor:
        """Return a tensor with the shape and strides of `x`: 0 with probability p, and otherwise 1 / (1 - p)."""
        random_int64s = torch.empty(x.numel() // INT16S_PER_INT64 + 1, dtype=torch.int64).random_(INT64_MIN, None)
        threshold = INT16_MIN + round(self.p * INT16_VALUE_COUNT)
        is_kept = torch.from_numpy(random_int64s.view(torch.int16).numpy() >= threshold).view(torch.uint8)
        mask = torch.empty_like(x)
        return mask.copy_(is_kept.as_strided(mask.shape, mask.stride())).div_(1 - self.p)
