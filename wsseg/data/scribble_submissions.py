"""Scribbles submitted to the annotation server. Each submission is a new file that overrides the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.labels import IGNORE
from wsseg.data.labels.sources import LabelFile, LabelSource
from wsseg.io.atomic import write_atomically
from wsseg.io.discovery import WORKSPACE_DIRECTORY_NAME
from wsseg.io.formats import itk
from wsseg.io.scan import Scan


@dataclass(frozen=True)
class MergedLabelSource:
    """The union of `sources`. Where several label the same pixel, the last takes priority."""

    sources: Sequence[LabelSource]

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(path for source in self.sources for path in source.paths)

    def read_labels(self, image: Scan) -> np.ndarray:
        merged_labels = np.full(image.shape, IGNORE, np.uint8)
        for source in self.sources:
            labels = source.read_labels(image)
            np.copyto(merged_labels, labels, where=labels != IGNORE)
        return merged_labels


def find_submissions(manifest: DatasetManifest, case: Case) -> list[Path]:
    """Return the submission files of `case`, oldest first."""
    return sorted(_get_submission_directory(manifest, case).glob("[0-9]*.seg.nrrd"))


def merge_submissions(manifest: DatasetManifest) -> DatasetManifest:
    """Return `manifest` with each case's submissions merged into its scribbles."""
    if not (manifest.root / WORKSPACE_DIRECTORY_NAME).is_dir():
        return manifest
    return replace(manifest, cases=[_merge_case_submissions(manifest, case) for case in manifest.cases])


def save_submission(manifest: DatasetManifest, case: Case, scribbles: np.ndarray, image: Scan) -> Path:
    """Write `scribbles` (S, H, W) as a 3D Slicer segmentation, which stores the class names, and return its path."""
    previous_paths = find_submissions(manifest, case)
    previous_number = int(previous_paths[-1].name.partition(".")[0]) if previous_paths else 0
    path = _get_submission_directory(manifest, case) / f"{previous_number + 1:05}.seg.nrrd"
    segment_numbers = np.where(scribbles == IGNORE, 0, scribbles + 1).astype(np.uint8)
    with write_atomically(path) as temporary_path:
        itk.write_slicer_labels(temporary_path, segment_numbers, image, manifest.class_names)
    return path


def _merge_case_submissions(manifest: DatasetManifest, case: Case) -> Case:
    submissions = [LabelFile(path, manifest.encoding) for path in find_submissions(manifest, case)]
    if not submissions:
        return case
    original_sources = [case.scribbles] if case.scribbles else []
    return replace(case, scribbles=MergedLabelSource([*original_sources, *submissions]))


def _get_submission_directory(manifest: DatasetManifest, case: Case) -> Path:
    return manifest.root / WORKSPACE_DIRECTORY_NAME / "strokes" / case.name
