"""Output names, and `uncertainty.csv` under concurrent updates."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from wsseg.errors import InputError
from wsseg.inference.prediction_directory import MAP_SUFFIXES, PredictionDirectory
from wsseg.inference.uncertainty_table import UncertaintyRow, update_uncertainty_table


def plan_output_stems(directory, file_names):
    input_paths = {}
    for index, file_name in enumerate(file_names):
        name, _, suffix = file_name.rpartition(".")
        input_paths[name] = directory / f"{index}.{suffix}"
        input_paths[name].touch()
    prediction_directory = PredictionDirectory(directory / "out", MAP_SUFFIXES, has_overlays=True, overwrite=True)
    return prediction_directory.plan_output_stems(input_paths)


@pytest.mark.parametrize(
    "file_names",
    [
        ("a.png", "a_confidence.jpg"),
        ("a.nii", "a_overlay.png"),
        ("p/a.png", "P/A.jpg"),
        ("a.png", "A_Uncertainty.png"),
        ("v.mp4", "V.avi"),
        ("v.mp4", "V/000012.png"),
        ("v.mp4", "v/000012_uncertainty.png"),
        ("a.jpg", "a.png/b.png"),
        ("a.jpg", "a.png.mp4"),
    ],
)
def test_colliding_names_are_refused(tmp_path, file_names):
    with pytest.raises(InputError, match="would share the output name"):
        plan_output_stems(tmp_path, file_names)


def test_similar_names_are_accepted(tmp_path):
    file_names = ("v.mp4", "v/still.png", "w/000000.png", "w.png", "a_uncertainty.png")
    assert len(plan_output_stems(tmp_path, file_names)) == len(file_names)


def test_concurrent_updates_keep_all_rows_and_leave_no_lock_file(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda index: update_uncertainty_table(tmp_path, {f"c{index}": UncertaintyRow(index / 20)}), range(20)
            )
        )
    assert pd.read_csv("uncertainty.csv").case.tolist() == [f"c{index}" for index in reversed(range(20))]
    assert [path.name for path in tmp_path.iterdir()] == ["uncertainty.csv"]


def test_update_keeps_rows_of_table_without_anomaly_column(tmp_path):
    (tmp_path / "uncertainty.csv").write_text("case,uncertainty\na,0.25\n")
    update_uncertainty_table(tmp_path, {"b": UncertaintyRow(1.0, "it is blank")})
    update_uncertainty_table(tmp_path, {"c": UncertaintyRow(0.5)})
    expected_lines = ["case,uncertainty,anomaly", "b,1.0,it is blank", "c,0.5,", "a,0.25,"]
    assert (tmp_path / "uncertainty.csv").read_text().splitlines() == expected_lines
