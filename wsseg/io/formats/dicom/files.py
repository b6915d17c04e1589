"""Reading the header of one DICOM file, and classifying the object in it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from wsseg.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.uid import UID

PREAMBLE_BYTES = 128
MAGIC_BYTES = b"DICM"
DEFERRED_ELEMENT_BYTES = 4096  # a longer element, such as the pixel data, is read on its first use
PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
DICOMDIR_SOP_CLASS = "1.2.840.10008.1.3.10"
SEGMENTATION_SOP_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")


class ObjectKind(Enum):
    """What a DICOM file contains."""

    IMAGE = auto()
    SEGMENTATION = auto()
    NON_IMAGE = auto()  # such as a structure set, a report, a presentation state or a DICOMDIR


@dataclass(frozen=True, eq=False)
class DicomFile:
    """A file and its parsed header. `dataset` identifies the patient, so it must not leave this package."""

    path: Path
    kind: ObjectKind
    dataset: Dataset = field(repr=False)

    @property
    def frame_count(self) -> int:
        """The number of frames that the header declares."""
        return int(self.dataset.get("NumberOfFrames") or 1)

    @property
    def sop_class_name(self) -> str:
        """The standard's name of the kind of object, such as "RT Structure Set Storage"."""
        sop_class = _get_sop_class(self.dataset)
        return sop_class.name if sop_class.keyword else "a private object"

    @property
    def patient_id(self) -> bytes:
        """The undecoded PatientID, as pydicom logs any value that fails its validation."""
        element = self.dataset.get_item("PatientID") if "PatientID" in self.dataset else None
        return bytes(element.value or b"").strip(b" \0") if element else b""


def is_dicom(path: Path) -> bool:
    """Return whether `path` is a DICOM file other than DICOMDIR, by its suffix or its magic bytes."""
    if not path.is_file() or path.name == "DICOMDIR":
        return False
    if path.suffix.lower() == ".dcm":
        return True
    with path.open("rb") as file:
        return file.read(PREAMBLE_BYTES + len(MAGIC_BYTES))[PREAMBLE_BYTES:] == MAGIC_BYTES


def list_dicom_paths(directory: Path) -> Iterator[Path]:
    """Yield the DICOM files of `directory` that are not hidden, sorted by name."""
    return (path for path in sorted(directory.iterdir()) if not path.name.startswith(".") and is_dicom(path))


@contextmanager
def convert_parser_errors(path: Path) -> Iterator[None]:
    """Convert exceptions to an `InputError` about `path`, and ignore pydicom's warnings. Both can quote the header."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else "truncated or malformed DICOM"
        raise InputError(f"{path} cannot be read ({reason}). Copy or export it again.") from None


def read_file(path: Path) -> DicomFile:
    """Parse the header of `path`, or raise `InputError` if the file is damaged."""
    import pydicom

    with convert_parser_errors(path):
        # `force` accepts a file without a preamble.
        dataset = pydicom.dcmread(str(path), defer_size=DEFERRED_ELEMENT_BYTES, force=True)
        return DicomFile(path, _classify_object(dataset), dataset)


def _get_sop_class(dataset: Dataset) -> UID:
    from pydicom.uid import UID

    return UID(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or "")


def _classify_object(dataset: Dataset) -> ObjectKind:
    """Return the kind of `dataset`, or raise `ValueError` if it ends early, which pydicom does not report."""
    sop_class = _get_sop_class(dataset)
    is_segmentation = sop_class in SEGMENTATION_SOP_CLASSES
    if any(keyword in dataset for keyword in PIXEL_DATA_KEYWORDS):
        return ObjectKind.SEGMENTATION if is_segmentation else ObjectKind.IMAGE
    requires_pixel_data = is_segmentation or "Image Storage" in sop_class.name
    if sop_class == DICOMDIR_SOP_CLASS or ("SOPInstanceUID" in dataset and not requires_pixel_data):
        return ObjectKind.NON_IMAGE
    raise ValueError("The pixel data is missing.")
