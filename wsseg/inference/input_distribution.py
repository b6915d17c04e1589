"""Detecting an input that is unlike the training images, whatever the network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsseg.inference.texture import compute_texture_features, sample_patches
from wsseg.transforms.scan_view import ScanView

FEATURE_NOISE = 0.05  # a standard deviation that is added to each feature's, so that the covariance is invertible
DISTANCE_QUANTILE = 0.95  # of the leave-one-out distances; the maximum would let one unusual case hide all others
DISTANCE_MARGIN = 1.3
# The distance limit is at least MIN_DISTANCE_LIMIT + SINGLE_CASE_MARGIN / case count, since few cases underestimate
# the variation between cases.
MIN_DISTANCE_LIMIT = 0.8
SINGLE_CASE_MARGIN = 1.6
MAX_SIZE_FACTOR = 2.0  # beyond the training images' range, for both the pixel size and the field of view
MAX_VALUE_FACTOR = 4.0  # beyond the range of the training images' maxima
OVERVIEW_PIXEL_COUNT = 2**20

type Interval = tuple[float, float]


@dataclass(frozen=True)
class ScanSummary:
    """What is compared of one scan.

    Attributes:
        features: (C, patches, F), from `compute_texture_features`.
        min_value, max_value: in the scan's units.
        pixel_size, field_of_view: geometric means over rows and columns, in mm, if the scan declares a spacing.
    """

    features: np.ndarray
    min_value: float
    max_value: float
    pixel_size: float | None
    field_of_view: float | None

    @classmethod
    def from_view(cls, view: ScanView) -> ScanSummary:
        """Return the summary of the scan of `view`."""
        scan = view.scan
        pixels = scan.read_overview(OVERVIEW_PIXEL_COUNT)
        pixel_size = field_of_view = None
        if scan.spacing:
            pixel_size = float(np.sqrt(scan.spacing[1] * scan.spacing[2]))
            field_of_view = pixel_size * float(np.sqrt(scan.shape[1] * scan.shape[2]))
        features = compute_texture_features(sample_patches(view))
        return cls(features, float(pixels.min()), float(pixels.max()), pixel_size, field_of_view)


@dataclass(frozen=True)
class FeatureGaussian:
    """A Gaussian distribution of patch features for each channel: `means` (C, F) and `covariances` (C, F, F)."""

    means: list[list[float]]
    covariances: list[list[list[float]]]

    @classmethod
    def fit_summaries(cls, summaries: Sequence[ScanSummary]) -> FeatureGaussian:
        """Return the distribution of all patches of `summaries`."""
        features = np.concatenate([summary.features for summary in summaries], axis=1)
        noise_covariance = FEATURE_NOISE**2 * np.eye(features.shape[2])
        return cls(features.mean(1).tolist(), [(np.cov(rows.T) + noise_covariance).tolist() for rows in features])

    def compute_distance(self, summary: ScanSummary) -> float:
        """Return the Mahalanobis distance of the mean patch of `summary`, as a root mean square over the features."""
        offsets = (summary.features.mean(1) - self.means)[..., None]
        return float(np.sqrt(np.mean(offsets * np.linalg.solve(self.covariances, offsets))))


@dataclass(frozen=True)
class InputDistribution:
    """Statistics over all training images, which contain no pixel and no value of a single patch.

    Attributes:
        distance_limit: the largest distance from `gaussian` that is accepted.
        max_values, pixel_sizes, fields_of_view: the range of each attribute of `ScanSummary`.
    """

    gaussian: FeatureGaussian
    distance_limit: float
    max_values: Interval
    pixel_sizes: Interval | None
    fields_of_view: Interval | None

    @classmethod
    def fit_summaries(cls, summaries: Sequence[ScanSummary]) -> InputDistribution:
        """Return the distribution of one or more training images."""
        distance_limit = MIN_DISTANCE_LIMIT + SINGLE_CASE_MARGIN / len(summaries)
        if len(summaries) > 1:
            distances = [
                FeatureGaussian.fit_summaries([*summaries[:index], *summaries[index + 1 :]]).compute_distance(summary)
                for index, summary in enumerate(summaries)
            ]
            distance_limit = max(distance_limit, DISTANCE_MARGIN * float(np.quantile(distances, DISTANCE_QUANTILE)))
        max_values = [summary.max_value for summary in summaries]
        return cls(
            FeatureGaussian.fit_summaries(summaries),
            distance_limit,
            (min(max_values), max(max_values)),
            _find_interval([summary.pixel_size for summary in summaries]),
            _find_interval([summary.field_of_view for summary in summaries]),
        )

    def describe_anomaly(self, summary: ScanSummary) -> str | None:
        """Return how the scan of `summary` differs from the training images, or None if it is like them."""
        if summary.min_value == summary.max_value:
            return f"it is blank, with the value {summary.max_value:g} throughout"
        # A finer scan of the same object changes only the pixel size, and a crop only the field of view.
        if (
            self.pixel_sizes
            and _is_outlier(summary.pixel_size, self.pixel_sizes, MAX_SIZE_FACTOR)
            and _is_outlier(summary.field_of_view, self.fields_of_view, MAX_SIZE_FACTOR)
        ):
            return (
                f"its pixels measure {summary.pixel_size:.3g} mm instead of {_format_interval(self.pixel_sizes)} mm, "
                "which suggests another scale or a wrong spacing in its header"
            )
        distance = self.gaussian.compute_distance(summary)
        if distance <= self.distance_limit:
            return None
        # Values alone are no anomaly, since the normalization may remove their scale.
        if _is_outlier(summary.max_value, self.max_values, MAX_VALUE_FACTOR):
            return (
                f"its values reach {summary.max_value:g} instead of {_format_interval(self.max_values)}, "
                "which suggests another bit depth or modality"
            )
        return (
            f"its intensities and textures are at the distance {distance:.2f}, above the limit of "
            f"{self.distance_limit:.2f}, which suggests another modality, contrast or scale"
        )


def _find_interval(values: Sequence[float | None]) -> Interval | None:
    known_values = [value for value in values if value is not None]
    return (min(known_values), max(known_values)) if known_values else None


def _is_outlier(value: float | None, interval: Interval | None, factor: float) -> bool:
    return value is not None and interval is not None and not interval[0] / factor <= value <= interval[1] * factor


def _format_interval(interval: Interval) -> str:
    return " to ".join(dict.fromkeys(f"{bound:.5g}" for bound in interval))
