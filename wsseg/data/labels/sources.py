"""Label sources: objects that read or compute the labels of one case."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy import ndimage

from wsseg.data.labels import BACKGROUND, IGNORE, shapes
from wsseg.data.labels.alignment import align_labels
from wsseg.data.labels.distinct_pixels import DistinctPixels
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.named_labels import find_class_files
from wsseg.data.labels.regions import Region, merge_regions
from wsseg.data.labels.simulation import ScribbleStyle, simulate_scribbles
from wsseg.data.labels.statistics import count_label
from wsseg.data.labels.values import MAX_UINT8, get_label_pixels
from wsseg.errors import InputError
from wsseg.io.formats import hdf5, read_scan
from wsseg.io.scan import Scan

GRAY_THRESHOLD = 127


class LabelSource(Protocol):
    """The labels of one case. Its `repr` is a cache key, so it must include every parameter that affects them."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """The paths of the files that `read_labels` opens."""

    def read_labels(self, image: Scan) -> np.ndarray:
        """Return the class index or `IGNORE` of each pixel of `image`, as uint8 slices (S, H, W)."""


@dataclass(frozen=True)
class LabelFile:
    """Scribbles, or a dense mask if `is_dense` is true.

    Attributes:
        path: an image or volume of class values, a segmentation, a shape file, or a directory with a binary mask for
            each class.
    """

    path: Path
    encoding: Encoding
    is_dense: bool = False

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(path for _, path in find_class_files(self.path)) or (self.path,)

    def read_labels(self, image: Scan) -> np.ndarray:
        if shapes.is_shape_file(self.path):
            return self._read_shapes(image)
        class_files = find_class_files(self.path)
        if class_files:
            return self._read_class_files(class_files, image)
        scan = read_scan(self.path, "label" if self.is_dense else "scribble")
        labels = self.encoding.decode_labels(scan, self.is_dense)
        if self.is_dense:
            self._validate_mask(labels)
        else:
            self._validate_scribbles(labels, scan)
        return align_labels(labels, scan, image, BACKGROUND if self.is_dense else IGNORE)

    def _read_shapes(self, image: Scan) -> np.ndarray:
        regions, spatial_shape = shapes.read_regions(self.path, image)
        name_to_label = self.encoding.match_names((region.class_name for region in regions), self.path, "label")
        labels = merge_regions(regions, name_to_label, spatial_shape, self.is_dense)
        scan = Scan(self.path, labels[..., None], is_2d=len(labels) == 1)
        return align_labels(labels, scan, image, BACKGROUND if self.is_dense else IGNORE)

    def _read_class_files(self, class_files: list[tuple[str, Path]], image: Scan) -> np.ndarray:
        name_to_label = self.encoding.match_names((name for name, _ in class_files), self.path, "file")
        regions = []
        for class_name, path in class_files:
            mask = _read_class_mask(path, image)
            windows = ndimage.find_objects(mask)
            regions += [Region.from_masks(class_name, [(window, mask[window].view(bool))]) for window in windows]
        return merge_regions(regions, name_to_label, image.shape, self.is_dense)

    def _validate_scribbles(self, labels: np.ndarray, scan: Scan) -> None:
        is_ilastik_export = isinstance(scan.header, hdf5.Hdf5Header) and scan.header.has_axis_tags
        if is_ilastik_export and np.mean((scan.pixels[..., 0] == 0) & (labels != IGNORE)) > 0.5:
            raise InputError(
                f"Most of {self.path} is 0, which is declared as a class. In ilastik's labels, 0 is unpainted and "
                "`Label 1` is 1. Declare `unlabelled: 0` in dataset.yaml, and number `classes` from 1."
            )
        if labels.max() != IGNORE:
            raise InputError(
                f"Every pixel of {self.path} has a class. If a value means unlabeled, declare it as `unlabelled` "
                "in dataset.yaml, and use it in every scribble file. Dense masks belong in masks/."
            )

    def _validate_mask(self, labels: np.ndarray) -> None:
        # Metrics exclude unlabeled pixels, so a background decoded as unlabeled would hide every false positive.
        if not self.encoding.ignore_undeclared_values and count_label(labels, IGNORE) > labels.size / 2:
            raise InputError(
                f"More than half of the pixels of {self.path} are unlabeled, so it is not a dense mask. "
                "If masks and scribbles use different values, declare the masks' as `mask_classes` in dataset.yaml."
            )


@dataclass(frozen=True)
class _ForegroundFile(ABC):
    """A file with one class besides the background. A subclass defines which pixels are the foreground."""

    path: Path

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    def read_labels(self, image: Scan) -> np.ndarray:
        scan = read_scan(self.path, "label")
        distinct_pixels = DistinctPixels.from_scan(scan)
        labels = distinct_pixels.expand(self._compute_foreground_mask(distinct_pixels).view(np.uint8))
        return align_labels(labels, scan, image, BACKGROUND)

    @abstractmethod
    def _compute_foreground_mask(self, distinct_pixels: DistinctPixels) -> np.ndarray:
        """Return whether each of `distinct_pixels` is foreground."""


@dataclass(frozen=True)
class BinaryLabelFile(_ForegroundFile):
    """A file of 0 and one other value. If it has JPEG noise or further values, it is thresholded at mid-gray."""

    def _compute_foreground_mask(self, distinct_pixels: DistinctPixels) -> np.ndarray:
        intensities = _get_intensities(distinct_pixels)
        is_grayscale = distinct_pixels.scan.is_lossy or intensities.max() > GRAY_THRESHOLD
        if not is_grayscale and len(values := np.unique(intensities)) > 2:
            raise InputError(
                f"{self.path} holds the values {values[:5].tolist()}, but the other masks have one class. "
                "Save it as black and white."
            )
        threshold = GRAY_THRESHOLD if is_grayscale else 0
        return intensities > threshold


@dataclass(frozen=True)
class ProbabilityMapFile(_ForegroundFile):
    """A prediction from 0 to 255, which is thresholded at mid-gray even if all of its values lie below that."""

    def _compute_foreground_mask(self, distinct_pixels: DistinctPixels) -> np.ndarray:
        return _get_intensities(distinct_pixels) > GRAY_THRESHOLD


@dataclass(frozen=True)
class InstanceMaskFile(_ForegroundFile):
    """A dense mask that numbers the objects of one class, so that every value above 0 is that class."""

    def _compute_foreground_mask(self, distinct_pixels: DistinctPixels) -> np.ndarray:
        if distinct_pixels.scan.is_lossy:
            raise InputError(f"{self.path} has lossy compression, which changes instance numbers. Save it as PNG.")
        pixels, transparency_mask = get_label_pixels(distinct_pixels)
        return (pixels > 0).any(axis=-1) & ~transparency_mask


@dataclass(frozen=True)
class ScribbleFilePair:
    """WS-DefSegNet's encoding: one binary image of all scribbles, and one of the foreground scribbles."""

    all_scribbles: BinaryLabelFile
    foreground_scribbles: BinaryLabelFile

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.all_scribbles.path, self.foreground_scribbles.path)

    def read_labels(self, image: Scan) -> np.ndarray:
        foreground_mask = self.foreground_scribbles.read_labels(image)
        labeled_mask = self.all_scribbles.read_labels(image) | foreground_mask
        return np.where(labeled_mask, foreground_mask, np.uint8(IGNORE))


@dataclass(frozen=True)
class SimulatedScribbles:
    """Scribbles simulated from the dense `mask`, with `name` as the random seed."""

    mask: LabelSource
    style: ScribbleStyle
    name: str

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.mask.paths

    def read_labels(self, image: Scan) -> np.ndarray:
        return simulate_scribbles(self.mask.read_labels(image), self.style, self.name)


def _get_intensities(distinct_pixels: DistinctPixels) -> np.ndarray:
    """Return the channel (N,) of a binary mask that has the highest value, with 0 for transparent pixels."""
    pixels, transparency_mask = get_label_pixels(distinct_pixels)
    return max(np.where(transparency_mask[:, None], 0, pixels).T, key=np.max)


def _read_class_mask(path: Path, image: Scan) -> np.ndarray:
    """Return 1 where the mask of one class is above 0, or above half its range if it may have noise or soft edges."""
    scan = read_scan(path, "label")
    distinct_pixels = DistinctPixels.from_scan(scan)
    intensities = _get_intensities(distinct_pixels)
    threshold = 0.0
    if scan.is_lossy or (intensities.dtype == np.uint8 and intensities.max() == MAX_UINT8):
        threshold = GRAY_THRESHOLD
    elif intensities.dtype.kind == "f":
        threshold = 0.5
    return align_labels(distinct_pixels.expand((intensities > threshold).view(np.uint8)), scan, image, 0)
