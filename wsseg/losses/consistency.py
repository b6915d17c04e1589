"""The consistency loss of WS-DefSegNet (Ren et al., CVPR Workshops 2023)."""

from torch import Tensor, nn


class LogitConsistencyLoss(nn.Module):
    """WS-DefSegNet's L_c: the mean absolute difference between student and teacher logits (B, classes, *spatial).

    Each class's logit is taken relative to the background's, so for two classes it is the paper's single logit. No
    gradient flows to `teacher`.

    Example:
        >>> import torch
        >>> student = torch.tensor([0.0, 3.0]).view(1, 2, 1, 1)
        >>> LogitConsistencyLoss()(student, torch.zeros(1, 2, 1, 1))
        tensor(3.)
    """

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        difference = student.float() - teacher.detach().float()
        return (difference[:, 1:] - difference[:, :1]).abs().mean()
