"""Statistics of each case. Computing them reads every file before training, so all errors are reported together."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wsseg.data.cache import ensure_cached_array
from wsseg.data.case import Case, LabelKind
from wsseg.data.intensity import ChannelStatistics, compute_channel_statistics
from wsseg.data.labels import IGNORE
from wsseg.data.labels.statistics import compute_foreground_box, count_slice_labels
from wsseg.data.object_length import estimate_object_length
from wsseg.data.symmetry import ClassPosition, compute_class_positions
from wsseg.errors import map_collecting_errors
from wsseg.io.blocks import iterate_blocks
from wsseg.io.scan import Scan

COLOR_SAMPLING_STRIDE = 4  # in pixels
MAX_COLOR_DOWNSAMPLING = 16  # of the pyramid level from which colors are sampled
DIGEST_LENGTH = 24  # hexadecimal digits
GRAY_OR_RGB_COUNTS = (1, 3)  # the channel counts that can be converted to each other
MIN_COLOR_FRACTION = 0.05  # of the values that are not black; a gray image with a colored annotation stays below it


@dataclass(frozen=True)
class CaseFingerprint:
    """Statistics of one case's image and of one kind of its labels.

    Attributes:
        shape: (S, H, W).
        spacing: millimeters per pixel along (S, H, W), if the file declares it.
        is_color: whether the image has three channels that differ in more than a small annotation.
        class_pixel_counts: the labeled pixel count of each class, up to the highest class index present.
        labeled_slice_indices: the indices of the slices that have a labeled pixel.
        foreground_box: (top, left, bottom, right) of all foreground labels, as fractions of H and W.
        object_length: of a typical labeled object, in pixels.
        image_digest, label_digest: of the decoded slices, so they do not depend on a file's name, format or axis order.
        channel_count: without alpha. Three equal channels count as one.
        is_blank: whether all pixels are equal.
    """

    shape: list[int]
    spacing: list[float] | None
    is_color: bool
    is_uint8: bool
    class_pixel_counts: list[int]
    labeled_slice_indices: list[int]
    foreground_box: list[float] | None
    object_length: float | None = None
    image_digest: str = ""
    label_digest: str = ""
    channel_count: int = 1
    is_blank: bool = False
    is_time_series: bool = False
    channel_statistics: Sequence[ChannelStatistics] = ()
    class_positions: Sequence[ClassPosition] = ()


def compute_fingerprint(case: Case, label_kind: LabelKind) -> CaseFingerprint:
    """Return the fingerprint of the image and the `label_kind` labels of `case`, from the cache if possible."""
    label_source = getattr(case, label_kind)

    def compute_json_array() -> np.ndarray:
        scan = case.read_image()
        image_fields = _compute_image_fields(scan)
        labels = label_source.read_labels(scan) if label_source else np.full((1, 1, 1), IGNORE, np.uint8)
        image_fields["channel_statistics"] = compute_channel_statistics(scan, labels)
        return np.array(json.dumps(image_fields | _compute_label_fields(labels, label_kind)))

    cache_key = ("fingerprint", list(CaseFingerprint.__annotations__), label_source, case.slice_axis)
    cache_path = ensure_cached_array(cache_key, case.get_paths(label_kind), compute_json_array)
    return CaseFingerprint(**json.loads(np.load(cache_path).item()))


def compute_fingerprints(cases: Sequence[Case], label_kind: LabelKind) -> tuple[dict[str, CaseFingerprint], list[str]]:
    """Return the fingerprints of the readable cases by case name, and the error messages of the other cases."""
    entries, error_messages = map_collecting_errors(
        lambda case: (case.name, compute_fingerprint(case, label_kind)), cases
    )
    return dict(entries), error_messages


def compute_image_fingerprints(cases: Sequence[Case]) -> dict[str, CaseFingerprint]:
    """Return a fingerprint of each case whose image is readable, by case name, whatever the state of its labels."""
    # Training needs the scribble fingerprints too, so that this decodes no additional file.
    fingerprints, _ = compute_fingerprints(cases, "scribbles")
    failed_cases = [replace(case, scribbles=None) for case in cases if case.name not in fingerprints]
    return fingerprints | compute_fingerprints(failed_cases, "scribbles")[0]


def count_labeled_pixels(fingerprints: Sequence[CaseFingerprint], class_count: int) -> np.ndarray:
    """Return the labeled pixel counts, with shape (len(fingerprints), class_count)."""
    pixel_counts = np.zeros((len(fingerprints), class_count), int)
    for row, fingerprint in zip(pixel_counts, fingerprints, strict=True):
        case_counts = fingerprint.class_pixel_counts[:class_count]
        row[: len(case_counts)] = case_counts
    return pixel_counts


def choose_channel_count(fingerprints: Sequence[CaseFingerprint]) -> int:
    """Return the number of channels that keeps those of every image: 3 if any of gray and RGB images is in color."""
    return max(
        1 if fingerprint.channel_count == 3 and not fingerprint.is_color else fingerprint.channel_count
        for fingerprint in fingerprints
    )


def _compute_image_fields(scan: Scan) -> dict[str, object]:
    """Return the fields that describe the image, which is read one block at a time."""

    def read_blocks(channel_count: int) -> Iterator[np.ndarray]:
        for block in iterate_blocks((*scan.shape, scan.channel_count)):
            yield scan.read_region(block)[..., :channel_count]

    channel_count = scan.channel_count
    if channel_count == 3 and all(_has_equal_values(pixels, pixels[..., :1]) for pixels in read_blocks(3)):
        channel_count = 1
    first_pixel = scan.read_region(np.s_[:1, :1, :1])[..., :channel_count]
    is_uint8 = first_pixel.dtype == np.uint8
    # The dtype depends on the values alone, so that equal values have equal digests.
    digest_dtype = np.uint8 if is_uint8 or all(map(_has_uint8_values, read_blocks(channel_count))) else np.float32
    return {
        "shape": scan.shape,
        "spacing": scan.spacing,
        "is_color": channel_count == 3 and (not is_uint8 or _has_color_content(scan)),
        "is_uint8": is_uint8,
        "is_blank": all(_has_equal_values(pixels, first_pixel) for pixels in read_blocks(channel_count)),
        "image_digest": _compute_digest((*scan.shape, channel_count), read_blocks(channel_count), digest_dtype),
        "channel_count": channel_count,
        "is_time_series": scan.is_time_series,
    }


def _has_equal_values(pixels: np.ndarray, reference: np.ndarray) -> bool:
    """Return whether `pixels` (S, H, W, C) equal `reference`, broadcast. The middle row mostly decides it quickly."""
    reference = np.broadcast_to(reference, pixels.shape)
    middle_row = pixels.shape[1] // 2
    return np.array_equal(pixels[:, middle_row], reference[:, middle_row]) and np.array_equal(pixels, reference)


def _has_color_content(scan: Scan) -> bool:
    """Return whether three unequal 8-bit channels are more than a gray image with an annotation."""
    pixels = scan.read_region(np.s_[:, ::COLOR_SAMPLING_STRIDE, ::COLOR_SAMPLING_STRIDE], MAX_COLOR_DOWNSAMPLING)
    red, green, blue = np.moveaxis(pixels, -1, 0)
    differing_count = np.count_nonzero(green != red) + np.count_nonzero(blue != red)
    return bool(differing_count >= MIN_COLOR_FRACTION * 3 * np.count_nonzero(red | green | blue))


def _has_uint8_values(pixels: np.ndarray) -> bool:
    is_in_range = pixels.min() >= 0 and pixels.max() <= np.iinfo(np.uint8).max
    return is_in_range and _has_equal_values(pixels, pixels.astype(np.uint8))


def _compute_digest(shape: tuple[int, ...], blocks: Iterable[np.ndarray], dtype: type[np.number] = np.uint8) -> str:
    digest = hashlib.sha256(str(shape).encode())
    for block in blocks:
        for image_slice in block:
            digest.update(np.ascontiguousarray(image_slice, dtype))
    return digest.hexdigest()[:DIGEST_LENGTH]


def _compute_label_fields(labels: np.ndarray, label_kind: LabelKind) -> dict[str, object]:
    pixel_counts = count_slice_labels(labels)
    foreground_box = compute_foreground_box(labels)
    return {
        "class_pixel_counts": np.trim_zeros(pixel_counts.sum(0), "b").tolist(),
        "labeled_slice_indices": np.flatnonzero(pixel_counts.any(1)).tolist(),
        "foreground_box": foreground_box,
        "object_length": estimate_object_length(labels, is_dense=label_kind == "mask"),
        "class_positions": compute_class_positions(labels),
        "label_digest": _compute_digest(labels.shape, (labels[block] for block in iterate_blocks(labels.shape))),
    }
