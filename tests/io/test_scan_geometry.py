from pathlib import Path

import nibabel
import numpy as np
import pytest
from nibabel.affines import from_matvec

from wsseg.io import Scan, read_scan
from wsseg.io.geometry import Geometry

VOLUME = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5)


@pytest.mark.parametrize(
    ("spacing", "expected_shape", "expected_spacing"),
    [((3, 2, 1), (3, 5, 4), (3, 1, 2)), ((1, 3, 2), (4, 5, 3), (3, 2, 1)), ((2.9, 2, 1), (5, 4, 3), (1, 2, 2.9))],
)
def test_scan_slices_along_axis_with_1_5_times_median_spacing(spacing, expected_shape, expected_spacing):
    scan = Scan(Path("a.nrrd"), VOLUME[..., None], Geometry(from_matvec(np.diag(spacing).astype(float))))
    assert scan.shape == expected_shape
    assert scan.spacing == pytest.approx(expected_spacing)


@pytest.mark.parametrize(("unit", "units_per_millimeter"), [("mm", 1), ("meter", 0.001), ("micron", 1000)])
def test_read_scan_converts_nifti_spacing_to_millimeters(tmp_path, unit, units_per_millimeter):
    nifti_image = nibabel.Nifti1Image(VOLUME, from_matvec(np.diag([0.5, 2, 8]) * units_per_millimeter))
    nifti_image.header.set_xyzt_units(unit)
    nifti_image.to_filename(tmp_path / "a.nii")
    assert read_scan(tmp_path / "a.nii").spacing == pytest.approx((8, 2, 0.5))
