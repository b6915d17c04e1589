"""The app's inference task, training task and sampling strategy."""

import tempfile
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from wsseg.data.labels.encoding import encode_labels
from wsseg.errors import InputError
from wsseg.io import write_scan
from wsseg.io.formats import itk
from wsseg.io.provenance import OutputKind, format_marker
from wsseg.label.segments import (
    SLICER_RESULT_SUFFIX,
    get_selected_class_index,
    list_model_segment_names,
    read_scribbles,
    validate_selected_segment,
)
from wsseg.workspace import Workspace

DEFAULT_TRAINING_SETTINGS = {"minutes": 3.0, "fold": 0}
TRAINING_SETTING_IDS = (*DEFAULT_TRAINING_SETTINGS, "steps", "seed")

type Request = dict[str, Any]


class SegmentationTask(InferTask):
    """Returns the file that `wsseg predict` writes or, if `result_extension` is `.nrrd`, class indices for 3D Slicer.

    Args:
        is_guided: the request's `label` file holds scribbles, which constrain the mask.
    """

    def __init__(self, workspace: Workspace, is_guided: bool) -> None:
        super().__init__(
            type=InferType.SCRIBBLES if is_guided else InferType.SEGMENTATION,
            labels=list_model_segment_names(workspace.manifest.class_names),
            dimension=3,
            description="A mask that obeys your strokes" if is_guided else "A mask from the newest model",
        )
        self.workspace = workspace
        self.is_guided = is_guided

    def is_valid(self) -> bool:
        return self.workspace.get_latest_model() is not None

    def get_path(self, validate: bool = True) -> str | None:
        model = self.workspace.get_latest_model()
        return str(model.run.weights_path) if model else None

    def __call__(self, request: Request) -> tuple[str, dict[str, Any]]:
        """Return a temporary mask file's path, and its metadata: `run`, `uncertainty`, `anomaly`, `label_names`."""
        model = self.workspace.get_latest_model()
        if not model:
            raise InputError("There is no model yet. Submit scribbles for a few images, and train.")
        manifest = self.workspace.manifest
        scan = model.read_image(request["image"])
        scribbles = None
        selected_class_index = None
        if self.is_guided:
            if "label" not in request:
                raise InputError("The request has no `label`. Attach a label file with scribbles.")
            scribbles = read_scribbles(Path(request["label"]), request, scan, manifest.encoding)
            validate_selected_segment(request, manifest.class_names)
            selected_class_index = get_selected_class_index(request, manifest.class_names)
        prediction = model.optimized_segmenter(scan, scribbles)

        mask = prediction.mask
        segment_names = self.labels
        class_values = list(model.classes.values())
        if selected_class_index:
            mask = (mask == selected_class_index).view(np.uint8)
            segment_names = [request["selected_label_name"]]
            class_values = [0, 1]
        output_stem = Path(tempfile.gettempdir(), uuid.uuid4().hex)
        if request.get("result_extension") == SLICER_RESULT_SUFFIX:
            class_values = list(range(len(class_values)))
            output_path = output_stem.with_suffix(SLICER_RESULT_SUFFIX)
            itk.write_slicer_labels(output_path, mask, scan, marker=format_marker(OutputKind.PREDICTION, mask))
        else:
            pixels = encode_labels(mask, class_values, scan)
            output_path = write_scan(output_stem, pixels, scan, kind=OutputKind.PREDICTION)
        metadata = {
            "run": model.run.path.name,
            "uncertainty": prediction.case_uncertainty,
            "anomaly": prediction.anomaly,
            "label_names": dict(zip(segment_names, class_values[1:], strict=True)),
        }
        return str(output_path), metadata


class TrainingTask(TrainTask):
    """Trains a new run, in a subprocess that MONAI Label starts. With the default `fold`, 0, no case is held out."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Train a new model from all strokes")
        self.workspace = workspace

    def config(self) -> dict[str, Any]:
        return dict(DEFAULT_TRAINING_SETTINGS)

    def __call__(self, request: Request, datastore: object) -> dict[str, str]:
        """Return the path of the finished `run`. If `request` sets `steps`, the default `minutes` does not apply."""
        overrides = {key: request[key] for key in TRAINING_SETTING_IDS if request.get(key) is not None}
        settings = DEFAULT_TRAINING_SETTINGS | overrides
        if "steps" in settings and "minutes" not in request:
            del settings["minutes"]
        return {"run": str(self.workspace.train_next_run(request.get("method"), **settings))}


class UncertaintyStrategy(Strategy):
    """Selects the next case to annotate, and never one of a test set.

    Cases are ranked by the number of times that they were selected with the current model, then with unlabeled cases
    first, and then by descending uncertainty.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("The case that the model is least certain of")
        self.workspace = workspace
        self._selection_counts: Counter[tuple[Path | None, str]] = Counter()

    def __call__(self, request: Request, datastore: object) -> dict[str, Any]:
        """Return the case's `id` and its `uncertainty`, which is 1 without a model, or {} if there is no case."""
        self.workspace.reload_dataset()
        model = self.workspace.get_latest_model()
        run_path = model.run.path if model else None
        ranks = {
            name: (self._selection_counts[run_path, name], bool(case.scribbles))
            for name, case in self.workspace.cases.items()
            if not case.test_set
        }
        if not ranks:
            return {}
        min_rank = min(ranks.values())
        candidate_cases = [self.workspace.cases[name] for name, rank in ranks.items() if rank == min_rank]
        uncertainties = {
            case.name: self.workspace.compute_case_uncertainty(case, model) if model else 1.0
            for case in candidate_cases
        }
        case_name = max(uncertainties, key=uncertainties.__getitem__)
        selection_count, _ = min_rank
        self._selection_counts[run_path, case_name] = selection_count + 1
        return {"id": case_name, "uncertainty": uncertainties[case_name]}
