"""Segmentation networks.

A deployable one maps images (B, C, *spatial), nominally in [0, 1], to logits (B, classes, *spatial). Its attributes
`in_channels` and `spatial_dims` are C and the number of spatial axes.
"""

from wsseg.networks.bayesian import BayesianOutput, BayesianUNet
from wsseg.networks.deformable_attention import DeformableAttention, DeformableEncoderLayer
from wsseg.networks.defseg import DefSegNet, DinoSegNet
from wsseg.networks.dten import DTEN
from wsseg.networks.pyramid import PyramidNet
from wsseg.networks.unet import UNet

__all__ = [
    "DTEN",
    "BayesianOutput",
    "BayesianUNet",
    "DefSegNet",
    "DeformableAttention",
    "DeformableEncoderLayer",
    "DinoSegNet",
    "PyramidNet",
    "UNet",
]
