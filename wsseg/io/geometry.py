"""Where a scan's voxels lie in space."""

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import voxel_sizes

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
MAX_ORTHOGONAL_SHEAR_RADIANS = 1e-3  # a smaller deviation from a right angle is rounding error
MILLIMETERS_PER_UNIT = {
    name: millimeters
    for millimeters, names in {
        1e-9: ("pm",),
        1e-7: ("å", "angstrom", "angstroms"),
        1e-6: ("nm", "nanometer", "nanometers"),
        1e-3: ("um", "μm", "micron", "microns", "micrometer", "micrometers", "micrometre"),
        1.0: ("mm", "millimeter", "millimeters"),
        10.0: ("cm", "centimeter", "centimeters"),
        25.4: ("in", "inch", "inches"),
        1e3: ("m", "meter", "meters"),
    }.items()
    for name in names
}


@dataclass(frozen=True, eq=False)
class Geometry:
    """What a file's header declares about the position, orientation and size of its voxels.

    Attributes:
        affine: (4, 4), from the indices of the three spatial axes to RAS coordinates, in millimeters if `has_spacing`.
        has_orientation: whether the header declares the axes' directions and origin. If not, as for a TIFF or an
            ultrasound frame, x points left, y posterior and z superior, and labels match by index.
        has_spacing: whether the header declares the voxel size. If not, distances are measured in pixels.
        millimeters_per_unit: the header's unit of length, from which `affine` has been converted.
        is_identity: whether the header holds the identity, which is what libraries write for a bare array.
        itk_affine, nibabel_affine: `affine` as these libraries read it, for a NIfTI header whose qform, sform and
            pixdim may disagree. A label file has the geometry that its author's library gave the image.
        is_sform_only: whether a NIfTI header has no qform, in which case ITK and 3D Slicer have not written it.
    """

    affine: np.ndarray
    has_orientation: bool = True
    has_spacing: bool = True
    millimeters_per_unit: float = 1.0
    is_identity: bool = False
    itk_affine: np.ndarray | None = None
    nibabel_affine: np.ndarray | None = None
    is_sform_only: bool = False

    @classmethod
    def from_spacing(cls, spacing: tuple[float, float, float]) -> Geometry:
        """Return the geometry of an array (slices, rows, columns) of which only `spacing`, in millimeters, is known."""
        affine = np.eye(4)
        affine[:3, :3] = np.diag(np.multiply(spacing, [1, -1, -1]))[::-1]  # to superior, posterior and left
        return cls(affine, has_orientation=False)

    def discard_identity_spacing(self) -> Geometry:
        """Return the geometry of a label file, in which the identity is a default and not a spacing of 1 mm."""
        return replace(self, has_spacing=False) if is_identity_affine(self.affine) else self

    def get_itk_affine(self) -> np.ndarray:
        """Return the affine that ITK and 3D Slicer give the file."""
        return self.affine if self.itk_affine is None else self.itk_affine

    def get_nibabel_affine(self) -> np.ndarray:
        """Return the affine that nibabel gives the file."""
        return self.affine if self.nibabel_affine is None else self.nibabel_affine


def is_identity_affine(affine: np.ndarray) -> bool:
    """Return whether the RAS `affine` is exactly the identity in nibabel's coordinates (RAS) or in ITK's (LPS)."""
    return np.array_equal(affine, np.eye(4)) or np.array_equal(affine, LPS_TO_RAS)


def compute_directions(affine: np.ndarray) -> np.ndarray:
    """Return the unit vector of each spatial axis, as the columns of a (3, 3) matrix."""
    return affine[:3, :3] / voxel_sizes(affine)


def compute_shear_angle(affine: np.ndarray) -> float:
    """Return the largest deviation of two axes from a right angle, in radians, such as a CT's gantry tilt."""
    directions = compute_directions(affine)
    cosines = np.triu(directions.T @ directions, 1)
    return float(np.arcsin(min(np.abs(cosines).max(), 1)))


def is_sheared(affine: np.ndarray) -> bool:
    """Return whether the axes of `affine` are not orthogonal."""
    return compute_shear_angle(affine) > MAX_ORTHOGONAL_SHEAR_RADIANS
