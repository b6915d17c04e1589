"""A data set under annotation, and the runs that are trained on it."""

import filecmp
import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from wsseg.data import Case, DatasetManifest, Encoding, read_dataset
from wsseg.data.dataset_config import CONFIG_FILE_NAMES, find_config_files, format_encoding_yaml
from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.data.scribble_discovery import validate_class_match
from wsseg.data.scribble_submissions import save_submission
from wsseg.errors import InputError
from wsseg.experiment.model import Model, load
from wsseg.experiment.workflows import train_model
from wsseg.io import Scan, read_scan
from wsseg.io.atomic import write_atomically, write_bytes
from wsseg.io.discovery import (
    SKIPPED_DIRECTORY_NAMES,
    WORKSPACE_DIRECTORY_NAME,
    find_scans,
    get_case_name,
    resolve_input_directory,
)
from wsseg.io.formats import find_output_kind, get_format_suffix
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory

RUN_NAME_PATTERN = "[0-9][0-9][0-9][0-9]"
WARMUP_IMAGE_SHAPE = (64, 64)


class Workspace:
    """The cases, scribbles and runs of a data set under annotation. It adds files, and never modifies existing ones.

    Args:
        dataset_directory: the root of the data set.
        initial_run_path: the run to serve until a new one is trained. By default, the workspace's latest run.

    Attributes:
        root: the resolved `dataset_directory`.
        directory: the subdirectory of `root` that holds submissions and runs.
        manifest: the data set as `reload_dataset` last read it.
        cases: the manifest's cases by name.
    """

    def __init__(self, dataset_directory: Path, initial_run_path: Path | None = None) -> None:
        self.root = resolve_input_directory(dataset_directory)
        self.directory = self.root / WORKSPACE_DIRECTORY_NAME
        self._model: Model | None = None
        self._visited_run_paths: set[Path] = set()
        self._uncertainty_cache: dict[tuple[Path, Path, int], float] = {}
        if initial_run_path:
            self._model = _load_and_warm_up_model(initial_run_path)
            self._visited_run_paths.update(self._find_finished_runs())
            self._write_missing_dataset_config(self._model)
        self.reload_dataset()
        if self._model:
            validate_class_match(self.manifest.encoding.classes, self._model.classes, self.root)

    def reload_dataset(self) -> None:
        """Read `manifest` and `cases` from disk."""
        self.manifest: DatasetManifest = read_dataset(self.root)
        self.cases = {case.name: case for case in self.manifest.cases}

    def get_case(self, case_name: str) -> Case:
        """Return the case named `case_name`. An unknown name reloads the data set before `InputError` is raised."""
        if case_name not in self.cases:
            self.reload_dataset()
        if case_name not in self.cases:
            raise InputError(f"{self.root} has no image named {case_name!r}.")
        return self.cases[case_name]

    def get_latest_model(self) -> Model | None:
        """Return the model of the latest finished run that loads and has the data set's classes, or None.

        A run is loaded on the first call after it has finished. If that fails, the previous model stays in use.
        """
        run_paths = self._find_finished_runs()
        for run_path in reversed(run_paths):
            if run_path in self._visited_run_paths:
                break
            try:
                model = _load_and_warm_up_model(run_path)
                validate_class_match(self.manifest.encoding.classes, model.classes, self.root)
            except InputError as error:
                report_message(f"{run_path} is not served: {error}", logging.WARNING)
            else:
                self._model = model
                break
        self._visited_run_paths.update(run_paths)
        return self._model

    def train_next_run(self, method: str | None, **settings: Any) -> Path:
        """Train `method` with the config overrides `settings`, and return the path of the new, numbered run."""
        runs_directory = self.directory / "runs"
        last_run_number = max((int(path.name) for path in runs_directory.glob(RUN_NAME_PATTERN)), default=0)
        run_path = runs_directory / f"{last_run_number + 1:04}"
        train_model(self.root, run_path, method, **settings)
        return run_path

    def compute_case_uncertainty(self, case: Case, model: Model) -> float:
        """Return the uncertainty of `model` on `case`, from 0 to 1, cached until the image file is modified.

        An image that is unlike the training images has uncertainty 1, so that it ranks first, and an unreadable one 0.
        """
        cache_key = (model.run.path, case.image, case.image.stat().st_mtime_ns)
        if cache_key not in self._uncertainty_cache:
            try:
                uncertainty = model.optimized_segmenter(case.read_image()).case_uncertainty
            except InputError as error:
                report_message(str(error), logging.WARNING)
                uncertainty = 0.0
            self._uncertainty_cache[cache_key] = uncertainty
        return self._uncertainty_cache[cache_key]

    def add_image(self, image_name: str, source_path: Path) -> str:
        """Copy `source_path` to `images/`, and return its case name. Adding an identical image again has no effect."""
        if self.manifest.layout != "folder":
            raise InputError(
                f"{self.root} has the layout {self.manifest.layout!r}. Images can be added only to the layout 'folder'."
            )
        read_scan(source_path)  # raises InputError if the file is unreadable
        if find_output_kind(source_path):
            raise InputError(f"The file for {image_name!r} is an output of wsseg. Upload the original image.")
        case_name = _parse_case_name(image_name)
        self.reload_dataset()
        if case_name in self.cases:
            if not filecmp.cmp(source_path, self.cases[case_name].image, shallow=False):
                raise InputError(f"{self.root} has another image named {case_name!r}. Choose another name.")
            return case_name
        suffix = get_format_suffix(source_path) or ".dcm"
        target_path = self.root / "images" / f"{case_name}{suffix}"
        with write_atomically(target_path) as temporary_path:
            shutil.copyfile(source_path, temporary_path)
        try:
            self.get_case(case_name)
        except InputError:  # dataset.yaml may reject `case_name`, and the data set must stay readable
            target_path.unlink()
            raise
        return case_name

    def add_scribbles(self, case: Case, scribbles: np.ndarray, image: Scan) -> None:
        """Save `scribbles` (S, H, W), class indices or `IGNORE` aligned with `image`, as a submission for `case`."""
        is_labeled = scribbles != IGNORE
        if not is_labeled.any() or is_labeled.all():
            raise InputError(
                "The label has no scribbles, or no unlabeled pixel. Draw in the segments that are named after the "
                "classes; the model's segments are ignored."
            )
        save_submission(self.manifest, case, scribbles, image)
        self.reload_dataset()

    def _find_finished_runs(self) -> list[Path]:
        return [path for path in sorted(self.directory.glob("runs/*")) if RunDirectory(path).is_finished()]

    def _write_missing_dataset_config(self, model: Model) -> None:
        """Write the classes of `model` to `dataset.yaml` if the data set has images, but no labels and no config."""
        scribble_directory = self.root / "scribbles"
        has_labels = any(next(find_scans(directory), None) for directory in (scribble_directory, self.root / "masks"))
        has_config = any(find_config_files(directory) for directory in (self.root, scribble_directory))
        if (self.root / "images").is_dir() and not has_labels and not has_config:
            write_bytes(format_encoding_yaml(Encoding(model.classes)).encode(), self.root / CONFIG_FILE_NAMES[0])


def _parse_case_name(image_name: str) -> str:
    """Return `image_name` without its suffix, if it is a path inside `images/` that file discovery does not skip."""
    is_relative_path = image_name and not Path(image_name).anchor
    case_name = get_case_name(Path(image_name), Path()) if is_relative_path else ""
    skipped_prefixes = (".", *SKIPPED_DIRECTORY_NAMES)
    if not case_name or any(part.startswith(skipped_prefixes) for part in Path(case_name).parts):
        raise InputError(
            f"The image name {image_name!r} is empty, absolute, hidden or reserved. Use a name such as patient7."
        )
    return case_name


def _load_and_warm_up_model(run_path: Path) -> Model:
    """Load a run and make one guided prediction, so that the first request does not wait for imports and kernels."""
    model = load(run_path)
    scribbles = np.full(WARMUP_IMAGE_SHAPE, IGNORE, np.uint8)
    scribbles[0, 0] = BACKGROUND
    model.predict(np.zeros((*WARMUP_IMAGE_SHAPE, model.segmenter.preprocessing.channels), np.uint8), strokes=scribbles)
    return model
