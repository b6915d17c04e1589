"""The names of the files that `predict` writes, and which of them a new prediction makes stale."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsseg.errors import InputError, raise_input_errors
from wsseg.io import Scan, write_scan
from wsseg.io.discovery import is_video
from wsseg.io.output_batch import OutputStems, format_collision, validate_distinct_stems
from wsseg.io.provenance import OutputKind
from wsseg.io.writing import build_scan_policy, find_file_kind, get_output_path

UNCERTAINTY_SUFFIX = "_uncertainty"
CONFIDENCE_SUFFIX = "_confidence"
OVERLAY_SUFFIX = "_overlay"
MAP_SUFFIXES = (UNCERTAINTY_SUFFIX, CONFIDENCE_SUFFIX)
FRAME_STEM_PATTERN = re.compile(rf"(\d{{6,}})({'|'.join(MAP_SUFFIXES)})?", re.IGNORECASE)


@dataclass(frozen=True)
class PredictionDirectory:
    """Holds `<name>` and `<name><suffix>` for each image, and `<name>/<frame index>` and its maps for each video.

    Attributes:
        map_suffixes: those of `MAP_SUFFIXES` that are written.
        has_overlays: whether overlays are written for images. A video always has one.
        overwrite: replace earlier outputs, and delete those that the new ones make stale.
    """

    path: Path
    map_suffixes: tuple[str, ...]
    has_overlays: bool
    overwrite: bool

    def plan_output_stems(self, input_paths: Mapping[str, Path]) -> OutputStems:
        """Return the stems of each case's outputs, or raise `InputError` if two cases would share one.

        A video's frame count is unknown, so only its first frame and those in the directory are included.
        """
        video_names = {name for name, path in input_paths.items() if is_video(path)}
        output_stems = {name: self._list_stems(name, name in video_names) for name in input_paths}
        validate_distinct_stems(output_stems)
        _validate_frame_directories(output_stems, video_names)
        for name in video_names:
            for frame_name in self._find_frame_names(name):
                output_stems[name] |= self._list_mask_stems(frame_name)
        return output_stems

    def write_mask(self, name: str, mask: np.ndarray, maps: Mapping[str, np.ndarray], scan: Scan) -> None:
        """Write `mask` (S, H, W, C) and `maps` (S, H, W) by suffix. `overwrite` deletes earlier maps and overlays."""
        map_paths = {suffix: get_output_path(self.path / f"{name}{suffix}", scan) for suffix in MAP_SUFFIXES}
        if not self.overwrite and not get_output_path(self.path / name, scan).exists():
            _validate_no_earlier_maps([path for suffix, path in map_paths.items() if suffix not in maps])
        write_scan(self.path / name, mask, scan, self.overwrite, OutputKind.PREDICTION)

        # Also those that are written again, so that a failed write leaves no earlier map beside the new mask.
        for path in map_paths.values():
            build_scan_policy(OutputKind.MAP, self.overwrite).delete_output(path)
        build_scan_policy(OutputKind.OVERLAY, self.overwrite).delete_output(self.path / f"{name}{OVERLAY_SUFFIX}.png")
        for suffix, values in maps.items():
            write_scan(self.path / f"{name}{suffix}", values[..., None], scan, self.overwrite, OutputKind.MAP)

    def write_overlay(self, name: str, rgb_image: np.ndarray) -> None:
        """Write `rgb_image` (H, W, 3) as the overlay of the image `name`."""
        pixels = rgb_image[None]
        reference_image = Scan(Path("overlay.png"), pixels, is_2d=True)  # its suffix selects the output format
        write_scan(self.path / f"{name}{OVERLAY_SUFFIX}", pixels, reference_image, self.overwrite, OutputKind.OVERLAY)

    def get_overlay_video_path(self, name: str) -> Path:
        """Return the path of the overlay of the video `name`."""
        return self.path / f"{name}{OVERLAY_SUFFIX}.mp4"

    def delete_video_outputs(self, name: str) -> list[str]:
        """If `overwrite` is true, delete the frames and the overlay of the video `name`. Return the frames' names."""
        if not self.overwrite:
            return []
        build_scan_policy(OutputKind.OVERLAY, overwrite=True).delete_output(self.get_overlay_video_path(name))
        frame_names = self._find_frame_names(name)
        for frame_name in frame_names:
            for suffix in ("", *MAP_SUFFIXES):
                kind = OutputKind.MAP if suffix else OutputKind.PREDICTION
                build_scan_policy(kind, overwrite=True).delete_output(self.path / f"{frame_name}{suffix}.png")
        return frame_names

    def _list_stems(self, name: str, is_video_case: bool) -> dict[str, OutputKind]:
        stems = self._list_mask_stems(format_frame_name(name, 0) if is_video_case else name)
        if is_video_case or self.has_overlays:
            stems[f"{name}{OVERLAY_SUFFIX}"] = OutputKind.OVERLAY
        return stems

    def _list_mask_stems(self, name: str) -> dict[str, OutputKind]:
        return {name: OutputKind.PREDICTION} | {f"{name}{suffix}": OutputKind.MAP for suffix in self.map_suffixes}

    def _find_frame_names(self, name: str) -> list[str]:
        matches = [FRAME_STEM_PATTERN.fullmatch(path.stem) for path in (self.path / name).glob("*.png")]
        return sorted({f"{name}/{match[1]}" for match in matches if match})


def format_frame_name(video_name: str, frame_index: int) -> str:
    """Return the case name of a video's frame."""
    return f"{video_name}/{frame_index:06}"


def _validate_frame_directories(output_stems: OutputStems, video_names: set[str]) -> None:
    """Raise `InputError` if a video's directory would hold another case's mask under a frame's name."""
    video_by_directory = {name.casefold(): name for name in video_names}
    error_messages = []
    for name in output_stems:
        directory, _, stem = name.casefold().rpartition("/")
        if directory in video_by_directory and FRAME_STEM_PATTERN.fullmatch(stem):
            error_messages.append(format_collision(video_by_directory[directory], name, name))
    raise_input_errors(error_messages)


def _validate_no_earlier_maps(paths: list[Path]) -> None:
    for path in paths:
        if path.exists() and find_file_kind(path) == OutputKind.MAP:
            raise InputError(
                f"{path} belongs to an earlier prediction, whose mask is missing. "
                "Set --out to a different directory, or pass --overwrite."
            )
