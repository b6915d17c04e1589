"""Small data sets of volumes or 2D images with any number of channels."""

import numpy as np
import tifffile

from tests import generate


def add_channels(image, channel_count):
    """Return `image` (*spatial) as (*spatial, channel_count), with a different gain and offset in each channel."""
    return image[..., None] * np.arange(1, channel_count + 1, dtype=np.float32) + 50 * np.arange(channel_count)


def write_channel_dataset(root, channel_count=1, is_volume=True, case_count=2, slice_count=5):
    """Write `generate.make_scene` with `channel_count` channels, as NIfTI volumes or as TIFF images."""
    for index in range(case_count):
        if is_volume:
            image, mask, scribbles = generate.make_volume(index, slice_count)
            pixels = add_channels(image, channel_count).astype(np.float32)
            generate.save_nifti(root / f"images/c{index}.nii.gz", pixels if channel_count > 1 else pixels[..., 0])
            generate.save_nifti(root / f"scribbles/c{index}.nii.gz", scribbles)
            generate.save_nifti(root / f"masks/c{index}.nii.gz", mask)
            continue
        image, mask, scribbles = generate.make_scene(index)
        (root / "images").mkdir(parents=True, exist_ok=True)
        pixels = np.moveaxis(add_channels(image, channel_count), -1, 0).astype(np.float32)
        tifffile.imwrite(root / f"images/c{index}.tif", pixels, imagej=True, metadata={"axes": "CYX"})
        generate.save_image(root / f"scribbles/c{index}.png", scribbles)
        generate.save_image(root / f"masks/c{index}.png", mask)
    (root / "dataset.yaml").write_text(generate.DATASET_YAML)
    return root
