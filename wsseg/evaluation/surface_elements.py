"""The surface of a mask as elements with an area, as surface Dice defines it (Nikolov et al., 2021).

A cell is a block of 2×2×2 voxels, or of 2×2 pixels. Its code has one bit for each of them, set if it is in the mask.
A cell with both set and unset bits holds one element: its part of the marching cubes or marching squares surface.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from skimage import measure


def extract_surface_elements(mask: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return the surface area in each cell of a boolean 3D `mask`, or the contour length if it is 2D.

    The result is longer than `mask` by 1 along each axis, and 0 where the surface does not cross the cell.
    """
    cell_codes = np.pad(mask, 1).view(np.uint8)
    for axis in range(mask.ndim):
        lower_codes = cell_codes[(slice(None),) * axis + (slice(None, -1),)]
        upper_codes = cell_codes[(slice(None),) * axis + (slice(1, None),)]
        cell_codes = lower_codes | upper_codes << 2**axis
    # A facet's extent perpendicular to one axis scales with the spacing of the other axes.
    scales = np.prod(spacing) / np.asarray(spacing)
    facet_codes, facet_normals = _compute_facet_normals(mask.ndim)
    facet_areas = np.linalg.norm(facet_normals * scales, axis=1)
    code_areas = np.bincount(facet_codes, facet_areas, minlength=2**2**mask.ndim)
    return code_areas.astype(np.float32)[cell_codes]


@cache
def _compute_facet_normals(spatial_dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell code (N,) and the normal (N, spatial_dims) of every facet, whose length is the facet's area."""
    corner_count = 2**spatial_dims
    facet_codes = []
    facet_normals = []
    for code in range(1, 2**corner_count - 1):
        cell = (code >> np.arange(corner_count) & 1).reshape((2,) * spatial_dims, order="F")
        if cell.sum() > corner_count / 2:
            cell = 1 - cell  # an ambiguous cell's surface encloses the minority of its corners
        normals = _compute_triangle_normals(cell) if spatial_dims == 3 else _compute_segment_normals(cell)
        facet_codes += [code] * len(normals)
        facet_normals.append(normals)
    return np.array(facet_codes), np.concatenate(facet_normals)


def _compute_triangle_normals(cell: np.ndarray) -> np.ndarray:
    vertices, faces, _, _ = measure.marching_cubes(cell, 0.5, method="lorensen")
    first, second, third = vertices[faces.T]
    return np.cross(second - first, third - first) / 2


def _compute_segment_normals(cell: np.ndarray) -> np.ndarray:
    return np.array([(end - start)[::-1] * [1, -1] for start, end in measure.find_contours(cell, 0.5)])
