"""Inference with a trained network."""

from wsseg.inference.calibration import load_calibration
from wsseg.inference.conv_bn_fusion import prepare_for_inference
from wsseg.inference.inferers import MixedPrecisionInferer, SoftmaxInferer, entropy
from wsseg.inference.prediction import Prediction
from wsseg.inference.predictor import Predictor
from wsseg.inference.segmenter import Segmenter

__all__ = [
    "MixedPrecisionInferer",
    "Prediction",
    "Predictor",
    "Segmenter",
    "SoftmaxInferer",
    "entropy",
    "load_calibration",
    "prepare_for_inference",
]
