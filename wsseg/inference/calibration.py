"""What a run measures on its training cases, to adjust its predictions and report how reliable they are."""

from dataclasses import dataclass

from pydantic import PositiveFloat, TypeAdapter, ValidationError

from wsseg.errors import InputError
from wsseg.inference.input_distribution import InputDistribution, ScanSummary
from wsseg.io.discovery import PathLike
from wsseg.run_directory import RunDirectory
from wsseg.transforms.scan_view import ScanView


@dataclass(frozen=True)
class Calibration:
    """The content of a run's `models/calibration.json`. Its defaults change nothing.

    Attributes:
        temperature: as in `apply_temperature`.
        allows_refinement: whether the `RefinementTrial` passed. No other attribute changes a mask.
    """

    temperature: PositiveFloat = 1.0
    input_distribution: InputDistribution | None = None
    allows_refinement: bool = False

    def describe_anomaly(self, view: ScanView) -> str | None:
        """Return how the scan of `view` differs from the training images, or None if no difference is known."""
        if self.input_distribution is None:
            return None
        return self.input_distribution.describe_anomaly(ScanSummary.from_view(view))


def load_calibration(bundle_root: PathLike) -> Calibration:
    """Return the calibration of the run in `bundle_root`, or the default one if it has none."""
    path = RunDirectory.from_path(bundle_root).calibration_path
    if not path.is_file():
        return Calibration()
    try:
        return TypeAdapter(Calibration).validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} cannot be read as a calibration. Copy the run again.") from error
