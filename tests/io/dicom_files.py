"""Writers of small DICOM files, which work with pydicom 2 and 3."""

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

AXIAL = [1, 0, 0, 0, 1, 0]
CORONAL = [1, 0, 0, 0, 0, -1]
TILTED = [1, 0, 0, 0, 0.96592583, -0.25881905]
VOLUME = np.random.default_rng(0).integers(0, 1000, (6, 10, 12)).astype(np.uint16)  # (Z, Y, X)


def make_item(**attributes):
    """Return a data set with `attributes`, except for those that are None."""
    item = Dataset()
    for keyword, value in attributes.items():
        if value is not None:
            setattr(item, keyword, value)
    return item


def make_groups(**groups):
    """Return an item of functional groups, given each group's attributes by its keyword without "Sequence"."""
    return make_item(**{f"{name}Sequence": [make_item(**attributes)] for name, attributes in groups.items()})


def save_object(path, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """Save a CT object with `attributes`, and return `path`."""
    defaults = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": "1.2.3",
        "Modality": "CT",
    }
    dataset = make_item(**defaults | attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    path.parent.mkdir(parents=True, exist_ok=True)
    if pydicom.__version__.startswith("2."):
        dataset.is_little_endian = True
        dataset.is_implicit_VR = syntax.is_implicit_VR
        dataset.save_as(path, write_like_original=False)
    else:
        dataset.save_as(path, enforce_file_format=True)
    return path


def save_frames(path, frames, **attributes):
    """Save `frames` (N, H, W) or (N, H, W, 3), and return `path`."""
    is_color = frames.ndim == 4
    pixel_attributes = {
        "NumberOfFrames": len(frames) if len(frames) > 1 else None,
        "Rows": frames.shape[1],
        "Columns": frames.shape[2],
        "SamplesPerPixel": 3 if is_color else 1,
        "PlanarConfiguration": 0 if is_color else None,
        "PhotometricInterpretation": "RGB" if is_color else "MONOCHROME2",
        "BitsAllocated": frames.itemsize * 8,
        "BitsStored": frames.itemsize * 8,
        "HighBit": attributes.get("BitsStored", frames.itemsize * 8) - 1,
        "PixelRepresentation": int(frames.dtype.kind == "i"),
        "PixelData": frames.tobytes(),
    }
    return save_object(path, **pixel_attributes | attributes)


def save_series(directory, volume=VOLUME, heights=None, prefix="", slice_attributes=None, **attributes):
    """Save `volume` (Z, Y, X) under file names that are not in slice order, and return `directory`.

    Args:
        heights: the z coordinate of each slice, by default 4 mm apart.
        slice_attributes: a function from a slice's index to further attributes.
    """
    for index, image_slice in enumerate(volume):
        defaults = {
            "InstanceNumber": index + 1,
            "ImagePositionPatient": [5, -7, 4 * index if heights is None else heights[index]],
            "ImageOrientationPatient": AXIAL,
            "PixelSpacing": [0.5, 0.75],
        }
        overrides = slice_attributes(index) if slice_attributes else {}
        path = directory / f"{prefix}{index % 2}_{index}.dcm"
        save_frames(path, image_slice[None], **defaults | attributes | overrides)
    return directory


def save_enhanced(path, frames, frame_groups, **attributes):
    """Save an enhanced axial MR object, given the arguments of `make_groups` for each frame."""
    shared_groups = make_groups(
        PlaneOrientation={"ImageOrientationPatient": AXIAL}, PixelMeasures={"PixelSpacing": [0.5, 0.75]}
    )
    defaults = {
        "SOPClassUID": uid.EnhancedMRImageStorage,
        "Modality": "MR",
        "SharedFunctionalGroupsSequence": [shared_groups],
        "PerFrameFunctionalGroupsSequence": [make_groups(**groups) for groups in frame_groups],
    }
    return save_frames(path, frames, **defaults | attributes)


def make_position(height):
    """Return the functional group of a frame of `save_series` at the z coordinate `height`."""
    return {"PlanePosition": {"ImagePositionPatient": [5, -7, height]}}


def save_binary_segmentation(path, name_to_mask, step=4, orientation=AXIAL, **pixel_measures):
    """Save masks (Z, Y, X) on the grid of `save_series`, from the last slice to the first and without empty frames."""
    frames = []
    frame_groups = []
    for number, mask in enumerate(name_to_mask.values(), start=1):
        for index in np.flatnonzero(mask.any((1, 2)))[::-1].tolist():
            frames.append(mask[index])
            segment_group = {"SegmentIdentification": {"ReferencedSegmentNumber": number}}
            frame_groups.append(make_position(step * index) | segment_group)
    shared_groups = make_groups(
        PlaneOrientation={"ImageOrientationPatient": orientation},
        PixelMeasures={"PixelSpacing": [0.5, 0.75], **pixel_measures},
    )
    return save_enhanced(
        path,
        np.array(frames, np.uint8),
        frame_groups,
        SOPClassUID=uid.SegmentationStorage,
        SeriesInstanceUID="1.2.9",
        Modality="SEG",
        SegmentationType="BINARY",
        SegmentSequence=[
            make_item(SegmentNumber=number, SegmentLabel=name) for number, name in enumerate(name_to_mask, start=1)
        ],
        SharedFunctionalGroupsSequence=[shared_groups],
        BitsAllocated=1,
        BitsStored=1,
        PixelData=np.packbits(np.array(frames, bool), bitorder="little").tobytes(),
    )
