"""Display instructions that TIFF and the other 2D formats share: the EXIF orientation and the lookup table."""

import numpy as np

ORIENTATION_TAG = 274
FLIP_AXES = ((), (2,), (1, 2), (1,))  # for orientations 1 to 4, and for 5 to 8 after a transposition
LABEL_KEYS = ("label", "scribble")  # the values of `read_scan`'s `key` for which pixels are labels
INVERTING_LUT = np.array([(value, value, value, 255) for value in range(255, -1, -1)])


def normalize_orientation(tag_value: object) -> int:
    """Return `tag_value` if it is an EXIF orientation, and otherwise 1, as viewers ignore an invalid one."""
    return int(tag_value) if isinstance(tag_value, int) and 1 <= tag_value <= 8 else 1


def is_transposed(orientation: int) -> bool:
    """Return whether the EXIF `orientation` exchanges rows and columns."""
    return orientation > len(FLIP_AXES)


def apply_flips(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of `pixels` (S, H, W, C) with the flips of the EXIF `orientation`, but not its transposition."""
    return np.flip(pixels, FLIP_AXES[(orientation - 1) % len(FLIP_AXES)])


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of `pixels` (S, H, W, C) as they are displayed under the EXIF `orientation`."""
    return apply_flips(pixels.swapaxes(1, 2) if is_transposed(orientation) else pixels, orientation)


def select_palette(palette: np.ndarray | None, key: str) -> np.ndarray | None:
    """Return `palette` (256, 4), or None if it is ImageJ's inverting LUT on a label file.

    The gray values of a palette otherwise count as labels, and this one would exchange object and background.
    """
    return None if key in LABEL_KEYS and palette is not None and np.array_equal(palette, INVERTING_LUT) else palette
