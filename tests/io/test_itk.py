import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import from_matvec

from tests.volume_files import build_affine, save_volume
from wsseg.errors import InputError
from wsseg.io import read_scan, write_scan
from wsseg.io.formats import find_output_kind
from wsseg.io.provenance import OutputKind

VOLUME = np.random.default_rng(0).integers(0, 200, (6, 5, 4), np.uint8)
AFFINE = build_affine((-0.5, -0.75, 3), (10, 20, 30))
SPACE_LINES = "space: left-posterior-superior\nspace directions: (0.5,0,0) (0,0.75,0) (0,0,3)\n"


def save_nrrd(path, array, header_lines):
    sizes = " ".join(map(str, array.shape))
    header = f"NRRD0005\ntype: uchar\ndimension: {array.ndim}\nsizes: {sizes}\n{header_lines}encoding: raw\n\n"
    path.write_bytes(header.encode() + array.tobytes("F"))
    return path


def write_mask(stem, image):
    return write_scan(stem, image.reorient_to_slices(image.pixels), image, kind=OutputKind.PREDICTION)


@pytest.mark.parametrize(
    ("header_lines", "millimeters_per_unit"),
    [
        (SPACE_LINES, 1),
        (SPACE_LINES + 'space units: "microns" "microns" "microns"\n', 0.001),
        (SPACE_LINES + 'space units: "µm" "µm" "µm"\n', 0.001),
        (SPACE_LINES + 'space units: "cm" "cm" "cm"\n', 10),
        ('spacings: 0.5 0.75 3\nunits: "nm" "nm" "nm"\n', 1e-6),
    ],
)
def test_nrrd_unit_is_converted_for_measuring_and_kept_in_mask(tmp_path, header_lines, millimeters_per_unit):
    image = read_scan(save_nrrd(tmp_path / "a.nrrd", VOLUME, header_lines))
    mask_path = write_mask(tmp_path / "mask", image)
    expected_spacing = np.multiply((3, 0.75, 0.5), millimeters_per_unit)
    assert image.spacing == pytest.approx(expected_spacing)
    assert read_scan(mask_path).spacing == pytest.approx(expected_spacing)
    assert sitk.ReadImage(mask_path).GetSpacing() == (0.5, 0.75, 3)


def test_metaimage_unit_is_converted_for_measuring_and_kept_in_mask(tmp_path):
    path = save_volume(tmp_path / "a.mha", VOLUME, AFFINE)
    path.write_bytes(path.read_bytes().replace(b"DimSize", b"DistanceUnits = um\nDimSize"))
    mask_path = write_mask(tmp_path / "mask", read_scan(path))
    assert read_scan(mask_path).spacing == pytest.approx((0.003, 0.00075, 0.0005))
    assert sitk.ReadImage(mask_path).GetSpacing() == (0.5, 0.75, 3)


@pytest.mark.parametrize("header_lines", ["", SPACE_LINES + 'space units: "pixel" "pixel" "pixel"\n'])
def test_nrrd_without_unit_of_length_has_no_spacing(tmp_path, header_lines):
    assert read_scan(save_nrrd(tmp_path / "a.nrrd", VOLUME, header_lines)).spacing is None


@pytest.mark.parametrize(
    ("axis", "directions", "origin"),
    [
        (3, "(0.5,0,0,0) (0,0.75,0,0) (0,0,3,0) (0,0,0,1)", "(-10,-20,30,0)"),
        (0, "(1,0,0,0) (0,0.5,0,0) (0,0,0.75,0) (0,0,0,3)", "(0,-10,-20,30)"),
    ],
)
def test_fourth_axis_of_length_1_is_dropped(tmp_path, axis, directions, origin):
    header_lines = f"space dimension: 4\nspace directions: {directions}\nspace origin: {origin}\n"
    scan = read_scan(save_nrrd(tmp_path / "a.nrrd", np.expand_dims(VOLUME, axis), header_lines))
    np.testing.assert_equal(scan.pixels[..., 0], VOLUME)
    np.testing.assert_allclose(scan.affine, AFFINE)


@pytest.mark.parametrize(("kind", "expected_channel_count"), [("RGBA-color", 3), ("vector", 4)])
def test_fourth_channel_is_alpha_only_if_declared(tmp_path, kind, expected_channel_count):
    header_lines = SPACE_LINES.replace("(0.5", "none (0.5") + f"kinds: {kind} domain domain domain\n"
    scan = read_scan(save_nrrd(tmp_path / "a.nrrd", np.stack([VOLUME] * 4), header_lines))
    assert scan.get_channels().shape == (*VOLUME.shape, expected_channel_count)


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_mask_has_sheared_geometry_of_image_and_none_of_its_text(tmp_path, suffix):
    affine = from_matvec(np.array([[0.5, 0, 0], [0, 0.8, 0], [0, 0.6, 4]]), (1, 2, 3))
    image = sitk.ReadImage(save_volume(tmp_path / f"a{suffix}", VOLUME, affine))
    image.SetMetaData("PatientName", "Jane Roe")
    sitk.WriteImage(image, tmp_path / f"a{suffix}")
    mask_path = write_mask(tmp_path / "out/mask", read_scan(tmp_path / f"a{suffix}"))
    assert b"Jane" not in mask_path.read_bytes()
    mask = sitk.ReadImage(mask_path)
    assert mask.IsSameImageGeometryAs(image)
    np.testing.assert_equal(sitk.GetArrayFromImage(mask).T, VOLUME)


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("name", ["Müller 肝", os.fsdecode(b"M\xfcller")], ids=["utf-8", "latin-1"])
def test_non_ascii_paths_are_read_and_written_without_reaching_simpleitk(tmp_path, monkeypatch, name, suffix):
    Path("ascii").mkdir()
    save_volume(Path(f"ascii/a{suffix}"), VOLUME, AFFINE)
    directory = Path(shutil.move("ascii", tmp_path / name))
    set_file_name = sitk.ImageFileReader.SetFileName

    def set_ascii_file_name(reader, file_name):
        assert file_name.isascii()
        return set_file_name(reader, file_name)

    monkeypatch.setattr(sitk.ImageFileReader, "SetFileName", set_ascii_file_name)
    mask_path = write_mask(directory / name, read_scan(directory / f"a{suffix}"))
    np.testing.assert_equal(read_scan(mask_path).pixels[..., 0], VOLUME)
    assert find_output_kind(mask_path) is OutputKind.PREDICTION


@pytest.mark.parametrize("names", [("organ", "tumor"), ("tumor", "organ")])
@pytest.mark.parametrize(("key", "expected_inner_name"), [("label", "tumor"), ("scribble", None)])
def test_inner_segment_takes_priority_in_mask_and_is_unlabeled_in_scribbles(tmp_path, names, key, expected_inner_name):
    name_to_layer = {"organ": [0, 1, 1, 1], "tumor": [0, 0, 1, 0]}
    layers = np.uint8([name_to_layer[name] for name in names]).T[:, None, None]
    scan = read_scan(save_volume(tmp_path / "a.seg.nrrd", layers, AFFINE, names), key)
    number_to_name = [None, *(name for name, _ in scan.segments)]
    assert [number_to_name[number] for number in scan.pixels.ravel()] == [None, "organ", expected_inner_name, "organ"]


def test_too_many_segments_are_refused_from_header(tmp_path):
    header_lines = SPACE_LINES + "".join(f"Segment{index}_Name:=s{index}\n" for index in range(300))
    path = save_nrrd(tmp_path / "a.seg.nrrd", VOLUME, header_lines)
    path.write_bytes(path.read_bytes()[: -VOLUME.size])
    with pytest.raises(InputError, match="300 segments, which exceeds the limit of 250"):
        read_scan(path, "label")


def test_real_overlapping_segments_leave_no_gap_in_dense_mask(real_data_directory):
    path = real_data_directory / "formats/slicer-overlap/SegmentationOverlapping.seg.nrrd"
    layers = sitk.GetArrayFromImage(sitk.ReadImage(path)).swapaxes(0, 2)
    scan = read_scan(path, "label")
    np.testing.assert_equal(scan.pixels[..., 0] > 0, layers.any(-1))
    is_sphere_in_lung = (layers[..., 1] == 1) & (layers[..., 0] == 5)
    assert {scan.segments[number - 1][0] for number in scan.pixels[is_sphere_in_lung, 0]} == {"overlapping sphere"}
