"""Montages of a model's predictions."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from wsseg.data import Case
from wsseg.inference import Segmenter
from wsseg.visualization import (
    TILE_SOURCE_PIXEL_COUNT,
    overlay_mask,
    overlay_scribbles,
    render_heatmap,
    render_montage,
    render_slice,
    subsample_slice,
)


def render_preview(segmenter: Segmenter, cases: Sequence[Case], class_names: Sequence[str]) -> Image.Image:
    """Return a montage with one row for each of `cases`, as `render_case_row` renders it."""
    segmenter = segmenter.optimize_for_inference()
    return render_montage([render_case_row(segmenter, case, case.name) for case in cases], class_names)


def render_case_row(
    segmenter: Segmenter, case: Case, caption: str, show_worst_slice: bool = False
) -> list[tuple[str, np.ndarray]]:
    """Return (caption, RGB tile) pairs of one slice: image, scribbles, prediction, uncertainty and ground truth.

    The tiles for scribbles and ground truth are omitted if `case` has none.

    Args:
        show_worst_slice: if `case` has a mask, select the slice with the most incorrect pixels, not the middle slice.
    """
    scan = case.read_image()
    prediction = segmenter(scan, map_names=["uncertainty"])
    ground_truth = case.mask.read_labels(scan) if case.mask else None
    slice_index = scan.shape[0] // 2
    if show_worst_slice and ground_truth is not None and scan.shape[0] > 1:
        slice_index = int((prediction.mask != ground_truth).sum((1, 2)).argmax())
    rgb_image = render_slice(scan, slice_index, TILE_SOURCE_PIXEL_COUNT)

    tiles = [(caption, rgb_image)]
    if case.scribbles:
        tiles.append(("scribbles", overlay_scribbles(rgb_image, case.scribbles.read_labels(scan)[slice_index])))
    tiles.append(("prediction", overlay_mask(rgb_image, prediction.mask[slice_index])))
    uncertainty = subsample_slice(prediction.maps["uncertainty"][slice_index], rgb_image.shape[:2])
    tiles.append(("uncertainty", render_heatmap(uncertainty)))
    if ground_truth is not None:
        tiles.append(("ground truth", overlay_mask(rgb_image, ground_truth[slice_index])))
    return tiles
