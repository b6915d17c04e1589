"""Checking that a transform leaves a scribble connected."""

import numpy as np
from scipy import ndimage


def count_connected_components(mask):
    """Return the number of 8-connected components of a boolean mask (H, W)."""
    return ndimage.label(mask, np.ones((3, 3)))[1]
