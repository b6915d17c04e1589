"""Adapters that let MONAI's own transforms serve as `preprocessing`, `augmentation` and `postprocessing`."""

from wsseg.transforms.stock.augmentation import AugmentationPipeline
from wsseg.transforms.stock.postprocessing import PostprocessingPipeline
from wsseg.transforms.stock.preprocessing import StockPreprocessd

__all__ = ["AugmentationPipeline", "PostprocessingPipeline", "StockPreprocessd"]
