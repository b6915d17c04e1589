"""Predicting a mask for each input file, and writing the masks to a directory."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

import numpy as np

from wsseg.data.labels.encoding import encode_labels
from wsseg.data.labels.sources import LabelSource
from wsseg.data.labels.values import convert_to_label_value
from wsseg.errors import InputError, raise_input_errors
from wsseg.inference.prediction import MapName, Prediction
from wsseg.inference.prediction_directory import (
    CONFIDENCE_SUFFIX,
    UNCERTAINTY_SUFFIX,
    PredictionDirectory,
    format_frame_name,
)
from wsseg.inference.segmenter import Segmenter
from wsseg.inference.uncertainty_table import UncertaintyRow, update_uncertainty_table, validate_uncertainty_table
from wsseg.io.atomic import WriteError
from wsseg.io.discovery import PathLike, is_video
from wsseg.io.output_batch import validate_existing_files
from wsseg.io.provenance import OutputKind
from wsseg.io.writing import build_scan_policy
from wsseg.progress import get_progress_callback, raise_if_cancelled, report_message
from wsseg.visualization import overlay_mask, render_slice, render_tile_grid, sample_uniform_subset

FRAMES_PER_BATCH = 4
MAX_OVERLAY_SLICE_COUNT = 12
OVERLAY_COLUMN_COUNT = 4

type TableChanges = dict[str, UncertaintyRow | None]  # for `update_uncertainty_table`


@dataclass
class Predictor:
    """Writes the mask `output_dir/<name>` for each image, one image at a time.

    For a video, it writes the directory `<name>` with a mask for each frame, and `<name>_overlay.mp4`. An input that
    is unlike the training images gets its mask and a warning.

    Args:
        dataset: the path of each image, by case name.
        values: the value that each class has in the masks: an integer, or (red, green, blue).
        scribbles: scribbles that constrain the prediction, by case name.
        uncertainty: also write `<name>_uncertainty`, and `uncertainty.csv` in descending order of case uncertainty.
        confidence: also write `<name>_confidence`, the probability of each pixel's predicted class.
        overlay: also write `<name>_overlay.png`, the mask in color over the 2D image or over a montage of slices.
        overwrite: replace wsseg's earlier outputs for these images, and delete the maps and overlays that are not
            written again. No other file is ever replaced.
    """

    segmenter: Segmenter
    dataset: dict[str, Path]
    output_dir: PathLike
    values: Sequence[int | Sequence[int]]
    scribbles: Mapping[str, LabelSource] = field(default_factory=dict)
    uncertainty: bool = False
    confidence: bool = False
    overlay: bool = False
    overwrite: bool = False

    def run(self) -> None:
        """Predict every case. If any input is invalid, raise one `InputError` after the other masks are written.

        Colliding output names, and other files under those names, are an `InputError` before anything is written.
        """
        self._optimized_segmenter = self.segmenter.optimize_for_inference()
        self._label_values = [
            value if isinstance(value, int) else convert_to_label_value(value) for value in self.values
        ]
        self._completed_fraction = 0.0
        directory = self._open_directory(Path(self.output_dir).expanduser())
        self._validate_outputs(directory)

        error_messages: list[str] = []
        table_changes: TableChanges = {}
        try:
            for index, name in enumerate(self.dataset):
                self._completed_fraction = index / len(self.dataset)
                try:
                    self._predict_case(name, directory, table_changes)
                except InputError as error:
                    error_messages += error.error_messages
                    if isinstance(error, WriteError):  # the remaining cases would fail in the same way
                        break
        finally:
            update_uncertainty_table(directory.path, table_changes)
        get_progress_callback().report_progress("predicting", 1.0)
        raise_input_errors(error_messages)

    def _open_directory(self, path: Path) -> PredictionDirectory:
        return PredictionDirectory(path, tuple(self._get_map_suffixes().values()), self.overlay, self.overwrite)

    def _get_map_suffixes(self) -> dict[MapName, str]:
        suffixes: dict[MapName, str] = {}
        if self.uncertainty:
            suffixes["uncertainty"] = UNCERTAINTY_SUFFIX
        if self.confidence:
            suffixes["confidence"] = CONFIDENCE_SUFFIX
        return suffixes

    def _validate_outputs(self, directory: PredictionDirectory) -> None:
        def write_case(name: str, trial_directory: Path) -> None:
            self._predict_case(name, self._open_directory(trial_directory), table_changes={})

        if self.uncertainty:
            validate_uncertainty_table(directory.path)
        output_stems = directory.plan_output_stems(self.dataset)
        validate_existing_files(directory.path, self.dataset, output_stems, write_case, self.overwrite)

    def _predict_case(self, name: str, directory: PredictionDirectory, table_changes: TableChanges) -> None:
        self._report_progress(name)
        if is_video(self.dataset[name]):
            self._predict_video(name, directory, table_changes)
        else:
            self._predict_image(name, directory, table_changes)

    def _predict_image(self, name: str, directory: PredictionDirectory, table_changes: TableChanges) -> None:
        scan = self._optimized_segmenter.preprocessing.read(self.dataset[name])
        scribbles = self.scribbles[name].read_labels(scan) if name in self.scribbles else None
        prediction = self._optimized_segmenter(scan, scribbles, self._get_map_suffixes())
        self._write_prediction(name, prediction, directory, table_changes)
        if prediction.anomaly:
            _report_anomaly(name, prediction.anomaly)
        if self.overlay:
            legend = [str(value) for value in self._label_values]
            directory.write_overlay(name, _render_overlay(prediction, legend))

    def _predict_video(self, name: str, directory: PredictionDirectory, table_changes: TableChanges) -> None:
        from wsseg.io.video import Video  # importing FFmpeg is slow

        video = Video(self.dataset[name])
        predictions = (
            prediction
            for frames in batched(video, FRAMES_PER_BATCH, strict=False)
            for prediction in self._optimized_segmenter.predict_batch(frames, self._get_map_suffixes())
        )
        anomalies = {}
        overlay_policy = build_scan_policy(OutputKind.OVERLAY, self.overwrite)
        with (
            overlay_policy.write_output(directory.get_overlay_video_path(name)) as temporary_path,
            video.open_overlay_writer(temporary_path) as write_frame,
        ):
            for frame_index, prediction in enumerate(predictions):
                self._report_progress(f"{name}, frame {frame_index}")
                if frame_index == 0:  # not earlier, so that an unreadable video keeps its outputs
                    table_changes |= dict.fromkeys(directory.delete_video_outputs(name))
                self._write_prediction(format_frame_name(name, frame_index), prediction, directory, table_changes)
                write_frame(overlay_mask(prediction.scan.pixels[0], prediction.mask[0]))
                if prediction.anomaly:
                    anomalies[frame_index] = prediction.anomaly
        if anomalies:
            first_index = min(anomalies)
            _report_anomaly(f"Frame {first_index} of {name}, the first of {len(anomalies)},", anomalies[first_index])

    def _write_prediction(
        self, name: str, prediction: Prediction, directory: PredictionDirectory, table_changes: TableChanges
    ) -> None:
        maps = {suffix: prediction.maps[map_name] for map_name, suffix in self._get_map_suffixes().items()}
        mask = encode_labels(prediction.mask, self._label_values, prediction.scan)
        directory.write_mask(name, mask, maps, prediction.scan)
        if self.uncertainty:
            table_changes[name] = UncertaintyRow(prediction.case_uncertainty, prediction.anomaly)
        elif self.overwrite:
            table_changes[name] = None

    def _report_progress(self, description: str) -> None:
        raise_if_cancelled()
        get_progress_callback().report_progress("predicting", self._completed_fraction, description)


def _report_anomaly(subject: str, anomaly: str) -> None:
    report_message(f"{subject} is unlike the training data: {anomaly}. Review its mask.", logging.WARNING)


def _render_overlay(prediction: Prediction, legend: Sequence[str]) -> np.ndarray:
    """Return an RGB image (H, W, 3) of the mask over the scan: its only slice, or a montage of evenly spaced slices."""
    slice_count = len(prediction.mask)
    tiles = []
    for index in sample_uniform_subset(range(slice_count), MAX_OVERLAY_SLICE_COUNT):
        rgb_image = overlay_mask(render_slice(prediction.scan, index), prediction.mask[index])
        if slice_count == 1:
            return rgb_image
        tiles.append((f"slice {index + 1}/{slice_count}", rgb_image))
    return np.asarray(render_tile_grid(tiles, OVERLAY_COLUMN_COUNT, legend))
