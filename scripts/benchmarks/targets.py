"""On real volumes with masks, time the overhead of training, its first step, and `evaluate` against MedPy."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from ignite.engine import Events

from scripts.benchmarks.commands import WSSEG_COMMAND
from wsseg.data import Case, read_dataset
from wsseg.data.labels.encoding import encode_labels
from wsseg.experiment.workflows import open_training_workflow
from wsseg.io import write_scan
from wsseg.run_directory import RunDirectory


class TimedFunction:
    """Wraps `function`, and accumulates the duration of its calls in `seconds`."""

    def __init__(self, function: Callable) -> None:
        self.function = function
        self.seconds = 0.0

    def __call__(self, *args: Any) -> Any:
        start_time = time.perf_counter()
        result = self.function(*args)
        self.seconds += time.perf_counter() - start_time
        return result


def measure_overhead_fraction(dataset_directory: Path, run_path: Path, step_count: int) -> float:
    """Return the fraction of the training time outside the networks, losses and optimizer, without validation."""
    settings = {"steps": step_count, "fold": 0, "postprocessing#largest_component": False}
    timestamps = []
    with open_training_workflow(dataset_directory, run_path, None, None, settings) as workflow:
        trainer = workflow.parser.get_parsed_content("train#trainer")
        timed_step = TimedFunction(trainer._process_function)
        timed_teacher = TimedFunction(trainer._predict_pseudo_labels)
        trainer._process_function = timed_step
        trainer._predict_pseudo_labels = timed_teacher
        trainer.add_event_handler(
            Events.GET_BATCH_STARTED | Events.ITERATION_COMPLETED, lambda: timestamps.append(time.perf_counter())
        )
        workflow.run()
    return 1 - (timed_step.seconds + timed_teacher.seconds) / (timestamps[-1] - timestamps[0])


def measure_first_step_seconds(dataset_directory: Path, run_path: Path) -> float:
    """Return the time from starting a process until it has saved the weights of one step."""
    options = ["--out", run_path, "--minutes=10", "--set=steps=1", "--set=postprocessing#largest_component=False"]
    start_time = time.time()
    subprocess.run([*WSSEG_COMMAND, "train", dataset_directory, *options], check=True, capture_output=True)
    return RunDirectory(run_path).weights_path.stat().st_mtime - start_time


def compute_medpy_metrics(cases: list[Case], prediction_paths: list[Path]) -> None:
    """Compute `dice`, `hd95_pooled` and `mean_distance` as published scripts do. `evaluate` computes more metrics."""
    from medpy.metric import binary

    for case, prediction_path in zip(cases, prediction_paths, strict=True):
        mask_file = nibabel.load(case.mask.paths[0])
        spacing = mask_file.header.get_zooms()
        true_mask = np.asarray(mask_file.dataobj)
        predicted_mask = np.asarray(nibabel.load(prediction_path).dataobj)
        for value in np.unique(true_mask)[1:]:
            class_masks = (predicted_mask == value, true_mask == value)
            binary.dc(*class_masks)
            binary.hd95(*class_masks, spacing)
            binary.assd(*class_masks, spacing)


def compare_with_medpy(dataset_directory: Path, prediction_directory: Path) -> str:
    """Return the times of `wsseg evaluate` and MedPy as text. The predictions are the masks, shifted by 2 pixels."""
    manifest = read_dataset(dataset_directory)
    prediction_paths = []
    for case in manifest.cases:
        scan = case.read_image()
        shifted_mask = np.roll(case.mask.read_labels(scan), 2, axis=-1)
        encoded_mask = encode_labels(shifted_mask, manifest.class_values, scan)
        prediction_paths.append(write_scan(prediction_directory / case.name, encoded_mask, scan))
    timed_wsseg = TimedFunction(subprocess.check_output)
    timed_medpy = TimedFunction(compute_medpy_metrics)
    timed_wsseg([*WSSEG_COMMAND, "evaluate", prediction_directory, dataset_directory])
    timed_medpy(manifest.cases, prediction_paths)
    speedup = timed_medpy.seconds / timed_wsseg.seconds
    return f"{timed_wsseg.seconds:.1f} s against {timed_medpy.seconds:.1f} s: {speedup:.1f}×"


def run_benchmark() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory)
        overhead_fraction = measure_overhead_fraction(arguments.data, working_directory / "run", arguments.steps)
        print(f"Loading, augmentation and logging: {overhead_fraction:.1%} of training")

        # Runs in different parent directories have different MLflow stores.
        measure_first_step_seconds(arguments.data, working_directory / "warm_up/run")
        first_step_seconds = measure_first_step_seconds(arguments.data, working_directory / "measured/run")
        print(f"The first step, with a warm cache and a new MLflow store: after {first_step_seconds:.1f} s")

        if find_spec("medpy"):
            print(f"`evaluate` and MedPy: {compare_with_medpy(arguments.data, working_directory / 'masks')}")


if __name__ == "__main__":
    run_benchmark()
