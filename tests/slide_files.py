"""Small slides, and the thresholds under which they are handled as large ones are."""

import numpy as np
import tifffile

from wsseg.io import blocks
from wsseg.io.formats import image_2d, tiff

TILE_SHAPE = (32, 48)


def lower_thresholds(monkeypatch):
    """Read every suitable TIFF by region, and process arrays in blocks of a few rows."""
    monkeypatch.setattr(tiff, "MIN_LAZY_VALUE_COUNT", 1)
    monkeypatch.setattr(image_2d, "MAX_UNDIVIDED_PIXELS", 1)
    monkeypatch.setattr(blocks, "BLOCK_VALUE_COUNT", 2**12)
    monkeypatch.setattr(blocks, "ROW_COUNT_MULTIPLE", 16)


def downsample_image(image, factor):
    """Return the means of the complete `factor` × `factor` blocks of `image` (H, W, C)."""
    height, width = np.array(image.shape[:2]) // factor
    cropped_image = image[: height * factor, : width * factor]
    return cropped_image.reshape(height, factor, width, factor, -1).mean((1, 3)).round().astype(image.dtype)


def write_svs(path, image, compression="jpeg"):
    """Write the pages of an Aperio file: the image, a thumbnail, two levels, the slide's label and its macro image."""
    description = "Aperio Image Library v12.0.15\n|AppMag = 20|MPP = 0.4990|Filename = Jane Doe"
    tiled_options = {"tile": TILE_SHAPE, "compression": compression, "description": description, "metadata": None}
    with tifffile.TiffWriter(path) as writer:
        writer.write(image, **tiled_options)
        writer.write(downsample_image(image, 8), description=description, metadata=None)
        for factor in (4, 16):
            writer.write(downsample_image(image, factor), **tiled_options)
        for name, subfile_type in (("label", 1), ("macro", 9)):
            writer.write(image[:20, :30], subfiletype=subfile_type, description=f"Aperio\n{name}", metadata=None)
    return path


def write_pyramid(path, image, kind="ome", factors=(2, 4)):
    """Write the RGB `image` with its levels in SubIFDs, or for the `kind` "generic" as further pages."""
    options = {"tile": TILE_SHAPE, "compression": "zlib", "photometric": "rgb"}
    metadata = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5} if kind == "ome" else None
    with tifffile.TiffWriter(path, ome=kind == "ome", bigtiff=kind == "ome") as writer:
        writer.write(image, subifds=None if kind == "generic" else len(factors), metadata=metadata, **options)
        for factor in factors:
            writer.write(downsample_image(image, factor), subfiletype=1, metadata=None, **options)
    return path
