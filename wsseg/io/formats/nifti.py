"""NIfTI-1 and NIfTI-2, through nibabel."""

import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.openers import ImageOpener
from numpy.lib.recfunctions import structured_to_unstructured

from wsseg.io.formats.named_axes import validate_volume_axes
from wsseg.io.geometry import LPS_TO_RAS, Geometry, is_identity_affine, is_sheared
from wsseg.io.scan import LABEL_KEYS, Scan, validate_size

SUFFIXES = (".nii.gz", ".nii")
SPATIAL_UNIT_BITS = 0b111  # of `xyzt_units`
UNIT_CODE_TO_MILLIMETERS = {1: 1000.0, 3: 0.001}  # meters and microns
SCANNER_FORM_CODE = 1
CHUNK_VALUE_COUNT = 2**20
MAX_QUANTIZATION_ERROR = 0.4  # a scaled label value that is farther from an integer is never rounded
GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units"),
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)


def read_scan(path: Path, key: str) -> Scan:
    """Read the volume as (X, Y, Z, C). The scan's header is nibabel's.

    Channels are an RGB or RGBA data type, or the fourth or fifth axis. If `key` is one of `LABEL_KEYS`, integers that
    the header's scaling has made inexact are restored.
    """
    file: Any = nibabel.load(path, mmap=False)
    color_names = file.get_data_dtype().names or ()
    validate_size(path, (*file.shape, len(color_names) or 1))
    padded_shape = (*file.shape, 1, 1, 1)
    validate_volume_axes(path, (*padded_shape[:4], math.prod(padded_shape[4:]), len(color_names) or 1), key)
    if color_names:  # the standard exempts colors from the header's scaling
        pixels = structured_to_unstructured(file.dataobj.get_unscaled())
    else:
        pixels = _read_values(path, file.dataobj)
    geometry = _read_geometry(file.header)
    if key in LABEL_KEYS:
        geometry = geometry.discard_identity_spacing()
        if pixels.dtype.kind == "f" and file.get_data_dtype().kind in "iu":
            pixels = _restore_integers(pixels, step=abs(file.dataobj.slope))
    pixels = pixels.reshape((*padded_shape[:3], -1), order="F")
    return Scan(path, pixels, geometry, file.header, has_alpha="A" in color_names)


def get_output_suffix(reference_image: Scan) -> str:
    """Return the suffix of `reference_image`."""
    return ".nii.gz" if reference_image.path.suffix.lower() == ".gz" else ".nii"


def write_pixels(path: Path, pixels: np.ndarray, reference_image: Scan, marker: str) -> None:
    """Write `pixels` (X, Y, Z, 1) with the `GEOMETRY_FIELDS` of `reference_image`, and none of its text."""
    reference_header = reference_image.header
    is_nifti2 = isinstance(reference_header, nibabel.Nifti2Header)
    image_class = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    reference_shape = reference_header.get_data_shape()
    shape = reference_shape if reference_shape[3:] == (1,) else reference_shape[:3]
    header = image_class.header_class()
    header.set_data_dtype(np.float32 if pixels.dtype == np.float16 else pixels.dtype)  # converted slice by slice
    image = image_class(pixels.reshape(shape), None, header)
    for field in GEOMETRY_FIELDS:
        image.header[field] = reference_header[field]
    image.header["descrip"] = marker
    image.to_filename(path)


def read_marker(path: Path) -> str:
    """Return the header's `descrip`."""
    # `nibabel.load` takes several milliseconds, which discovery would spend on every file.
    with ImageOpener(str(path)) as file:
        header_bytes = file.read(nibabel.Nifti2Header.sizeof_hdr)
    header_class = (
        nibabel.Nifti1Header if nibabel.Nifti1Header.may_contain_header(header_bytes) else nibabel.Nifti2Header
    )
    header = header_class(header_bytes[: header_class.sizeof_hdr], check=False)
    return header["descrip"].item().decode("ascii", "replace")


def _read_values(path: Path, proxy: Any) -> np.ndarray:
    """Return the array of nibabel's `proxy` in native byte order, and as float32 if it is scaled or float64.

    It is decoded in chunks. nibabel holds a compressed file twice, and scales it in float64.
    """
    is_scaled = (proxy.slope, proxy.inter) != (1, 0)
    is_float = proxy.dtype.kind == "f" or (is_scaled and proxy.dtype.kind in "iu")
    values = np.empty(math.prod(proxy.shape), np.float32 if is_float else proxy.dtype.newbyteorder("="))
    with ImageOpener(str(path)) as file, np.errstate(over="ignore"):  # infinite values are reported later
        file.seek(proxy.offset)
        for target in np.array_split(values, values.size // CHUNK_VALUE_COUNT + 1):
            content = file.read(target.size * proxy.dtype.itemsize)
            if len(content) < target.size * proxy.dtype.itemsize:
                raise EOFError("it ends before its last voxel")
            chunk = np.frombuffer(content, proxy.dtype)
            target[:] = chunk * np.float64(proxy.slope) + np.float64(proxy.inter) if is_scaled else chunk
    return values.reshape(proxy.shape, order="F")


def _restore_integers(values: np.ndarray, step: float) -> np.ndarray:
    """Return `values` as integers if each is within the quantization `step` of one, and otherwise unchanged."""
    integers = values.round()
    if not np.abs(values - integers).max() <= min(step, MAX_QUANTIZATION_ERROR):
        return values
    extreme_types = (np.min_scalar_type(int(integers.min())), np.min_scalar_type(int(integers.max())))
    return integers.astype(np.result_type(*extreme_types))


def _read_geometry(header: Any) -> Geometry:
    """Return the geometry of the sform, or else of the qform, or else of `pixdim` alone, without an orientation."""
    millimeters_per_unit = UNIT_CODE_TO_MILLIMETERS.get(int(header["xyzt_units"]) & SPATIAL_UNIT_BITS, 1.0)
    to_millimeters = np.diag([millimeters_per_unit] * 3 + [1])
    pixdim = np.array([abs(float(spacing)) or 1 for spacing in header["pixdim"][1:4]])
    sform = _get_valid_form(header.get_sform(coded=True)[0])
    qform = _read_qform(header)
    nibabel_affine = qform if sform is None else sform
    if nibabel_affine is None:
        affine = to_millimeters @ LPS_TO_RAS @ np.diag([*pixdim, 1])  # as ITK reads it
        return Geometry(affine, has_orientation=False, millimeters_per_unit=millimeters_per_unit)

    spacing = voxel_sizes(nibabel_affine)
    pixdim_affine = nibabel_affine @ np.diag([*(pixdim / spacing), 1])
    # Some files, including ACDC's, have unit spacing in the sform and the true spacing only in `pixdim`.
    affine = pixdim_affine if np.allclose(spacing, 1) else nibabel_affine
    # ITK prefers the qform, unless the sform is orthogonal and in scanner coordinates. Its spacing is always `pixdim`.
    itk_affine = pixdim_affine
    if qform is not None and (header["sform_code"] != SCANNER_FORM_CODE or is_sheared(affine)):
        itk_affine = qform
    return Geometry(
        to_millimeters @ affine,
        millimeters_per_unit=millimeters_per_unit,
        is_identity=is_identity_affine(nibabel_affine),
        itk_affine=to_millimeters @ itk_affine,
        nibabel_affine=to_millimeters @ nibabel_affine,
        is_sform_only=qform is None,
    )


def _read_qform(header: Any) -> np.ndarray | None:
    try:
        return _get_valid_form(header.get_qform(coded=True)[0])
    except ValueError, nibabel.spatialimages.HeaderDataError:  # an invalid quaternion, beside a usable sform
        return None


def _get_valid_form(affine: np.ndarray | None) -> np.ndarray | None:
    """Return `affine`, or None if it is undeclared, singular or not finite."""
    if affine is None or not np.isfinite(affine).all() or not np.linalg.det(affine):
        return None
    return affine
