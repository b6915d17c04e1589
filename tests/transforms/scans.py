"""Scans in memory."""

from pathlib import Path

import numpy as np

from wsseg.io import Scan
from wsseg.io.geometry import Geometry


def build_volume(slices, spacing=(1, 1, 1)):
    """Return the scan whose slices are `slices` (S, H, W) or (S, H, W, C), with `spacing` along those axes."""
    pixels = slices.reshape(*slices.shape[:3], -1)
    affine = np.diag([-spacing[2], -spacing[1], spacing[0], 1.0])[:, [2, 1, 0, 3]]
    return Scan(Path("a.nii"), pixels, Geometry(affine), slice_axis=0)


def build_image(pixels):
    """Return the 2D scan of `pixels` (H, W) or (H, W, C), without a spacing."""
    return Scan(Path("a.png"), pixels.reshape(1, *pixels.shape[:2], -1), is_2d=True)
