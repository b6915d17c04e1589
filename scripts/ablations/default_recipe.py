"""Train the default recipe without each of its parts in turn, on the tuning data, and print a table of Dice.

Each run uses one core. Finished runs are reused, so the command can be interrupted and repeated.
"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.ablations.cached_runs import train_once
from scripts.markdown import print_table_header, print_table_row

OPTIONS_BY_REMOVED_PART = {
    "nothing": "",
    "muon": "--set optimizer#name=AdamW --set optimizer#weight_decay=0.01",
    "balance": "--set method#balance=0",
    "repeats": "--set train#dataset#most_repeats=1",
    "remote": "--set beyond_rings=False",
    "teacher": "--set method#teaching=0",
    "refinement": "--set method#refinement=False --set postprocessing#refinement=False",
    "local-contrast": "--set network_def#local_contrast=False",
    "bend": "--set augmentation#bend=0",
    "perturbation": "--set augmentation#perturbation=0",
    "plain": "--set augmentation#plain=0",
    "component-filter": "--set postprocessing#largest_component=False",
    "encoder": "--pretrained False",
    "thrift": "--set network_def#thrifty=False",
    "colour": "--set augmentation#shrink=0 --set augmentation#tinting=0",
    "flips": "--set inferer#flips=[]",
}
ACDC_SUFFIXES = {"images": "", "masks": "_gt", "scribbles": "_scribble"}
ACDC_DATASET_YAML = """
classes: {background: 0, rv: 1, myocardium: 2, lv: 3}
unlabelled: 4
test: ["patient0[0-3]*", "patient040*"]
"""


def link_acdc_tuning_dataset(acdc_directory: Path, output_directory: Path) -> Path:
    """Symlink ACDC's files into a data set whose test set is folds 1 and 2, and return `output_directory`."""
    shutil.rmtree(output_directory, ignore_errors=True)
    for subdirectory, suffix in ACDC_SUFFIXES.items():
        (output_directory / subdirectory).mkdir(parents=True)
        for path in acdc_directory.rglob(f"patient???_frame??{suffix}.nii.gz"):
            (output_directory / subdirectory / path.name).symlink_to(path)
    (output_directory / "dataset.yaml").write_text(ACDC_DATASET_YAML)
    return output_directory


def run_ablations() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), help="ACDC, or the polyp sets")
    parser.add_argument("parts", nargs="+", choices=OPTIONS_BY_REMOVED_PART)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", default="4")
    parser.add_argument("--jobs", type=int, default=2, help="the number of concurrent trainings")
    arguments = parser.parse_args()
    if (arguments.data / "TrainDataset").exists():
        dataset_arguments = [str(arguments.data), "--fold", "1"]
    else:
        dataset_arguments = [str(link_acdc_tuning_dataset(arguments.data, arguments.out / "data"))]

    def compute_mean_dice(removed_part: str) -> float:
        run_path = arguments.out / removed_part
        options = ["--out", str(run_path), "--minutes", arguments.minutes]
        options += OPTIONS_BY_REMOVED_PART[removed_part].split()
        return train_once(run_path, ["wsseg", "train", *dataset_arguments, *options], thread_count=1).dice.mean()

    with ThreadPoolExecutor(arguments.jobs) as pool:
        dice_values = list(pool.map(compute_mean_dice, arguments.parts))
    print_table_header(["Without", "Dice"])
    for removed_part, dice in zip(arguments.parts, dice_values, strict=True):
        print_table_row([removed_part, f"{dice:.3f}"])


if __name__ == "__main__":
    run_ablations()
