import numpy as np
import pandas as pd
import pytest

from wsseg.evaluation.cardiac import compute_agreement, compute_cardiac_measures


def test_cardiac_measures_return_zero_ejection_fraction_for_undetected_cavity():
    volumes = {"phase": ["ED", "ES"], "volume_ml": [0.0, 0.0], "true_volume_ml": [100.0, 40.0]}
    measures = compute_cardiac_measures(pd.DataFrame({"set": "s", "class": "lv", "group": "a", **volumes}), ["lv"])
    assert measures.loc["s", "lv", "ejection fraction (%)", "a"].tolist() == pytest.approx([0, 60])


def test_agreement_returns_bias_as_predicted_minus_true():
    predicted_volumes = [11.0, 22.0, 46.0]
    true_volumes = [10.0, 20.0, 40.0]
    index = pd.MultiIndex.from_tuples([("s", "lv", "ED volume (ml)")] * 3, names=["set", "class", "measure"])
    statistics = compute_agreement(pd.DataFrame({"predicted": predicted_volumes, "true": true_volumes}, index))
    correlation = np.corrcoef(predicted_volumes, true_volumes)[0, 1]
    expected = {"patients": 3, "bias": 3, "sd": np.sqrt(7), "correlation": correlation}
    assert statistics.iloc[0].to_dict() == pytest.approx(expected)
