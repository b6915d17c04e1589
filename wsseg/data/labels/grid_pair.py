"""How the voxel grid of a label file relates to that of its image, according to their headers."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine, voxel_sizes

from wsseg.io.geometry import Geometry, compute_directions, compute_shear_angle
from wsseg.io.scan import IDENTITY_ORIENTATION

POSITION_TOLERANCE_VOXELS = 0.501  # libraries disagree on whether an origin is a voxel's center or its corner
DIRECTION_TOLERANCE_RADIANS = np.radians(0.5)
SPACING_TOLERANCE = 0.11  # relative. It admits a spacing of 0.5 mm or more that is rounded to one decimal.
MIN_OVERLAP_FRACTION = 0.5
OVERLAP_SAMPLES_PER_AXIS = 12
UNIT_CUBE_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class GridPair:
    """The voxel grids of a label file and of its image, each as an affine (4, 4) and a shape (3,)."""

    label_affine: np.ndarray
    label_shape: np.ndarray
    image_affine: np.ndarray
    image_shape: np.ndarray

    @cached_property
    def label_to_image(self) -> np.ndarray:
        """The affine from label indices to image indices."""
        return np.linalg.inv(self.image_affine) @ self.label_affine

    @cached_property
    def orientation(self) -> np.ndarray:
        """A nibabel orientation (3, 2): the image axis closest to each label axis, and -1 if it is opposite."""
        image_directions = compute_directions(self.image_affine)
        rotation = np.eye(4)
        rotation[:3, :3] = np.linalg.inv(image_directions) @ compute_directions(self.label_affine)
        return orientations.io_orientation(rotation).astype(int)

    @cached_property
    def reoriented(self) -> GridPair:
        """This pair after the labels have been permuted and flipped by `orientation`."""
        label_affine = self.label_affine @ orientations.inv_ornt_aff(self.orientation, self.label_shape)
        label_shape = self.label_shape[self.orientation[:, 0].argsort()]
        return GridPair(label_affine, label_shape, self.image_affine, self.image_shape)

    def has_equal_shapes(self) -> bool:
        """Return whether the labels have the image's shape once they are reoriented."""
        return np.array_equal(self.reoriented.label_shape, self.image_shape)

    def has_equal_directions(self) -> bool:
        """Return whether the reoriented axes are parallel, apart from a shear that only one header has kept."""
        label_directions = compute_directions(self.reoriented.label_affine)
        cosines = (label_directions * compute_directions(self.image_affine)).sum(0)
        min_cosine = np.cos(DIRECTION_TOLERANCE_RADIANS + self._compute_shear_difference())
        return bool((cosines >= min_cosine)[self.image_shape > 1].all())

    def has_equal_spacings(self) -> bool:
        """Return whether the spacings are equal, apart from rounding and a shear that only one header has kept."""
        ratios = voxel_sizes(self.reoriented.label_affine) / voxel_sizes(self.image_affine)
        max_ratio = (1 + SPACING_TOLERANCE) / np.cos(self._compute_shear_difference())
        return bool((np.maximum(ratios, 1 / ratios) <= max_ratio)[self.image_shape > 1].all())

    def is_same_grid(self) -> bool:
        """Return whether each reoriented label voxel lies on the image voxel with the same index."""
        return self.has_equal_shapes() and bool(self._compare_corners().all())

    def is_inexact_copy(self) -> bool:
        """Return whether the headers describe one grid, but one has rounded or lost the spacing, or lost the shear."""
        has_unit_spacing = any(np.allclose(voxel_sizes(affine), 1) for affine in (self.label_affine, self.image_affine))
        return (
            self.has_equal_shapes()
            and self.has_equal_directions()
            and (has_unit_spacing or self.has_equal_spacings())
            and bool(self._compare_corners().any())
        )

    def find_start_index(self) -> np.ndarray | None:
        """Return the image index of the first reoriented label voxel if the grids differ only in extent, or None."""
        start_index = self.reoriented.label_to_image[:3, 3].round().astype(int)
        errors = self._compute_corner_offsets() - start_index
        return start_index if np.abs(errors).max() <= POSITION_TOLERANCE_VOXELS else None

    def has_overlap(self) -> bool:
        """Return whether at least `MIN_OVERLAP_FRACTION` of either grid lies within the other."""
        reversed_pair = GridPair(self.image_affine, self.image_shape, self.label_affine, self.label_shape)
        fractions = (np.indices([OVERLAP_SAMPLES_PER_AXIS] * 3).reshape(3, -1).T + 0.5) / OVERLAP_SAMPLES_PER_AXIS
        return any(
            pair.is_inside_image(fractions * pair.label_shape - 0.5).mean() >= MIN_OVERLAP_FRACTION
            for pair in (self, reversed_pair)
        )

    def has_copied_header(self) -> bool:
        """Return whether the grids share their origin and axes but not their extent.

        That is the image's header on a transposed, resized or unrelated array, rather than a crop.
        """
        is_unrotated = np.array_equal(self.orientation, IDENTITY_ORIENTATION) and self.has_equal_directions()
        if not is_unrotated or not np.allclose(self.label_to_image[:3, 3], 0, atol=1e-3):
            return False
        label_spacing = voxel_sizes(self.label_to_image)  # in image voxels
        extent_differences = np.abs(label_spacing * self.label_shape - self.image_shape)
        return bool((extent_differences > np.maximum(label_spacing, 1) - 1e-3).any())

    def is_inside_image(self, label_indices: np.ndarray) -> np.ndarray:
        """Return whether each of `label_indices` (N, 3) lies within the image."""
        image_indices = apply_affine(self.label_to_image, label_indices)
        return ((image_indices >= -0.5) & (image_indices < self.image_shape - 0.5)).all(1)

    def _compute_corner_offsets(self) -> np.ndarray:
        """Return the image index minus the label index (8, 3) of each corner voxel of the reoriented labels."""
        corners = UNIT_CUBE_CORNERS * (self.reoriented.label_shape - 1)
        return apply_affine(self.reoriented.label_to_image, corners) - corners

    def _compare_corners(self) -> np.ndarray:
        """Return whether each corner coincides. An axis of length 1 is left out, as 2D files have no slice position."""
        offsets = self._compute_corner_offsets()[:, self.image_shape > 1]
        return (np.abs(offsets) <= POSITION_TOLERANCE_VOXELS).all(1)

    def _compute_shear_difference(self) -> float:
        return abs(compute_shear_angle(self.label_affine) - compute_shear_angle(self.image_affine))


def list_grid_pairs(
    label_geometry: Geometry, label_shape: np.ndarray, image_geometry: Geometry, image_shape: np.ndarray
) -> list[GridPair]:
    """Return the grids as each library reads the two headers, starting with the likeliest to have written the label."""
    default_affines = (label_geometry.affine, image_geometry.affine)
    nibabel_affines = (label_geometry.get_nibabel_affine(), image_geometry.get_nibabel_affine())
    itk_affines = (label_geometry.get_itk_affine(), image_geometry.get_itk_affine())
    if label_geometry.is_sform_only:
        affine_pairs = [default_affines, nibabel_affines, itk_affines]
    else:
        affine_pairs = [itk_affines, default_affines, nibabel_affines]
    unit_correction = _compute_unit_correction(label_geometry, image_geometry)
    return [
        GridPair(unit_correction @ label_affine, label_shape, image_affine, image_shape)
        for label_affine, image_affine in affine_pairs
    ]


def _compute_unit_correction(label_geometry: Geometry, image_geometry: Geometry) -> np.ndarray:
    """Return the scaling (4, 4) for a label header that has the image's numbers without their unit, or the identity.

    Most libraries copy an affine and drop its unit. The reading with the more similar voxel size is the right one.
    """
    unit_ratio = image_geometry.millimeters_per_unit / label_geometry.millimeters_per_unit
    size_ratio = voxel_sizes(image_geometry.affine).min() / voxel_sizes(label_geometry.affine).min()
    scale = min((1, unit_ratio), key=lambda candidate: abs(np.log(size_ratio / candidate)))
    return np.diag([scale, scale, scale, 1])
