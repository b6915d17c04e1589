"""From a scan to the network's input, and from its output back."""

from wsseg.transforms.augment import Augment
from wsseg.transforms.preprocess import Preprocessd
from wsseg.transforms.restore import Restored
from wsseg.transforms.sample import Sample
from wsseg.transforms.stock import StockPreprocessd

__all__ = ["Augment", "Preprocessd", "Restored", "Sample", "StockPreprocessd"]
