"""ACDC (Bernard et al., 2018) with the scribbles of Valvano et al. (2021)."""

import re
from pathlib import Path

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.sources import LabelFile
from wsseg.data.layouts.coverage import report_unused_files
from wsseg.errors import InputError
from wsseg.io.discovery import PathLike, find_files, resolve_input_directory
from wsseg.io.file_kinds import is_model_output, is_output
from wsseg.io.pairing import index_files

CLASSES = {"background": 0, "rv": 1, "myocardium": 2, "lv": 3}
SCRIBBLE_ENCODING = Encoding(CLASSES, unlabeled_values=(4,))
MASK_ENCODING = Encoding(CLASSES)
FILE_NAME_PATTERN = re.compile(r"(?P<case>patient\d+_frame\d+)(?P<suffix>|_gt|_scribble)\.nii(?:\.gz)?")
PATIENTS_PER_FOLD = 20
FOLD_COUNT = 5


def read_acdc(root: PathLike | None) -> DatasetManifest:
    """Read ACDC with its published folds. Patients above 100 are the test set "testing".

    Files are identified by name alone, so the scribbles may be in any directory under `root`.
    """
    root = resolve_input_directory(root)
    paths = list(find_files(root))
    error_messages: list[str] = []
    images = index_files(_select_files(paths, ""), error_messages)
    masks = index_files(_select_files(paths, "_gt"), error_messages)
    scribbles = index_files(_select_files(paths, "_scribble"), error_messages)
    if not images:
        raise InputError(f"{root} contains no ACDC images, such as training/patient001/patient001_frame01.nii.gz.")
    error_messages += [
        f"{path} has no image. Restore {name}.nii.gz."
        for name, path in (scribbles | masks).items()
        if name not in images
    ]

    cases = []
    for name, image_path in sorted(images.items()):
        patient, _, frame_number = name.partition("_frame")
        fold = (int(patient.removeprefix("patient")) - 1) // PATIENTS_PER_FOLD + 1
        is_test_case = fold > FOLD_COUNT
        case = Case(
            name,
            image_path,
            group=patient,
            scribbles=LabelFile(scribbles[name], SCRIBBLE_ENCODING) if name in scribbles else None,
            mask=LabelFile(masks[name], MASK_ENCODING, is_dense=True) if name in masks else None,
            fold=None if is_test_case else fold,
            test_set="testing" if is_test_case else None,
            phase=_read_phases(image_path.with_name("Info.cfg")).get(int(frame_number)),
        )
        cases.append(case)
    manifest = DatasetManifest("ACDC", root, cases, SCRIBBLE_ENCODING, error_messages, cavity_class_names=("rv", "lv"))
    return report_unused_files(manifest)


def is_image_path(path: Path) -> bool:
    """Return whether `path` has the name of an ACDC image, such as `patient001_frame01.nii.gz`."""
    match = FILE_NAME_PATTERN.fullmatch(path.name)
    return bool(match and not match["suffix"])


def _select_files(paths: list[Path], suffix: str) -> list[tuple[str, Path]]:
    """Return (case name, path) of each file whose name is an ACDC case name followed by `suffix`.

    Outputs of wsseg are excluded, except simulated scribbles among the scribbles.
    """
    is_excluded = is_model_output if suffix == "_scribble" else is_output
    matches = {path: FILE_NAME_PATTERN.fullmatch(path.name) for path in paths}
    files = [(match["case"], path) for path, match in matches.items() if match and match["suffix"] == suffix]
    return [(name, path) for name, path in files if not is_excluded(path)]


def _read_phases(info_path: Path) -> dict[int, str]:
    """Return "ED" (end diastole) and "ES" (end systole) by frame number, or {} if `info_path` is missing."""
    text = info_path.read_text("latin-1") if info_path.is_file() else ""
    return {int(frame_number): phase for phase, frame_number in re.findall(r"(E[DS]):\s*(\d+)", text)}
