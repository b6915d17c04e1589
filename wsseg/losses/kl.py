"""The Kullback-Leibler divergence of a variational autoencoder's posterior from its prior."""

from torch import Tensor, nn


class GaussianKLLoss(nn.Module):
    """KL(N(μ, σ²) ‖ N(0, I)) for μ and log σ² of shape (B, latent): summed over `latent`, averaged over the batch.

    Example:
        >>> import torch
        >>> GaussianKLLoss()(mean=torch.ones(2, 8), log_variance=torch.zeros(2, 8))
        tensor(4.)
    """

    def forward(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        return (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
