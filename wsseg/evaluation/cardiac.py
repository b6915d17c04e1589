"""The ACDC challenge's tables: metrics for each cardiac phase, volumes and ejection fraction."""

from collections.abc import Sequence

import pandas as pd

from wsseg.evaluation.tables import average_metrics

PHASES = ["ED", "ES"]  # end-diastole and end-systole


def has_phases(metrics: pd.DataFrame) -> bool:
    """Return whether `metrics` has the columns `phase` and `volume_ml`, which this module requires."""
    return {"phase", "volume_ml"} <= set(metrics)


def average_by_phase(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the mean Dice, HD95 and Hausdorff distance, and the number of misses, for each set, class and phase."""
    return average_metrics(metrics, ["set", "class", "phase"]).filter(["dice", "hd95", "hausdorff", "misses"])


def compute_cardiac_measures(metrics: pd.DataFrame, cavity_class_names: Sequence[str]) -> pd.DataFrame:
    """Return each class's volumes in ml and, for the classes in `cavity_class_names`, the ejection fraction in %.

    The index is (set, class, measure, group), and the columns are `predicted` and `true`.
    """
    volumes = metrics.groupby(["set", "class", "group", "phase"])[["volume_ml", "true_volume_ml"]].mean()
    measures = {
        "predicted": _compute_measures(volumes.volume_ml, cavity_class_names),
        "true": _compute_measures(volumes.true_volume_ml, cavity_class_names),
    }
    return pd.DataFrame(measures).dropna().reorder_levels(["set", "class", "measure", "group"])


def compute_agreement(measures: pd.DataFrame) -> pd.DataFrame:
    """Return, over patients, the mean and standard deviation of `predicted - true`, and Pearson's correlation."""
    return measures.groupby(["set", "class", "measure"]).apply(_compute_error_statistics).astype({"patients": int})


def _compute_measures(volumes: pd.Series, cavity_class_names: Sequence[str]) -> pd.Series:
    phase_volumes = volumes.unstack("phase").reindex(columns=PHASES)
    is_cavity = phase_volumes.index.get_level_values("class").isin(cavity_class_names)
    ejection_fraction = 100 * (1 - phase_volumes.ES / phase_volumes.ED)
    # An undetected cavity counts as 0%. NaN would exclude the patient, and understate the error.
    ejection_fraction = ejection_fraction.mask(phase_volumes.ED == 0, 0)
    measures = {
        "ED volume (ml)": phase_volumes.ED,
        "ES volume (ml)": phase_volumes.ES,
        "ejection fraction (%)": ejection_fraction.where(is_cavity),
    }
    return pd.concat(measures, names=["measure"])


def _compute_error_statistics(measures: pd.DataFrame) -> pd.Series:
    errors = measures.predicted - measures.true
    correlation = measures.corr().iloc[0, 1]
    return pd.Series({"patients": len(errors), "bias": errors.mean(), "sd": errors.std(), "correlation": correlation})
