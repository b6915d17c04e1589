"""The connected components of a mask, found one slab at a time so that memory does not grow with its size."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.measure import label as label_components

from wsseg.data.labels import BACKGROUND

MAX_SLAB_PIXEL_COUNT = 2**22

# From a class index, and the size and the highest confidence of each of its components, to whether each is removed.
type ComponentSelector = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


def filter_connected_components(
    mask: np.ndarray,
    select_components: ComponentSelector,
    scribbles: np.ndarray | None = None,
    confidence: np.ndarray | None = None,
) -> None:
    """Remove the foreground components that `select_components` selects, except those with a scribble of their class.

    Args:
        mask: (S, H, W), which is modified. Pixels that share a corner are connected.
        confidence: (S, H, W), in 8 bits. Without it, every component's is 0.
    """
    if mask[0].size > MAX_SLAB_PIXEL_COUNT:  # slabs of rows
        mask = mask.swapaxes(0, 1)
        scribbles = None if scribbles is None else scribbles.swapaxes(0, 1)
        confidence = None if confidence is None else confidence.swapaxes(0, 1)
    thickness = max(1, MAX_SLAB_PIXEL_COUNT // mask[0].size)
    starts = range(0, len(mask), thickness)

    @lru_cache(maxsize=1)
    def label_slab(start: int) -> np.ndarray:
        """Number the fragments of components in a slab and in the first plane of the next one."""
        return label_components(mask[start : start + thickness + 1], BACKGROUND)

    is_removed_by_slab = _find_removed_fragments(mask, starts, label_slab, select_components, scribbles, confidence)
    for start, is_removed in zip(starts, is_removed_by_slab, strict=True):
        if is_removed.any():
            mask[start : start + thickness][is_removed[label_slab(start)[:thickness]]] = BACKGROUND


def _find_removed_fragments(
    mask: np.ndarray,
    starts: range,
    label_slab: Callable[[int], np.ndarray],
    select_components: ComponentSelector,
    scribbles: np.ndarray | None,
    confidence: np.ndarray | None,
) -> list[np.ndarray]:
    """Return for each slab whether each of its fragments is removed. Fragments that share a pixel are one component."""
    sizes, classes, peaks = [], [], []
    scribbled_fragments = [np.empty(0, int)]
    edges = [np.empty((2, 0), np.int32)]
    shared_plane = np.empty(0, int)  # the previous slab's fragments in this slab's first plane
    offsets = [0]  # of each slab's fragments among all
    for start in starts:
        fragments = label_slab(start)
        slab = np.s_[start : start + len(fragments)]
        fragment_count = fragments.max() + 1
        sizes.append(np.bincount(fragments[: starts.step].ravel(), minlength=fragment_count).astype(np.int32))
        classes.append(np.full(fragment_count, BACKGROUND, mask.dtype))
        classes[-1][fragments] = mask[slab]
        peaks.append(np.zeros(fragment_count, np.uint8))
        if confidence is not None:
            is_foreground = fragments > 0
            np.maximum.at(peaks[-1], fragments[is_foreground], confidence[slab][is_foreground])
        if scribbles is not None:
            scribbled_fragments.append(offsets[-1] + np.unique(fragments[scribbles[slab] == mask[slab]]))
        if start:
            first_plane = offsets[-1] + fragments[0].ravel()
            key_base = offsets[-1] + fragment_count
            pair_keys = np.unique(first_plane.astype(np.int64) * key_base + shared_plane)
            edges.append(np.array(np.divmod(pair_keys, key_base), np.int32))
        shared_plane = offsets[-1] + fragments[-1].ravel()
        offsets.append(offsets[-1] + fragment_count)

    sources, targets = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(offsets[-1], offsets[-1]))
    component_count, components = connected_components(graph, directed=False)
    component_sizes = np.bincount(components, np.concatenate(sizes))
    component_classes = np.empty(component_count, mask.dtype)
    component_classes[components] = np.concatenate(classes)
    component_peaks = np.zeros(component_count, np.uint8)
    np.maximum.at(component_peaks, components, np.concatenate(peaks))
    is_removed = np.zeros(component_count, bool)
    for class_index in np.unique(component_classes):
        if class_index != BACKGROUND:
            indices = np.flatnonzero(component_classes == class_index)
            is_removed[indices] = select_components(
                int(class_index), component_sizes[indices], component_peaks[indices]
            )
    is_removed[components[np.concatenate(scribbled_fragments)]] = False
    return np.split(is_removed[components], offsets[1:-1])
