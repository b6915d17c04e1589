"""Whole jobs, each of which runs a bundle."""

from wsseg.experiment.workflows import predict_masks, train_model

__all__ = ["predict_masks", "train_model"]
