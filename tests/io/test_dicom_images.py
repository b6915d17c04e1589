import traceback

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import encaps, uid
from scipy.spatial.transform import Rotation

from tests.io.dicom_files import (
    AXIAL,
    CORONAL,
    TILTED,
    VOLUME,
    make_item,
    make_position,
    save_binary_segmentation,
    save_enhanced,
    save_frames,
    save_object,
    save_series,
)
from wsseg.data.labels.alignment import align_labels
from wsseg.errors import InputError
from wsseg.io.formats import dicom, find_output_kind, read_scan
from wsseg.io.provenance import OutputKind
from wsseg.io.scan import Scan
from wsseg.io.writing import write_scan

SERIES_AFFINE = np.array([[-0.75, 0, 0, -5], [0, -0.5, 0, 7], [0, 0, 4, 0], [0, 0, 0, 1]])
GRAY = (VOLUME % 256).astype(np.uint8)
RGB = np.stack([GRAY[:1], GRAY[1:2], GRAY[2:3]], axis=-1)
ULTRASOUND = {"SOPClassUID": uid.UltrasoundImageStorage, "Modality": "US"}


def get_volume(scan):
    return scan.pixels[..., 0].T


def find_case_names(directory):
    return [path.name for path in dicom.find_cases(sorted(directory.iterdir()))]


def make_region(delta_x, delta_y, spatial_format=1, unit=3):
    return make_item(
        RegionSpatialFormat=spatial_format,
        PhysicalUnitsXDirection=unit,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=delta_x,
        PhysicalDeltaY=delta_y,
    )


def get_itk_affine(image):
    affine = np.eye(4)
    affine[:3] = np.column_stack([np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()])
    return np.diag([-1, -1, 1, 1]) @ affine


@pytest.mark.parametrize("seed", range(4))
def test_oblique_series_and_its_mask_match_simpleitk(tmp_path, seed):
    axes = Rotation.random(random_state=seed).as_matrix().T
    directory = save_series(
        tmp_path / "series",
        slice_attributes=lambda index: {"ImagePositionPatient": (axes[2] * -3 * index + 9).round(4).tolist()},
        ImageOrientationPatient=axes[:2].ravel().round(7).tolist(),
        RescaleSlope=[1, 2, 0.5, 100][seed],
        RescaleIntercept=-1024,
    )
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))
    scan = read_scan(directory)
    assert np.array_equal(get_volume(scan), sitk.GetArrayFromImage(image))
    assert np.allclose(scan.affine, get_itk_affine(image), atol=1e-5)

    mask = (scan.reorient_to_slices(scan.pixels) % 3).astype(np.uint8)
    mask_path = write_scan(tmp_path / "mask", mask, scan, kind=OutputKind.PREDICTION)
    mask_image = sitk.ReadImage(mask_path)
    assert np.array_equal(sitk.GetArrayFromImage(mask_image), (get_volume(scan) % 3).astype(np.uint8))
    assert np.allclose(get_itk_affine(mask_image), scan.affine, atol=1e-4)
    assert find_output_kind(mask_path) is OutputKind.PREDICTION


def test_mask_of_tilted_series_has_each_slice_at_its_position(tmp_path):
    scan = read_scan(save_series(tmp_path / "series", ImageOrientationPatient=TILTED))
    mask_path = write_scan(tmp_path / "mask", np.zeros((*scan.shape, 1), np.uint8), scan)
    for affine in (scan.affine, nibabel.load(mask_path).affine, read_scan(mask_path).affine):
        for index in range(len(VOLUME)):
            lps_position = np.array([5, -7, 4 * index]) + 9 * 0.5 * np.array(TILTED[3:])
            assert np.allclose((affine @ [0, 9, index, 1])[:3], lps_position * [-1, -1, 1], atol=1e-4)


def test_each_slice_has_its_own_rescale(tmp_path):
    slopes = [1, 2.5e-05, 3, 0.25, 1, 70]
    directory = save_series(
        tmp_path, slice_attributes=lambda index: {"RescaleSlope": slopes[index], "RescaleIntercept": -index}
    )
    expected_volume = (VOLUME.T * slopes - np.arange(6)).T
    assert np.array_equal(get_volume(read_scan(directory)), expected_volume)


def test_rounded_positions_give_a_regular_grid(tmp_path):
    scan = read_scan(save_series(tmp_path, heights=(np.arange(6) * 0.625).round(1).tolist()))
    assert scan.spacing == pytest.approx((0.62, 0.5, 0.75))


@pytest.mark.parametrize(
    ("heights", "slice_attributes", "message"),
    [
        ([0, 2.5, 5, 10, 15, 20], None, "step varies from 2.5 to 5 mm"),
        ([0, 4, 8, 13, 18, 23], None, "step varies from 4 to 5 mm"),
        ([0, 4, 8, 20, 24, 28], None, "2 of 8 slices are missing"),
        ([0, 4, 12, 20, 24, 28], lambda index: {"InstanceNumber": [1, 2, 4, 6, 7, 8][index]}, "2 of 8 slices"),
        ([0, 4, 8] * 2, lambda index: {"EchoTime": 10 + index // 3}, "several echoes"),
        ([0, 4, 8] * 2, lambda index: {"TemporalPositionIdentifier": 1 + index // 3}, "several time points"),
        ([0, 4, 8, 8, 12, 16], None, "several images at one slice position"),
        (None, lambda index: {"ImageOrientationPatient": CORONAL if index > 2 else AXIAL}, "not parallel"),
        (None, lambda index: {"PixelSpacing": [1, 1 + index // 3]}, "differ in PixelSpacing"),
        (None, lambda index: {"ImagePositionPatient": [index // 3 * 20, 0, index]}, "shifted"),
        (None, lambda index: {"ImagePositionPatient": None} if index == 4 else {}, r"0_4\.dcm has an image without"),
    ],
)
def test_irregular_series_is_refused_for_its_cause(tmp_path, heights, slice_attributes, message):
    save_series(tmp_path, heights=heights, slice_attributes=slice_attributes)
    assert dicom.find_cases(sorted(tmp_path.iterdir())) == [tmp_path]
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


def test_series_without_positions_is_sorted_by_instance_number(tmp_path):
    save_series(tmp_path, ImagePositionPatient=None, ImageOrientationPatient=None, SliceThickness=3)
    assert find_case_names(tmp_path) == [tmp_path.name]
    scan = read_scan(tmp_path)
    assert np.array_equal(get_volume(scan), VOLUME)
    assert scan.spacing == (3, 0.5, 0.75)
    assert not scan.geometry.has_orientation


def test_objects_beside_a_series_are_left_out(tmp_path):
    save_series(tmp_path)
    for name in ("RTStructureSetStorage", "ComprehensiveSRStorage", "GrayscaleSoftcopyPresentationStateStorage"):
        save_object(tmp_path / name, SOPClassUID=getattr(uid, name), SeriesInstanceUID=uid.generate_uid())
    save_object(tmp_path / "dicomdir", SOPClassUID=uid.MediaStorageDirectoryStorage)
    save_binary_segmentation(tmp_path / "seg.dcm", {"organ": VOLUME > 500})
    save_frames(tmp_path / "dose.dcm", VOLUME, SOPClassUID=uid.RTDoseStorage, Modality="RTDOSE")
    save_frames(tmp_path / "screenshot.dcm", RGB, SOPClassUID=uid.SecondaryCaptureImageStorage)
    localizer_type = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    save_series(tmp_path, VOLUME[:1], prefix="scout", ImageType=localizer_type, ImageOrientationPatient=CORONAL)
    assert find_case_names(tmp_path) == [tmp_path.name]
    assert np.array_equal(get_volume(read_scan(tmp_path)), VOLUME)


def test_segmentations_are_cases_only_without_images_beside_them(tmp_path):
    save_object(tmp_path / "structures.dcm", SOPClassUID=uid.RTStructureSetStorage)
    for name in ("a.dcm", "b.dcm"):
        save_binary_segmentation(tmp_path / name, {"organ": VOLUME > 500})
    assert find_case_names(tmp_path) == ["a.dcm", "b.dcm"]
    save_frames(tmp_path / "image.dcm", VOLUME[:1])
    assert find_case_names(tmp_path) == ["image.dcm"]
    with pytest.raises(InputError, match="RT Structure Set"):
        read_scan(tmp_path / "structures.dcm")


@pytest.mark.parametrize("byte_count", [140, 300, 420, -20])
def test_truncated_last_slice_is_refused_by_name(tmp_path, byte_count):
    path = save_series(tmp_path) / "1_5.dcm"
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"1_5\.dcm cannot be read"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    "slice_attributes",
    [
        lambda index: {"ImageOrientationPatient": [AXIAL, CORONAL][index]},
        lambda index: {"PatientID": f"P{index}"},
        lambda index: {"ImagePositionPatient": None, "ImageOrientationPatient": None, **ULTRASOUND},
    ],
    ids=["scouts", "patients", "ultrasound"],
)
def test_unrelated_images_of_one_series_are_separate_cases(tmp_path, slice_attributes):
    save_series(tmp_path, VOLUME[:2], slice_attributes=slice_attributes)
    assert find_case_names(tmp_path) == ["0_0.dcm", "1_1.dcm"]
    assert np.array_equal(get_volume(read_scan(tmp_path / "1_1.dcm")), VOLUME[1:2])
    with pytest.raises(InputError, match=r"not slices of one volume|2 readable DICOM series"):
        read_scan(tmp_path)


def test_cine_loops_are_separate_time_series(tmp_path):
    for name in ("a.dcm", "b.dcm"):
        save_frames(tmp_path / name, GRAY, FrameTime=33, SliceThickness=1, **ULTRASOUND)
    assert find_case_names(tmp_path) == ["a.dcm", "b.dcm"]
    scan = read_scan(tmp_path / "a.dcm")
    assert scan.is_time_series
    assert np.array_equal(scan.reorient_to_slices(scan.pixels)[..., 0], GRAY)


def test_time_points_of_one_slice_are_a_time_series(tmp_path):
    save_series(
        tmp_path,
        heights=[0] * 6,
        slice_attributes=lambda index: {"TriggerTime": 500 - 40 * index},
        ImageOrientationPatient=CORONAL,
    )
    assert find_case_names(tmp_path) == [tmp_path.name]
    scan = read_scan(tmp_path)
    assert scan.is_time_series
    assert np.array_equal(scan.reorient_to_slices(scan.pixels)[..., 0], VOLUME[::-1])


@pytest.mark.parametrize(
    "attributes",
    [
        {"GridFrameOffsetVector": list(range(0, -24, -4)), "ImageOrientationPatient": AXIAL},
        {"SpacingBetweenSlices": -4, "DetectorInformationSequence": [make_item(ImageOrientationPatient=AXIAL)]},
    ],
    ids=["dose", "nuclear medicine"],
)
def test_frames_with_one_position_follow_the_declared_step(tmp_path, attributes):
    plane = {"ImagePositionPatient": [5, -7, 0], "PixelSpacing": [0.5, 0.75]}
    scan = read_scan(save_frames(tmp_path / "a.dcm", VOLUME, **plane, **attributes))
    assert np.array_equal(get_volume(scan), VOLUME)
    assert np.allclose(scan.affine, SERIES_AFFINE * [1, 1, -1, 1])


def test_enhanced_frames_are_sorted_and_rescaled(tmp_path):
    order = [0, 2, 4, 1, 3, 5]
    frame_groups = [
        make_position(4 * index) | {"PixelValueTransformation": {"RescaleSlope": index + 1, "RescaleIntercept": -9}}
        for index in order
    ]
    scan = read_scan(save_enhanced(tmp_path / "a.dcm", VOLUME[order], frame_groups))
    assert np.array_equal(scan.pixels[..., 0], VOLUME.T * np.arange(1, 7) - 9)
    assert np.allclose(scan.affine, SERIES_AFFINE)
    assert not scan.is_time_series


@pytest.mark.parametrize(
    ("heights", "groups", "message"),
    [
        (range(6), {"PlaneOrientation": {"ImageOrientationPatient": CORONAL}}, "not parallel"),
        (range(6), {"PixelMeasures": {"PixelSpacing": [1, 1]}}, "differ in PixelSpacing"),
        (range(6), {"FrameContent": {"TemporalPositionIndex": 2}}, "several time points"),
        ([0, 1, 2] * 2, {"FrameContent": {"StackID": "2"}}, "several stacks"),
        ([0, 1, 2] * 2, {"MREcho": {"EffectiveEchoTime": 20}}, "several echoes"),
        ([0] * 6, {"MREcho": {"EffectiveEchoTime": 20}}, "several echoes"),
    ],
)
def test_enhanced_frames_of_different_volumes_are_refused(tmp_path, heights, groups, message):
    frame_groups = [make_position(height) | (groups if index > 2 else {}) for index, height in enumerate(heights)]
    with pytest.raises(InputError, match=message):
        read_scan(save_enhanced(tmp_path / "a.dcm", VOLUME, frame_groups))


@pytest.mark.parametrize(
    ("attributes", "expected_spacing"),
    [
        ({"SequenceOfUltrasoundRegions": [make_region(0.02, 0.03)]}, (0.3, 0.2)),
        ({"SequenceOfUltrasoundRegions": [make_region(0.5, 0.1, 2, 4), make_region(0.02, 0.02)]}, (0.2, 0.2)),
        ({"SequenceOfUltrasoundRegions": [make_region(0.02, 0.02), make_region(0.04, 0.04)]}, None),
        ({"ImagerPixelSpacing": [0.1, 0.15]}, (0.1, 0.15)),
        ({"ImagerPixelSpacing": [0.1, 0.1], "PixelSpacing": [0.08, 0.08]}, (0.08, 0.08)),
        ({"PixelSpacing": [0, 0]}, None),
        ({}, None),
    ],
)
def test_2d_image_has_its_declared_spacing_in_millimeters(tmp_path, attributes, expected_spacing):
    scan = read_scan(save_frames(tmp_path / "a.dcm", GRAY[:1], **ULTRASOUND, **attributes))
    mask_scan = read_scan(write_scan(tmp_path / "mask", GRAY[:1, ..., None], scan))
    assert not scan.geometry.has_orientation
    if expected_spacing is None:
        assert scan.spacing is None
    else:
        assert scan.spacing[1:] == pytest.approx(expected_spacing)
        assert mask_scan.spacing[1:] == pytest.approx(expected_spacing)
    assert np.array_equal(align_labels(mask_scan.pixels[..., 0], mask_scan, scan, 0), GRAY[:1])


@pytest.mark.parametrize("column_count", [10, 12])
def test_label_drawn_over_displayed_image_matches_by_index(tmp_path, column_count):
    pixels = GRAY[:1, :, :column_count]
    scan = read_scan(save_frames(tmp_path / "a.dcm", pixels, ImagerPixelSpacing=[0.1, 0.3]))
    label_scan = Scan(tmp_path / "a.png", pixels[..., None], is_2d=True)
    assert np.array_equal(scan.reorient_to_slices(scan.pixels)[..., 0], pixels)
    assert np.array_equal(align_labels(pixels, label_scan, scan, 0), pixels)


@pytest.mark.parametrize(("dtype", "bit_count"), [(np.uint16, 12), (np.int16, 16)])
def test_monochrome1_is_inverted_as_in_simpleitk(tmp_path, dtype, bit_count):
    path = save_frames(
        tmp_path / "a.dcm",
        VOLUME[:1].astype(dtype),
        PhotometricInterpretation="MONOCHROME1",
        BitsStored=bit_count,
        RescaleSlope=2,
        RescaleIntercept=-5,
    )
    assert np.array_equal(get_volume(read_scan(path)), sitk.GetArrayFromImage(sitk.ReadImage(path)))


def test_palette_is_applied(tmp_path):
    palette = np.random.default_rng(0).integers(0, 2**16, (256, 3)).astype(np.uint16)
    attributes = {"PhotometricInterpretation": "PALETTE COLOR"}
    for color, values in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        attributes[f"{color}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        attributes[f"{color}PaletteColorLookupTableData"] = values.tobytes()
    scan = read_scan(save_frames(tmp_path / "a.dcm", GRAY[:1], **attributes))
    assert np.array_equal(scan.reorient_to_slices(scan.pixels), palette[GRAY[:1]] >> 8)


@pytest.mark.parametrize("encoding", ["planar", "ybr", "jpeg"])
def test_color_encodings_give_rgb(tmp_path, encoding):
    rgb = np.full((2, 8, 16, 3), (200, 30, 30), np.uint8)
    attributes = {
        "planar": {"PlanarConfiguration": 1, "PixelData": np.moveaxis(rgb, -1, 1).tobytes()},
        "ybr": {"PhotometricInterpretation": "YBR_FULL", "PixelData": bytes([81, 99, 213]) * (rgb.size // 3)},
        "jpeg": {
            "syntax": uid.JPEGBaseline8Bit,
            "PhotometricInterpretation": "YBR_FULL_422",
            "PixelData": encaps.encapsulate([imagecodecs.jpeg8_encode(frame, level=100) for frame in rgb]),
        },
    }[encoding]
    scan = read_scan(save_frames(tmp_path / "a.dcm", rgb, **attributes))
    assert np.allclose(scan.reorient_to_slices(scan.pixels), rgb, atol=2)
    assert scan.is_lossy == (encoding == "jpeg")


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_signed_pixels_compressed_by_simpleitk_are_read(tmp_path, compressor):
    pixels = np.tile(VOLUME[:1].astype(np.int16) - 500, (1, 8, 8))
    sitk.WriteImage(sitk.GetImageFromArray(pixels), tmp_path / "a.dcm", useCompression=True, compressor=compressor)
    assert b"1.2.840.10008.1.2.4." in (tmp_path / "a.dcm").read_bytes()
    assert np.array_equal(get_volume(read_scan(tmp_path / "a.dcm")), pixels)


def test_jpeg_ls_frames_are_sign_extended_from_their_stored_bits(tmp_path):
    pixels = VOLUME.astype(np.int16) - 500
    codestreams = [imagecodecs.jpegls_encode(frame.view(np.uint16) & 0xFFF) for frame in pixels]
    path = save_frames(
        tmp_path / "a.dcm", pixels, syntax=uid.JPEGLSLossless, BitsStored=12, PixelData=encaps.encapsulate(codestreams)
    )
    assert np.array_equal(get_volume(read_scan(path)), pixels)


def test_file_without_preamble_and_meta_information_is_read(tmp_path):
    path = save_frames(tmp_path / "a.dcm", VOLUME[:1], syntax=uid.ImplicitVRLittleEndian)
    content = path.read_bytes()
    path.write_bytes(content[144 + int.from_bytes(content[140:144], "little") :])
    assert np.array_equal(get_volume(read_scan(path)), VOLUME[:1])


def test_video_transfer_syntax_is_refused_by_name(tmp_path):
    path = save_frames(tmp_path / "a.dcm", GRAY, syntax=uid.MPEG4HP41, PixelData=encaps.encapsulate([b"00"]))
    with pytest.raises(InputError, match="compressed as MPEG-4"):
        read_scan(path)


@pytest.mark.parametrize(
    "attributes", [{"Rows": 60000, "Columns": 60000}, {"NumberOfFrames": 2**31 - 1}, {"NumberOfFrames": 2_000_000}]
)
def test_oversized_header_is_refused_before_decoding(tmp_path, attributes):
    with pytest.raises(InputError, match="exceeds the limit"):
        read_scan(save_frames(tmp_path / "a.dcm", GRAY[:1], **attributes))


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode),
    ],
)
def test_codestream_larger_than_its_header_is_refused(tmp_path, syntax, encode):
    pixel_data = encaps.encapsulate([encode(np.zeros((200, 200), np.uint8))])
    with pytest.raises(InputError, match="malformed"):
        read_scan(save_frames(tmp_path / "a.dcm", GRAY[:1], syntax=syntax, PixelData=pixel_data))


def test_patient_key_is_equal_only_for_equal_ids(tmp_path):
    series_key = dicom.read_patient_key(save_series(tmp_path / "series", PatientID="MRN4711"))
    keys = [
        dicom.read_patient_key(save_frames(tmp_path / "a.dcm", GRAY, PatientID=patient_id))
        for patient_id in ("MRN4711", "MRN4712", "", None)
    ]
    assert series_key == keys[0] != keys[1]
    assert keys[2:] == ["", ""]
    assert "MRN" not in series_key


def test_identifiers_reach_neither_scan_nor_mask_nor_message(tmp_path):
    identifiers = {"PatientID": "MRN4711", "PatientName": "MRN4711^Ann"}
    scan = read_scan(save_series(tmp_path / "series", **identifiers))
    mask_path = write_scan(tmp_path / "mask", np.zeros((*scan.shape, 1), np.uint8), scan)
    assert "MRN" not in repr(scan)
    assert b"MRN" not in nibabel.load(mask_path).header.binaryblock

    path = save_frames(tmp_path / "a.dcm", GRAY, NumberOfFrames=1234567, **identifiers)
    path.write_bytes(path.read_bytes().replace(b"1234567", identifiers["PatientID"].encode()))
    with pytest.raises(InputError) as error:
        read_scan(path)
    assert "MRN" not in "".join(traceback.format_exception(error.value))
