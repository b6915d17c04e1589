"""The cases of a data set, independent of its layout on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wsseg.data.labels.encoding import Encoding
from wsseg.data.labels.sources import LabelSource
from wsseg.data.labels.values import LabelValue
from wsseg.io.formats import read_scan
from wsseg.io.formats.channel_files import ChannelFiles, list_channel_paths
from wsseg.io.scan import Scan

LabelKind = Literal["scribbles", "mask"]  # the names of the attributes of `Case` that hold a `LabelSource`


@dataclass(frozen=True)
class Case:
    """One 2D image or volume, with its labels.

    Attributes:
        image: a file, a DICOM series' directory, or `ChannelFiles`.
        group: the patient or video. A split never divides a group between training and held-out cases.
        fold: the published fold in which the case is held out, if any.
        test_set: the name of the official test set that contains the case, if any. Such a case is never trained on.
        slice_axis: the array axis that indexes the slices, or None to derive it from the file.
        phase: the cardiac phase, "ED" (end-diastole) or "ES" (end-systole).
    """

    name: str
    image: Path
    group: str
    scribbles: LabelSource | None = None
    mask: LabelSource | None = None
    fold: int | None = None
    test_set: str | None = None
    slice_axis: int | None = None
    phase: str | None = None

    def get_paths(self, label_kind: LabelKind) -> list[Path]:
        """Return the paths of the image's files, followed by those of the label files of `label_kind`."""
        label_source = getattr(self, label_kind)
        label_paths = label_source.paths if label_source else ()
        return [*list_channel_paths(self.image), *label_paths]

    def read_image(self) -> Scan:
        """Read the image, sliced along `slice_axis`."""
        return read_scan(self.image, slice_axis=self.slice_axis)


@dataclass(frozen=True)
class DatasetManifest:
    """The cases that a layout reader found in the directory `root`.

    Attributes:
        layout: the display name of the layout.
        error_messages: the reader's errors. Validation raises them together with the errors in the files' contents.
        grouping: a description of what `Case.group` identifies.
        allows_missing_classes: whether a class may be absent from the training cases without being an error.
        has_model_labels: whether some labels are predictions of wsseg, which the user has explicitly allowed.
        cavity_class_names: the names of the classes that have an ejection fraction.
        notices: what `check` and each training report without failing, such as a skipped file with the reason.
        channel_names: the name of each channel of the images, such as "CT" or "FLAIR", if the data set declares them.
    """

    layout: str
    root: Path
    cases: list[Case]
    encoding: Encoding
    error_messages: Sequence[str] = ()
    grouping: str = "patient"
    allows_missing_classes: bool = False
    has_model_labels: bool = False
    cavity_class_names: Sequence[str] = ()
    notices: Sequence[str] = ()
    channel_names: Sequence[str] = ()

    @property
    def slice_axis(self) -> int | None:
        """The `slice_axis` that all cases have."""
        return self.cases[0].slice_axis

    def count_channel_files(self) -> int:
        """Return the number of files in which a model of this data set takes a case's channels, or 0 for none.

        Numbered files are never the channels of a gray or an RGB image, unless the data set's own are.
        """
        case = next((case for case in self.cases if isinstance(case.image, ChannelFiles)), self.cases[0])
        if isinstance(case.image, ChannelFiles):
            return case.image.file_count
        scan = case.read_image()
        is_rgb = scan.channel_count == 3 and (scan.is_2d or scan.is_time_series)
        return 0 if scan.channel_count == 1 or is_rgb else scan.channel_count

    @property
    def class_names(self) -> list[str]:
        """The name of each class, by class index."""
        return list(self.encoding.classes)

    @property
    def class_values(self) -> list[LabelValue]:
        """The value of each class in label files, by class index."""
        return list(self.encoding.classes.values())
