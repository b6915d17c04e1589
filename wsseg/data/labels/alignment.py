"""The rule that aligns a label file with the voxel grid of its image, for training, scoring, guidance and the server.

1. If either header declares no geometry, the arrays are matched by index.
2. If the headers describe the same grid, in any axis order and direction, the labels are reoriented. One header may
   have rounded the spacing, or lost the spacing, the shear or the origin.
3. If they describe different grids of the same space, the labels are resampled.
4. Anything else is refused.
"""

import numpy as np
from nibabel import orientations
from nibabel.affines import voxel_sizes

from wsseg.data.labels.grid_pair import MIN_OVERLAP_FRACTION, GridPair, list_grid_pairs
from wsseg.data.labels.resampling import resample_labels
from wsseg.errors import InputError
from wsseg.io.geometry import LPS_TO_RAS
from wsseg.io.scan import IDENTITY_ORIENTATION, Scan

TRANSPOSING_EXIF_ORIENTATIONS = (5, 6, 7, 8)


def align_labels(labels: np.ndarray, label_scan: Scan, reference_image: Scan, fill_value: int) -> np.ndarray:
    """Return `labels`, which are in the axis order of `label_scan`, as slices (S, H, W) of `reference_image`.

    Args:
        fill_value: the label of the image's voxels outside the grid of `label_scan`. It is `IGNORE` for scribbles.
    """
    if label_scan.segments is not None and (labels == fill_value).all():
        # 3D Slicer saves an empty segmentation as one voxel at the origin.
        return np.full(reference_image.shape, fill_value, labels.dtype)
    if _has_orientation(label_scan) and _has_orientation(reference_image):
        aligned_labels = _align_by_header(labels, label_scan, reference_image, fill_value)
    else:
        aligned_labels = _align_by_index(labels, label_scan, reference_image, fill_value)
    return reference_image.reorient_to_slices(aligned_labels)


def _has_orientation(scan: Scan) -> bool:
    return scan.geometry is not None and scan.geometry.has_orientation


def _align_by_header(labels: np.ndarray, label_scan: Scan, image: Scan, fill_value: int) -> np.ndarray:
    """Return `labels` in the axis order and shape of `image.pixels`."""
    assert label_scan.geometry and image.geometry
    image_shape = image.pixels.shape[:3]
    grid_pairs = list_grid_pairs(label_scan.geometry, np.array(labels.shape), image.geometry, np.array(image_shape))
    for grids in grid_pairs:
        if grids.is_same_grid():
            return orientations.apply_orientation(labels, grids.orientation)
    # The identity declares no geometry, unless it has just matched exactly, or 3D Slicer has cropped a segmentation.
    if label_scan.geometry.is_identity and (label_scan.segments is None or labels.shape == image_shape):
        return _align_by_index(labels, label_scan, image, fill_value)
    for grids in grid_pairs:
        if grids.is_inexact_copy():
            return orientations.apply_orientation(labels, grids.orientation)

    grids = max(grid_pairs, key=lambda pair: (pair.has_overlap(), pair.find_start_index() is not None))
    if _has_lost_origin(grids):
        return labels
    if label_scan.segments is None and grids.has_copied_header() and labels.shape != image_shape:
        raise _build_size_error(label_scan, image)
    if not _is_same_space(labels, grids, fill_value, is_segmentation=label_scan.segments is not None):
        raise InputError(
            f"{label_scan.path} and its image {image.path} have conflicting geometry: the label's is "
            f"{_format_grid(label_scan)}, and the image's is {_format_grid(image)}. Check that the files belong "
            "together, and save the label with the geometry of the image."
        )
    return resample_labels(labels, grids, fill_value)


def _has_lost_origin(grids: GridPair) -> bool:
    """Return whether the label has the image's shape and axes, and the default origin, which puts it elsewhere."""
    return (
        not grids.label_affine[:3, 3].any()
        and np.array_equal(grids.orientation, IDENTITY_ORIENTATION)
        and grids.has_equal_shapes()
        and grids.has_equal_directions()
        and grids.has_equal_spacings()
        and not grids.has_overlap()
    )


def _is_same_space(labels: np.ndarray, grids: GridPair, fill_value: int, is_segmentation: bool) -> bool:
    """Return whether the headers of two different grids can be trusted to place `labels` on the image."""
    if np.array_equal(grids.label_shape, grids.image_shape) and not is_segmentation:
        # Equal shapes suggest equal indices. A default origin or another spacing is then likelier to be a faulty
        # header than a second grid, and both readings are possible.
        return bool(grids.label_affine[:3, 3].any()) and grids.has_equal_spacings() and grids.has_overlap()
    return grids.has_overlap() or _compute_inside_fraction(labels, grids, fill_value) >= MIN_OVERLAP_FRACTION


def _compute_inside_fraction(labels: np.ndarray, grids: GridPair, fill_value: int) -> float:
    """Return the fraction of the voxels other than `fill_value` that lie within the image, or 0 if there are none."""
    label_indices = np.argwhere(labels != fill_value)
    return float(grids.is_inside_image(label_indices).mean()) if len(label_indices) else 0.0


def _align_by_index(labels: np.ndarray, label_scan: Scan, image: Scan, fill_value: int) -> np.ndarray:
    """Return `labels` in the axis order and shape of `image.pixels`, matching columns, rows and slices by name."""
    image_shape = image.pixels.shape[:3]
    is_order_reversed = label_scan.axes.startswith("x") != image.axes.startswith("x")
    ordered_labels = labels.T if is_order_reversed else labels
    if ordered_labels.squeeze().shape == tuple(length for length in image_shape if length != 1):
        return ordered_labels.reshape(image_shape)  # a single slice may be stored along any axis
    if labels.shape == image_shape:  # such as a volume that nibabel has read, saved as HDF5
        return labels
    if label_scan.segments is not None and _has_orientation(label_scan):
        grids = _pair_with_default_grid(label_scan, image)
        if grids.find_start_index() is not None and _compute_inside_fraction(labels, grids, fill_value) == 1:
            return resample_labels(labels, grids, fill_value)
    raise _build_size_error(label_scan, image)


def _pair_with_default_grid(label_scan: Scan, image: Scan) -> GridPair:
    """Return the grids of a cropped segmentation and of an image that 3D Slicer has loaded at the LPS origin."""
    assert label_scan.geometry
    label_affine = label_scan.geometry.affine
    image_affine = LPS_TO_RAS @ np.diag([*voxel_sizes(label_affine), 1])
    if not image.axes.startswith("x"):
        image_affine = image_affine[:, [2, 1, 0, 3]]
    return GridPair(label_affine, np.array(label_scan.pixels.shape[:3]), image_affine, np.array(image.pixels.shape[:3]))


def _build_size_error(label_scan: Scan, image: Scan) -> InputError:
    sizes = f"{label_scan.path} is {_format_size(label_scan)}, but its image {image.path} is {_format_size(image)}"
    rotated_scans = [scan for scan in (image, label_scan) if scan.exif_orientation in TRANSPOSING_EXIF_ORIENTATIONS]
    is_transposed = _format_size(label_scan).split("×")[1::-1] == _format_size(image).split("×")[:2]
    if len(rotated_scans) == 1 and is_transposed:
        return InputError(
            f"{sizes}, because only {rotated_scans[0].path.name} has an EXIF rotation (orientation "
            f"{rotated_scans[0].exif_orientation}). Rotate the label to match the image as a viewer shows it, or "
            "remove the EXIF orientation."
        )
    return InputError(f"{sizes}. Save it with the size and geometry of the image.")


def _format_size(scan: Scan) -> str:
    shape = scan.pixels.shape
    return f"{shape[2]}×{shape[1]}" if scan.is_2d else "×".join(map(str, shape[:3]))


def _format_grid(scan: Scan) -> str:
    assert scan.geometry
    affine = scan.geometry.affine
    spacing = "×".join(f"{step:.4g}" for step in voxel_sizes(affine))
    origin = ", ".join(f"{coordinate + 0:.4g}" for coordinate in affine[:3, 3])
    return f"{_format_size(scan)} voxels of {spacing} mm, {''.join(orientations.aff2axcodes(affine))} from ({origin})"
