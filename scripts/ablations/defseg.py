"""Repeat the ablations of WS-DefSegNet on the polyp sets, and print their table.

Students share their teachers. Finished runs are reused, so the command can be interrupted and repeated.
"""

import argparse
import os
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from scripts.ablations.cached_runs import train_once
from scripts.markdown import print_table_header, print_table_row
from wsseg.bundle_files import get_config_paths
from wsseg.run_directory import RunDirectory

REDUCED_SETTINGS = {
    "size": [192, 192],
    "optimizer": {
        "_target_": "wsseg.engine.OptimizerFactory",
        "name": "AdamW",
        "lr": 0.002,
        "warmup": 0.05,
        "fine_tune": True,
    },
}
NO_NECK_SETTINGS = {"network_def#neck": False}


@dataclass(frozen=True)
class Ablation:
    """One row of the table. It trains a student of the ablation `teacher_name`, or a teacher if that is None."""

    label: str
    method_name: str = "defseg"
    teacher_name: str | None = None
    loss_weights: dict[str, float] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


ABLATIONS = {  # each teacher precedes its students
    "alpha-0.5": Ablation("α = 0.5"),
    "dino-weak": Ablation("DINO, L_weak", "defseg_dino"),
    "plain-weak": Ablation("No DTEN, α = 0.5", settings=NO_NECK_SETTINGS),
    "alpha-0": Ablation("α = 0", loss_weights={"alpha": 0}),
    "alpha-1": Ablation("α = 1", loss_weights={"alpha": 1}),
    "dino-semi": Ablation("DINO, L_weak + L_c", "defseg_dino", teacher_name="dino-weak"),
    **{
        f"beta-{beta1}": Ablation(f"β = ({beta1}, 0.5)", teacher_name="alpha-0.5", loss_weights={"beta1": beta1})
        for beta1 in (0.5, 0.3, 0.1, 0)
    },
    "plain-semi": Ablation("No DTEN, β = (0.1, 0.5)", teacher_name="plain-weak", settings=NO_NECK_SETTINGS),
}


def build_method_config(ablation: Ablation, output_directory: Path) -> dict[str, Any]:
    """Return the value of the config id `method`. A student loads its teacher from `output_directory`."""
    config = {"_target_": "wsseg.methods.DefSegTeacher", "network": "@network_def", **ablation.loss_weights}
    if ablation.teacher_name is None:
        return config
    teacher_config = {
        "_target_": "wsseg.engine.load_weights",
        "network": "%network_def",
        "bundle_root": str(output_directory / ablation.teacher_name),
    }
    return config | {"_target_": "wsseg.methods.DefSeg", "teacher": teacher_config, "train_teacher": False}


def train_ablation(name: str, arguments: argparse.Namespace, teacher_future: Future | None) -> None:
    """Wait for the teacher, if there is one, and train the ablation `name`."""
    ablation = ABLATIONS[name]
    run_path = arguments.out / name
    if teacher_future:
        teacher_future.result()
    settings: dict[str, Any] = {
        "config_file": [str(path) for path in get_config_paths(ablation.method_name, "polyp")],
        "dataset_dir": str(arguments.data),
        "output_dir": str(run_path),
        "method": build_method_config(ablation, arguments.out),
        "steps": arguments.steps,
    }
    if ablation.method_name == "defseg":
        settings["encoder"] = arguments.encoder
    if not arguments.paper_settings:
        settings |= REDUCED_SETTINGS
    settings |= ablation.settings
    options = [f"--{id}={value!r}" for id, value in settings.items()]
    thread_count = max(1, (os.cpu_count() or 1) // arguments.jobs)
    train_once(run_path, ["monai.bundle", "run", "training", *options], thread_count)


def print_results(output_directory: Path) -> None:
    """Print the mean metrics, with a row for each ablation and a column for each test set."""
    mean_metrics = {}
    for name, ablation in ABLATIONS.items():
        metrics = pd.read_csv(RunDirectory(output_directory / name).metrics_path)
        mean_metrics[ablation.label] = metrics.groupby("set").mean(numeric_only=True)
    test_set_names = next(iter(mean_metrics.values())).index
    print("Hard Dice, then WS-DefSegNet's own mDice/mIoU\n")
    print_table_header(["Setting", *test_set_names])
    for label in sorted(mean_metrics):
        test_sets = mean_metrics[label].itertuples()
        values = [f"{means.dice:.3f}, {means.defseg_dice:.3f}/{means.defseg_iou:.3f}" for means in test_sets]
        print_table_row([label, *values])


def run_ablations() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), help="the polyp sets, in PraNet's layout")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--steps", type=int, default=1600, help="for each teacher and each student")
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--paper-settings", action="store_true", help="keep the bundle's size and optimizer")
    parser.add_argument("--jobs", type=int, default=2, help="the number of concurrent trainings")
    arguments = parser.parse_args()
    futures: dict[str | None, Future] = {}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name, ablation in ABLATIONS.items():
            futures[name] = pool.submit(train_ablation, name, arguments, futures.get(ablation.teacher_name))
    for future in futures.values():
        future.result()
    print_results(arguments.out)


if __name__ == "__main__":
    run_ablations()
