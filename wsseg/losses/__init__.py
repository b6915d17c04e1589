"""Loss functions, one per module. Each returns a scalar tensor."""

from wsseg.losses.balanced_cross_entropy import BalancedCrossEntropyLoss
from wsseg.losses.consistency import LogitConsistencyLoss
from wsseg.losses.dense_crf import DenseCRFLoss
from wsseg.losses.entropy import EntropyLoss
from wsseg.losses.gated_crf import GatedCRFLoss
from wsseg.losses.kl import GaussianKLLoss
from wsseg.losses.partial_cross_entropy import PartialCrossEntropyLoss
from wsseg.losses.sparse_foreground import SparseForegroundLoss

__all__ = [
    "BalancedCrossEntropyLoss",
    "DenseCRFLoss",
    "EntropyLoss",
    "GatedCRFLoss",
    "GaussianKLLoss",
    "LogitConsistencyLoss",
    "PartialCrossEntropyLoss",
    "SparseForegroundLoss",
]
