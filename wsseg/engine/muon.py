"""Jordan et al., "Muon: an optimizer for hidden layers in neural networks", 2024."""

from typing import Any

import torch
from torch import Tensor

from wsseg.hardware import has_bfloat16

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 3
ADAMW_UPDATE_RMS = 0.2  # the typical root mean square of AdamW's update, so that one learning rate serves both


class Muon(torch.optim.AdamW):
    """Updates the parameter groups marked `orthogonal` with their orthogonalized momentum, and the others by AdamW.

    `torch.optim.Muon` takes no convolution weights. It and timm's always compute in bfloat16, which most processors
    only emulate.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update all parameters. The gradients of the orthogonal groups are consumed and set to None."""
        for group in self.param_groups:
            for weight in group["params"]:
                if group["orthogonal"] and weight.grad is not None:
                    self._update_weight(weight, weight.grad, group["lr"], group["weight_decay"])
                    weight.grad = None  # so that AdamW skips it
        super().step()

    def _update_weight(self, weight: Tensor, gradient: Tensor, learning_rate: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:
            # AdamW.load_state_dict requires a `step` entry in each parameter's state.
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        # Input channels go last, so that flattening a channels-last weight copies nothing.
        nesterov_gradient = gradient.lerp_(momentum, MOMENTUM).movedim(1, -1)
        update = orthogonalize_matrix(nesterov_gradient.flatten(1))
        step_size = learning_rate * ADAMW_UPDATE_RMS * max(update.shape) ** 0.5
        weight.mul_(1 - learning_rate * weight_decay)
        weight.movedim(1, -1).sub_(update.reshape(nesterov_gradient.shape), alpha=step_size)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` (rows, columns) with its singular values moved near 1 by Newton–Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if has_bfloat16(matrix.device) else torch.float32)
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
