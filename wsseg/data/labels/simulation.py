"""Simulation of scribbles from dense masks."""

import zlib
from itertools import product
from typing import Literal

import numpy as np
from scipy import ndimage
from skimage import draw, graph, measure, morphology

from wsseg.data.labels import IGNORE
from wsseg.io.blocks import split_axis
from wsseg.io.scan import MAX_PIXELS

ScribbleStyle = Literal["skeleton", "human"]

# Skeletonization takes time proportional to area × thickness, so thick regions are first thinned at a lower resolution.
TARGET_DEPTH_PIXELS = 8  # area / perimeter of a region after downsampling
PATH_SEARCH_LENGTH_PIXELS = 48  # sqrt(area) of a region after downsampling for the path search
SLIDE_TILE_LENGTH = 4096  # in pixels
NOISE_SIGMA_PIXELS = 4
PATH_SMOOTHING_SIGMA = 1.5  # in path points
TRIM_FRACTION_RANGE = (0.05, 0.2)  # of the path's length, removed from each end
MAX_LINE_WIDTH_PIXELS = 3
DEPTH_PER_LINE_WIDTH = 8  # a line is one pixel wider for each multiple of this in the region's depth


def simulate_scribbles(mask: np.ndarray, style: ScribbleStyle, seed: str) -> np.ndarray:
    """Return scribbles (S, H, W) with a line inside every connected component of every class on each slice of `mask`.

    Background is scribbled like any other class. All other pixels are `IGNORE`. A slice of more than `MAX_PIXELS` is
    divided into tiles, and each is scribbled as a slice is.

    Args:
        style: "skeleton" for each component's skeleton, or "human" for one smooth, random line along its length.
    """
    rng = np.random.default_rng(zlib.crc32(ascii(seed).encode()))
    scribbles = np.full_like(mask, IGNORE)
    tile_shape = mask.shape[1:] if mask[0].size <= MAX_PIXELS else (SLIDE_TILE_LENGTH,) * 2
    for window in product(range(len(mask)), *map(split_axis, mask.shape[1:], tile_shape, strict=True)):
        mask_slice = mask[window]
        scribble_slice = scribbles[window]
        component_labels = measure.label(mask_slice, background=IGNORE)
        for component_label, box in enumerate(ndimage.find_objects(component_labels), start=1):
            region = component_labels[box] == component_label
            line_mask = _compute_skeleton(region) if style == "skeleton" else _draw_random_line(region, rng)
            line_mask = line_mask & region
            if not line_mask.any():
                line_mask = morphology.skeletonize(region)
            np.copyto(scribble_slice[box], mask_slice[box], where=line_mask)
    return scribbles


def _compute_skeleton(region: np.ndarray) -> np.ndarray:
    padded_region = np.pad(region, 1)
    perimeter = np.count_nonzero(np.diff(padded_region, axis=0)) + np.count_nonzero(np.diff(padded_region, axis=1))
    stride = np.count_nonzero(region) // perimeter // TARGET_DEPTH_PIXELS
    if stride > 1:
        offset = stride // 2
        coarse_skeleton = morphology.skeletonize(np.ascontiguousarray(region[offset::stride, offset::stride]))
        upsampled_skeleton = np.pad(coarse_skeleton, (0, 1)).repeat(stride, 0).repeat(stride, 1)
        region = region & upsampled_skeleton[: region.shape[0], : region.shape[1]]
    return morphology.skeletonize(region)


def _draw_random_line(region: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of one smooth line along `region` (H, W), away from its boundary and trimmed at both ends."""
    stride = max(1, round(np.sqrt(np.count_nonzero(region)) / PATH_SEARCH_LENGTH_PIXELS))
    depth_map = ndimage.distance_transform_edt(np.pad(region[::stride, ::stride], 1))[1:-1, 1:-1]
    line_mask = np.zeros_like(region)
    if not depth_map.any():
        return line_mask

    path = _find_random_path(depth_map, rng)
    start_trim, end_trim = (rng.uniform(*TRIM_FRACTION_RANGE, size=2) * len(path)).astype(int)
    trimmed_path = path[start_trim : len(path) - end_trim]
    smooth_path = ndimage.gaussian_filter1d(trimmed_path, PATH_SMOOTHING_SIGMA, axis=0, mode="nearest")
    points = (smooth_path * stride).round().astype(int)
    for start, end in zip(points, [*points[1:], points[-1]], strict=True):
        line_mask[draw.line(*start, *end)] = True
    line_width = min(MAX_LINE_WIDTH_PIXELS, 1 + int(depth_map.max() * stride) // DEPTH_PER_LINE_WIDTH)
    return ndimage.maximum_filter(line_mask, line_width)


def _find_random_path(depth_map: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the points (N, 2) of a minimum-cost path between two distant pixels of a region.

    Args:
        depth_map: each pixel's distance to the region's boundary, and 0 outside. The cost is smooth noise over depth.
    """
    noise = ndimage.gaussian_filter(rng.normal(size=depth_map.shape), NOISE_SIGMA_PIXELS)
    normalized_noise = (noise - noise.mean()) / (2 * noise.std() + 1e-9)
    costs = np.where(depth_map > 0, np.exp(normalized_noise) / np.maximum(depth_map, 1), np.inf)
    endpoint = np.unravel_index(depth_map.argmax(), depth_map.shape)
    # Two farthest-point searches, the second from the result of the first, approximate the region's diameter.
    for _ in range(2):
        path_finder = graph.MCP_Geometric(costs)
        distances = np.nan_to_num(path_finder.find_costs([endpoint])[0], posinf=-1)
        endpoint = np.unravel_index((distances * np.sqrt(depth_map)).argmax(), depth_map.shape)
    return np.array(path_finder.traceback(endpoint), float)
