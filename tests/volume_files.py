"""Volume files with a given RAS affine, written by nibabel and SimpleITK, and labels aligned with them."""

import nibabel
import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec, voxel_sizes

from wsseg.data.labels import IGNORE
from wsseg.data.labels.alignment import align_labels
from wsseg.io import read_scan

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def build_affine(spacing, origin=(0, 0, 0)):
    return from_matvec(np.diag(spacing).astype(float), origin)


def save_volume(path, array, affine, segment_names=()):
    """Write `array` (X, Y, Z) or (X, Y, Z, layers). NIfTI gets an sform alone. Segment `n` is layer `n`, as 1."""
    if ".nii" in path.name:
        nibabel.Nifti1Image(array, affine).to_filename(path)
        return path
    lps_affine = RAS_TO_LPS @ affine
    image = sitk.GetImageFromArray(array.swapaxes(0, 2), isVector=array.ndim == 4)
    image.SetOrigin(lps_affine[:3, 3].tolist())
    image.SetSpacing(voxel_sizes(lps_affine).tolist())
    image.SetDirection((lps_affine[:3, :3] / voxel_sizes(lps_affine)).ravel().tolist())
    for index, name in enumerate(segment_names):
        for key, value in {"Name": name, "Layer": index, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, path)
    return path


def save_nifti_forms(path, array, sform, sform_code, qform, qform_code, unit="mm"):
    """Write a NIfTI file with the given forms. Its `pixdim` is that of `qform`, even if `qform_code` is 0."""
    file = nibabel.Nifti1Image(array, None)
    file.header.set_qform(qform, qform_code)
    file.header.set_sform(sform, sform_code)
    file.header.set_xyzt_units(unit)
    file.to_filename(path)
    return path


def read_aligned_labels(label_path, image_path, fill_value=0):
    """Return the values of `label_path` in the axis order of `image_path`. The value 0 becomes `fill_value`."""
    image = read_scan(image_path)
    label_scan = read_scan(label_path, "scribble" if fill_value == IGNORE else "label")
    labels = np.where(label_scan.pixels[..., 0] == 0, fill_value, label_scan.pixels[..., 0]).astype(np.uint8)
    return image.reorient_from_slices(align_labels(labels, label_scan, image, fill_value))
