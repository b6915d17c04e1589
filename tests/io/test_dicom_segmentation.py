import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.io.dicom_files import (
    TILTED,
    VOLUME,
    make_item,
    save_binary_segmentation,
    save_enhanced,
    save_frames,
    save_series,
)
from wsseg.data.labels import IGNORE
from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.sources import LabelFile
from wsseg.errors import InputError
from wsseg.io.formats import read_scan

ENCODING = Encoding({"background": 0, "lesion": 1, "organ": 2})
SOURCE_ATTRIBUTES = {
    "PatientID": "P1",
    "PatientName": "A^B",
    "PatientBirthDate": "",
    "PatientSex": "",
    "StudyInstanceUID": "1.2",
    "StudyID": "1",
    "StudyDate": "",
    "StudyTime": "",
    "AccessionNumber": "",
}


def make_box(slice_indices, rows=slice(2, 8), columns=slice(1, 6), shape=VOLUME.shape):
    mask = np.zeros(shape, bool)
    mask[slice_indices, rows, columns] = True
    return mask


def read_labels(path, image_path, is_dense=True):
    return LabelFile(path, ENCODING, is_dense).read_labels(read_scan(image_path))


def save_with_highdicom(path, source_paths, class_indices, segmentation_type, **options):
    """Save the classes organ and lesion, numbered in this order, unlike in `ENCODING`."""
    highdicom = pytest.importorskip("highdicom")
    code = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    masks = np.stack([class_indices == 2, class_indices == 1], axis=-1)
    highdicom.seg.Segmentation(
        source_images=[pydicom.dcmread(source_path) for source_path in source_paths],
        pixel_array=np.where(masks, 0.8, 0.2 * masks[..., ::-1]) if segmentation_type == "FRACTIONAL" else masks,
        segmentation_type=segmentation_type,
        segment_descriptions=[
            highdicom.seg.SegmentDescription(number, name, code, code, "MANUAL")
            for number, name in enumerate(["organ", "lesion"], start=1)
        ],
        series_instance_uid="1.2.9",
        series_number=2,
        sop_instance_uid="1.2.9.1",
        instance_number=1,
        manufacturer="a",
        manufacturer_model_name="a",
        software_versions="1",
        device_serial_number="1",
        **options,
    ).save_as(path)
    return path


@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("omit_empty_frames", [True, False])
def test_highdicom_segmentation_lands_on_its_source(tmp_path, segmentation_type, omit_empty_frames):
    volume = VOLUME[:, :9, :11]  # bit-packed frames of 99 pixels do not end at byte boundaries
    series = save_series(tmp_path / "series", volume, FrameOfReferenceUID="1.4", SliceThickness=4, **SOURCE_ATTRIBUTES)
    source_paths = sorted(series.iterdir(), key=lambda path: path.name[2:])
    class_indices = 2 * make_box([1, 4], shape=volume.shape) + make_box([2], shape=volume.shape)
    path = save_with_highdicom(
        tmp_path / "seg.dcm", source_paths, class_indices, segmentation_type, omit_empty_frames=omit_empty_frames
    )
    assert read_scan(path, "label").segments == [("organ", 1), ("lesion", 2)]
    assert np.array_equal(read_labels(path, series), class_indices)
    assert np.array_equal(read_labels(path, series, is_dense=False), np.where(class_indices, class_indices, IGNORE))


def test_highdicom_segmentation_of_2d_image_matches_by_index(tmp_path):
    image_path = save_frames(
        tmp_path / "a.dcm", VOLUME[:1], SOPClassUID=uid.UltrasoundImageStorage, Modality="US", **SOURCE_ATTRIBUTES
    )
    class_indices = (make_box([0]) + 2 * make_box([0], rows=9))[:1]
    path = save_with_highdicom(tmp_path / "seg.dcm", [image_path], class_indices, "BINARY")
    assert np.array_equal(read_labels(path, image_path), class_indices)


def test_segmentation_of_cine_loop_follows_referenced_frame_numbers(tmp_path):
    mask = make_box([1, 5])
    frame_groups = [
        {
            "DerivationImage": {"SourceImageSequence": [make_item(ReferencedFrameNumber=number)]},
            "SegmentIdentification": {"ReferencedSegmentNumber": 1},
        }
        for number in (6, 2)
    ]
    path = save_enhanced(
        tmp_path / "seg.dcm",
        mask[[5, 1]] * np.uint8(255),
        frame_groups,
        SOPClassUID=uid.SegmentationStorage,
        SegmentationType="FRACTIONAL",
        MaximumFractionalValue=255,
        SegmentSequence=[make_item(SegmentNumber=1, SegmentLabel="lesion")],
        SharedFunctionalGroupsSequence=None,
    )
    assert np.array_equal(read_labels(path, save_frames(tmp_path / "a.dcm", VOLUME, FrameTime=33)), mask)


@pytest.mark.parametrize(
    ("slice_indices", "pixel_measures"),
    [
        ([1, 3, 5], {"SpacingBetweenSlices": 4}),
        ([1, 5], {"SliceThickness": 4}),
        ([1, 2, 5], {"SliceThickness": 7}),
        ([0, 2, 5], {}),
        ([3], {"SpacingBetweenSlices": 4}),
    ],
)
def test_omitted_frames_are_empty(tmp_path, slice_indices, pixel_measures):
    mask = make_box(slice_indices)
    path = save_binary_segmentation(tmp_path / "seg.dcm", {"organ": mask}, **pixel_measures)
    assert np.array_equal(read_labels(path, save_series(tmp_path / "series")), 2 * mask)


def test_segmentation_of_tilted_series_lands_on_its_slices(tmp_path):
    mask = make_box([2, 5])
    path = save_binary_segmentation(tmp_path / "seg.dcm", {"organ": mask}, orientation=TILTED, SliceThickness=4)
    assert np.array_equal(read_labels(path, save_series(tmp_path / "series", ImageOrientationPatient=TILTED)), 2 * mask)


@pytest.mark.parametrize("names", [("organ", "lesion"), ("lesion", "organ")])
def test_nested_segment_wins_in_masks_and_is_unlabeled_in_scribbles(tmp_path, names):
    masks = {"organ": make_box([1, 2, 3]), "lesion": make_box([2], slice(3, 5), slice(2, 4))}
    path = save_binary_segmentation(tmp_path / "seg.dcm", {name: masks[name] for name in names})
    series = save_series(tmp_path / "series")
    assert np.array_equal(read_labels(path, series), np.where(masks["lesion"], 1, 2 * masks["organ"]))
    assert np.array_equal(read_labels(path, series, False), np.where(masks["organ"] & ~masks["lesion"], 2, IGNORE))


def test_segmentation_with_oversized_extent_is_refused(tmp_path):
    path = save_binary_segmentation(tmp_path / "a.dcm", {"organ": make_box([0, 5])}, step=1e6, SpacingBetweenSlices=1)
    with pytest.raises(InputError, match="exceeds the limit"):
        read_scan(path, "label")


def test_segmentation_with_too_many_segments_is_refused(tmp_path):
    path = save_binary_segmentation(tmp_path / "a.dcm", {f"cell {index}": make_box([0]) for index in range(251)})
    with pytest.raises(InputError, match="251 segments"):
        read_scan(path, "label")
