"""The attributes of each frame, wherever the kind of DICOM object stores them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wsseg.io.formats.dicom.files import DicomFile, convert_parser_errors

if TYPE_CHECKING:
    from pydicom import Dataset

SPACING_KEYWORDS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")
ULTRASOUND_2D_FORMAT = 1  # of RegionSpatialFormat. The others are M-mode, spectra, waveforms and graphics.
ULTRASOUND_CENTIMETER_UNIT = 3  # of PhysicalUnitsXDirection and PhysicalUnitsYDirection
MILLIMETERS_PER_CENTIMETER = 10


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2D image of a file. A property is None if the header does not declare it.

    Attributes:
        index: of the frame in the file's pixel data.
        functional_groups: the frame's own functional groups, and then the shared ones. Enhanced objects have them.
    """

    file: DicomFile
    index: int
    functional_groups: tuple[Dataset, ...]

    def get_value(self, keyword: str, group_keyword: str = "") -> Any:
        """Return `keyword` from the functional group `group_keyword`, or else from the top level, or else None."""
        datasets = [item for groups in self.functional_groups for item in groups.get(group_keyword) or ()]
        values = (dataset.get(keyword) for dataset in (*datasets, self.file.dataset))
        return next((value for value in values if value not in (None, "")), None)

    def get_number(self, keyword: str, group_keyword: str = "") -> float | None:
        """Return the result of `get_value` as one finite number, or None."""
        vector = _convert_to_vector(self.get_value(keyword, group_keyword), 1)
        return None if vector is None else vector.item()

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of columns and rows."""
        return int(self.file.dataset.Columns), int(self.file.dataset.Rows)

    @property
    def directions(self) -> np.ndarray | None:
        """The LPS unit vectors (2, 3) along which the column index and the row index increase."""
        cosines = self._get_plane_vector("ImageOrientationPatient", "PlaneOrientationSequence", 6)
        if cosines is None:
            return None
        directions = cosines.reshape(2, 3)
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        is_degenerate = abs(directions[0] @ directions[1]) >= lengths.prod() / 2
        return None if is_degenerate else directions / lengths

    @property
    def position(self) -> np.ndarray | None:
        """The LPS coordinates of the first pixel. Unless it has its own, every frame has the file's position."""
        return self._get_plane_vector("ImagePositionPatient", "PlanePositionSequence", 3)

    @property
    def pixel_spacing(self) -> np.ndarray | None:
        """Millimeters between columns and between rows."""
        if self.file.dataset.get("SequenceOfUltrasoundRegions"):
            region_spacing = _find_region_spacing(self.file.dataset.SequenceOfUltrasoundRegions)
            if region_spacing is not None:
                return region_spacing
        for keyword in SPACING_KEYWORDS:
            group_keyword = "PixelMeasuresSequence" if keyword == "PixelSpacing" else "FramePixelDataPropertiesSequence"
            spacing = _convert_to_vector(self.get_value(keyword, group_keyword), 2)
            if spacing is not None and spacing.all():
                return np.abs(spacing[::-1])
        return None

    @property
    def slice_spacing(self) -> float | None:
        """The declared millimeters between slices. It is negative if they are stored against the normal."""
        return self.get_number("SpacingBetweenSlices", "PixelMeasuresSequence") or None

    @property
    def slice_thickness(self) -> float | None:
        """The nominal thickness in millimeters."""
        return abs(self.get_number("SliceThickness", "PixelMeasuresSequence") or 0) or None

    @property
    def rescale(self) -> tuple[float, float]:
        """The slope and intercept that convert stored values to the modality's unit."""
        slope = self.get_number("RescaleSlope", "PixelValueTransformationSequence")
        intercept = self.get_number("RescaleIntercept", "PixelValueTransformationSequence")
        return slope or self.get_number("DoseGridScaling") or 1, intercept or 0

    @property
    def time_point(self) -> tuple[float, ...]:
        """A key that sorts the frames of one position by time."""
        values = (
            self.get_number("TemporalPositionIndex", "FrameContentSequence"),
            self.get_number("TemporalPositionIdentifier"),
            self.get_number("NominalCardiacTriggerDelayTime", "CardiacSynchronizationSequence"),
            self.get_number("TriggerTime"),
        )
        return tuple(value or 0 for value in values)

    @property
    def echo_time(self) -> float | None:
        """The echo time of an MR image, in milliseconds."""
        return self.get_number("EffectiveEchoTime", "MREchoSequence") or self.get_number("EchoTime")

    def _get_plane_vector(self, keyword: str, group_keyword: str, length: int) -> np.ndarray | None:
        value = self.get_value(keyword, group_keyword)
        if value is None and self.file.dataset.get("DetectorInformationSequence"):  # as in nuclear medicine
            value = self.file.dataset.DetectorInformationSequence[0].get(keyword)
        return _convert_to_vector(value, length)


def get_frame(file: DicomFile, index: int = 0) -> Frame:
    """Return the frame `index` of `file`."""
    with convert_parser_errors(file.path):
        per_frame_groups = file.dataset.get("PerFrameFunctionalGroupsSequence")
        shared_groups = file.dataset.get("SharedFunctionalGroupsSequence") or ()
        return Frame(file, index, (per_frame_groups[index], *shared_groups) if per_frame_groups else (*shared_groups,))


def _convert_to_vector(value: Any, length: int) -> np.ndarray | None:
    """Return `value` as `length` finite numbers, or None if it is absent or anything else."""
    try:
        vector = np.array(value, float).ravel()
    except TypeError, ValueError:
        return None
    return vector if len(vector) == length and np.isfinite(vector).all() else None


def _find_region_spacing(regions: list[Dataset]) -> np.ndarray | None:
    """Return the pixel spacing of the 2D regions of an ultrasound image, or None unless they agree on one."""
    deltas = [
        (region.get("PhysicalDeltaX") or 0, region.get("PhysicalDeltaY") or 0)
        for region in regions
        if region.get("RegionSpatialFormat", ULTRASOUND_2D_FORMAT) == ULTRASOUND_2D_FORMAT
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == ULTRASOUND_CENTIMETER_UNIT
    ]
    spacings = np.abs(deltas) * MILLIMETERS_PER_CENTIMETER
    return spacings[0] if deltas and spacings.all() and np.allclose(spacings, spacings[0], rtol=1e-3) else None
