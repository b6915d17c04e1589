"""DICOM images, series and segmentations. A series is a directory, and its files need no suffix.

No value that identifies a patient leaves this package, in a return value or in a message.
"""

from collections.abc import Sequence
from pathlib import Path

import nibabel
import numpy as np

from wsseg.errors import InputError
from wsseg.io.formats.dicom.files import DicomFile, ObjectKind, convert_parser_errors, is_dicom, read_file
from wsseg.io.formats.dicom.image import read_image
from wsseg.io.formats.dicom.pixels import get_channel_count
from wsseg.io.formats.dicom.segmentation import read_segmentation
from wsseg.io.formats.dicom.series import find_cases, read_patient_key, read_series_files
from wsseg.io.scan import MAX_PIXELS, Scan, validate_size

__all__ = [
    "SUFFIXES",
    "find_cases",
    "get_output_suffix",
    "is_dicom",
    "read_marker",
    "read_patient_key",
    "read_scan",
    "write_pixels",
]

SUFFIXES = (".dcm",)
MAX_FRAME_COUNT = 100_000


def read_scan(path: Path, key: str) -> Scan:
    """Read a file, or the directory of a series, as (X, Y, Z, C).

    Overlapping segments are unlabeled if `key` is "scribble". Otherwise the smallest one wins.
    """
    with convert_parser_errors(path):
        files = read_series_files(path) if path.is_dir() else [read_file(path)]
        if files[0].kind is ObjectKind.NON_IMAGE:
            raise InputError(
                f"{path} is {files[0].sop_class_name}, which has no pixels. "
                "If it holds labels, export them as DICOM-SEG, NIfTI or NRRD."
            )
        _validate_declared_size(path, files)
        if files[0].kind is ObjectKind.SEGMENTATION:
            return read_segmentation(files[0], is_dense=key != "scribble")
        return read_image(path, files)


def get_output_suffix(reference_image: Scan) -> str:
    """Return the suffix of NIfTI, in which the masks of DICOM images are written."""
    return ".nii.gz"


def write_pixels(path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
    """Write `pixels` (X, Y, Z, 1) as NIfTI."""
    geometry = reference_image.geometry
    assert geometry is not None
    header = nibabel.Nifti1Header()
    header.set_data_dtype(np.float32 if pixels.dtype == np.float16 else pixels.dtype)  # converted slice by slice
    file = nibabel.Nifti1Image(pixels[..., 0], None, header)
    file.set_sform(geometry.affine, "scanner")
    file.set_qform(_remove_shear(geometry.affine), "scanner")
    file.header.set_xyzt_units("mm" if geometry.has_spacing else "unknown")
    file.header["descrip"] = marker
    file.to_filename(path)


def read_marker(path: Path) -> str:
    """Return "", as wsseg writes no DICOM."""
    return ""


def _validate_declared_size(path: Path, files: Sequence[DicomFile]) -> None:
    """Raise `InputError` if the headers of `files` declare more than the limits allow, or a tiled slide."""
    dataset = files[0].dataset
    frame_count = sum(file.frame_count for file in files)
    validate_size(path, (dataset.Columns, dataset.Rows), MAX_PIXELS)
    validate_size(path, (dataset.Columns, dataset.Rows, frame_count, get_channel_count(files[0])))
    if frame_count > MAX_FRAME_COUNT:
        raise InputError(
            f"{path} has {frame_count:,} frames, which exceeds the limit of {MAX_FRAME_COUNT:,}. Split it."
        )
    if frame_count > 1 and "TotalPixelMatrixRows" in dataset:
        raise InputError(f"{path} holds the tiles of a whole slide. Export a region of it as TIFF or PNG.")


def _remove_shear(affine: np.ndarray) -> np.ndarray:
    """Return `affine` with its third axis along the normal. A qform cannot hold shear, and ITK reads DICOM so too."""
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    normal *= np.sign(normal @ affine[:3, 2]) / np.linalg.norm(normal)
    orthogonal_affine = affine.copy()
    orthogonal_affine[:3, 2] = normal * np.linalg.norm(affine[:3, 2])
    return orthogonal_affine
