"""A finished run, loaded for segmentation."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from wsseg.data.arrays import convert_array_to_scan, convert_array_to_scribbles, convert_slices_to_array
from wsseg.data.labels.encoding import encode_labels
from wsseg.data.labels.values import LabelValue
from wsseg.engine import load_weights
from wsseg.errors import InputError
from wsseg.evaluation.metric_summary import summarize_metrics
from wsseg.evaluation.tables import read_metrics
from wsseg.experiment.workflows import open_inference_workflow
from wsseg.hardware import preserve_random_state
from wsseg.inference import Segmenter
from wsseg.io import Scan
from wsseg.io.channel_grouping import attach_channel_files
from wsseg.io.discovery import PathLike
from wsseg.run_directory import RunDirectory

EXPORT_SUFFIXES = (".onnx", ".pt2")


@dataclass(frozen=True)
class Result:
    """One image's segmentation. The arrays have the image's spatial shape.

    Attributes:
        mask: in the classes' values, as `wsseg predict` writes them.
        uncertainty: each pixel's entropy, from 0 to 1.
        case_uncertainty: the Dice that the model expects to lose on this image, from 0 to 1.
        anomaly: how the image differs from the training images, or None. If it is set, `case_uncertainty` is 1.

    Example:
        >>> result = model.predict("case.png")
        >>> pixels_to_review = result.uncertainty > 0.5
    """

    mask: np.ndarray
    uncertainty: np.ndarray
    case_uncertainty: float
    anomaly: str | None = None


@dataclass(frozen=True)
class Model:
    """A trained network with its pre- and post-processing, from `wsseg.train` or `wsseg.load`.

    Attributes:
        classes: each class's value by its name, background first.
        channel_file_count: the number of files, from `case_0000` on, in which the model takes a case's channels.

    Example:
        >>> wsseg.load("runs/first").classes
        {'background': 0, 'liver': 1}
    """

    run: RunDirectory
    classes: Mapping[str, LabelValue]
    segmenter: Segmenter
    channel_file_count: int = 0

    @cached_property
    def optimized_segmenter(self) -> Segmenter:
        """`segmenter`, optimized for inference on first use."""
        return self.segmenter.optimize_for_inference()

    @property
    def metrics(self) -> dict[str, float]:
        """The held-out means, by keys such as `dice` and `dice_liver`, or `<set>/dice` if there are several sets.

        It is empty if nothing was held out.
        """
        return summarize_metrics(read_metrics(self.run.metrics_path)) if self.run.is_scored() else {}

    def read_image(self, path: PathLike) -> Scan:
        """Read the file `path`, together with the other channel files of its case."""
        return self.segmenter.preprocessing.read(attach_channel_files(Path(path).expanduser(), self.channel_file_count))

    def predict(
        self, image: np.ndarray | PathLike, spacing: Sequence[float] | None = None, strokes: np.ndarray | None = None
    ) -> Result:
        """Segment a file, a 2D image (H, W) or (H, W, C), or a volume (slices, H, W) or (slices, H, W, C).

        Any one of a case's channel files, such as `case_0000.nii.gz`, stands for all of them.

        Args:
            spacing: for an array, the millimeters between pixels along each spatial axis.
            strokes: scribbles that the mask must match, of the image's spatial shape: class indices, and 255 for
                unlabeled pixels.

        Example:
            >>> mask = model.predict(volume, spacing=(8, 1.5, 1.5)).mask
        """
        if isinstance(image, str | os.PathLike):
            scan = self.read_image(image)
        else:
            scan = convert_array_to_scan(np.asarray(image), spacing, self.segmenter.preprocessing.channels)
        scribbles = None if strokes is None else convert_array_to_scribbles(strokes, scan, len(self.classes))
        prediction = self.optimized_segmenter(scan, scribbles, ["uncertainty"])
        mask = encode_labels(prediction.mask, list(self.classes.values()), scan)
        return Result(
            mask=convert_slices_to_array(mask, scan),
            uncertainty=convert_slices_to_array(prediction.maps["uncertainty"][..., None], scan).astype(
                np.float32, copy=False
            ),
            case_uncertainty=prediction.case_uncertainty,
            anomaly=prediction.anomaly,
        )

    def export(self, path: PathLike | None = None) -> Path:
        """Write the network and its description: a `torch.export` program if `path` ends in `.pt2`, otherwise ONNX.

        An earlier export is replaced. Any other existing file is an `InputError`.

        Returns:
            `path`, which by default is `models/model.onnx` in the run. The description is `<path>.json`.

        Example:
            >>> program = torch.export.load(model.export("model.pt2"))
        """
        from wsseg.inference.export import export_network  # importing ONNX Runtime takes a second

        output_path = Path(path or self.run.onnx_path).expanduser()
        if output_path.resolve().is_relative_to(self.run.path) and output_path.suffix.lower() not in EXPORT_SUFFIXES:
            raise InputError(
                f"{output_path} may be one of the run's own files. Choose a name that ends in .onnx or .pt2."
            )
        with preserve_random_state():
            export_network(self.segmenter, self.classes, output_path)
        return output_path


def load(run: PathLike) -> Model:
    """Return the model of the finished run in the directory `run`.

    Example:
        >>> mask = wsseg.load("runs/first").predict("case.png").mask
    """
    run_directory = RunDirectory.from_path(run)
    with open_inference_workflow(run_directory, {}) as workflow:
        segmenter = workflow.parser.get_parsed_content("segmenter")
        channel_file_count = workflow.parser.get("dataset#channel_file_count", 0)
    load_weights(segmenter.network, run_directory.path)
    return Model(run_directory, run_directory.read_classes(), segmenter, channel_file_count)
