"""The adapter for `preprocessing`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor, to_affine_nd
from monai.transforms import EnsureChannelFirstd, LoadImaged, Randomizable
from nibabel import orientations
from torch import Tensor

from wsseg.errors import InputError
from wsseg.io import Scan
from wsseg.stock import report_part_errors
from wsseg.transforms.preprocess import Preprocessd
from wsseg.transforms.resize import resample_labels
from wsseg.transforms.scan_view import ScanView
from wsseg.transforms.stock.pipeline import (
    allow_missing_keys,
    build_dictionary_transform,
    iterate_leaves,
    split_pipeline,
)
from wsseg.transforms.tiles import Tile

READING_TRANSFORMS = (LoadImaged, EnsureChannelFirstd)  # wsseg's readers have done their work
ROWS_FIRST = np.eye(4)[[1, 2, 0, 3]]  # from (S, H, W) to (H, W, S)
MAX_OFF_AXIS_STEP = 1e-3  # in pixels per pixel


@dataclass
class TransformedScanView(ScanView):
    """A scan after a stock transform, which is held whole.

    Attributes:
        image: (C, s, h, w).
        steps, offsets: the index i along each of its spatial axes is at `offset + step * i` in the scan's slices.
    """

    image: Tensor
    steps: np.ndarray
    offsets: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid_shape

    def read_tile(self, tile: Tile) -> Tensor:
        return self.image[:, *tile.region]

    def import_labels(self, labels: np.ndarray) -> np.ndarray:
        return resample_labels(labels, self.shape, self.steps, self.offsets)

    def export_map(self, values: np.ndarray, fill_value: int = 0) -> np.ndarray:
        return resample_labels(values, self.scan.shape, 1 / self.steps, -self.offsets / self.steps, fill_value)


@dataclass
class StockPreprocessd(Preprocessd):
    """Preprocesses with a stock `transform`, in place of the plan's normalization and resampling.

    The transform gets `image` as `LoadImaged` and `EnsureChannelFirstd` give it: a volume is (C, x, y, z) with its
    affine, and a 2D image is (C, H, W). It never sees a label. wsseg moves the labels, and inverts the mask, by the
    change of the affine, so no scribble is lost and no padding becomes background. A `Compose` may start with a
    `Preprocessd`; the other transforms then get its output, (C, S, H, W) or (C, H, W).

    Args:
        transform: a stock transform, or a `Compose`.
    """

    transform: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._native_transform, transforms = split_pipeline(self.transform, Preprocessd, "preprocessing")
        transforms = [transform for transform in transforms if not isinstance(transform, READING_TRANSFORMS)]
        for transform in iterate_leaves(transforms):
            if isinstance(transform, Randomizable):
                raise InputError(f"preprocessing has the random {type(transform).__name__}. Move it to augmentation.")
        allow_missing_keys(transforms)
        self._apply_transforms = build_dictionary_transform(transforms, "image")

    @property
    def value_range(self) -> Sequence[float]:
        return ()

    def open_view(self, scan: Scan) -> ScanView:
        image, affine, to_slices = self._build_input(scan)
        if scan.is_2d:  # MONAI's affine has the rows and columns of a 2D image as its first two axes
            image = image[:, 0]
            affine = ROWS_FIRST @ affine @ ROWS_FIRST.T
        with report_part_errors("preprocessing", f"It gets the key image, {tuple(image.shape)} for {scan.path}."):
            output = self._apply_transforms({"image": MetaTensor(image, torch.from_numpy(affine))})["image"]
            output_affine = to_affine_nd(3, output.affine.numpy()) if isinstance(output, MetaTensor) else affine
            if not isinstance(output, MetaTensor) and output.shape[1:] != image.shape[1:]:
                raise InputError(
                    f"preprocessing changes the shape of {scan.path}, but returns no MetaTensor with the new affine. "
                    "Resize, crop and pad with MONAI's transforms."
                )
            image = torch.as_tensor(output).as_subclass(Tensor).float()
        to_input = np.linalg.solve(affine, output_affine)
        if scan.is_2d:
            image = image[:, None]
            to_input = ROWS_FIRST.T @ to_affine_nd(3, to_affine_nd(2, to_input)) @ ROWS_FIRST
        return self._build_view(scan, image, to_slices @ to_input)

    def _build_input(self, scan: Scan) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Return the image (C, *three axes), its affine, and the matrix from its indices to those of the slices."""
        slices_to_stored = orientations.inv_ornt_aff(scan.orientation, scan.pixels.shape[:3])
        stored_affine = np.eye(4) if scan.affine is None else scan.affine
        if scan.is_2d:
            stored_affine = np.diag([*(scan.spacing or (1, 1, 1)), 1]) @ np.linalg.inv(slices_to_stored)
        if self._native_transform:
            image = self._native_transform({"image": scan})["image"]
            steps = np.divide(scan.shape, image.shape[1:])
            to_slices = np.diag([*steps, 1])
            to_slices[:3, 3] = (steps - 1) / 2
            return image, stored_affine @ slices_to_stored @ to_slices, to_slices
        pixels = scan.read_region(np.s_[:, :, :])
        if scan.is_2d:
            return _convert_to_tensor(pixels), stored_affine @ slices_to_stored, np.eye(4)
        return _convert_to_tensor(scan.reorient_from_slices(pixels)), stored_affine, np.linalg.inv(slices_to_stored)

    def _build_view(self, scan: Scan, image: Tensor, to_slices: np.ndarray) -> ScanView:
        """Permute and flip the axes of `image` to match the scan's slices, whatever the transform did with them."""
        orientation = orientations.io_orientation(to_slices)
        to_slices = to_slices @ orientations.inv_ornt_aff(orientation, image.shape[1:])
        steps = np.diag(to_slices)[:3]
        if np.abs(to_slices[:3, :3] - np.diag(steps)).max() > MAX_OFF_AXIS_STEP:
            raise InputError(f"preprocessing rotates or shears {scan.path}. It may only resize, crop, pad and flip.")
        if len(image) != self.channels:
            raise InputError(
                f"preprocessing gives {len(image)} channels for {scan.path}, but the network takes {self.channels}. "
                f"Set channels to {len(image)}, or export the image with the channels of the training images."
            )
        image = image.flip((np.flatnonzero(orientation[:, 1] < 0) + 1).tolist())
        image = image.permute(0, *(orientation[:, 0].argsort() + 1))
        return TransformedScanView(scan, tuple(image.shape[1:]), image, steps, to_slices[:3, 3])


def _convert_to_tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.moveaxis(pixels, -1, 0).astype(np.float32, order="C"))
