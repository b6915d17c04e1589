"""Measure the time and peak memory of `wsseg predict` on large generated inputs, with barely trained runs."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
from PIL import Image

from scripts.benchmarks.processes import WSSEG_COMMAND, call_in_subprocess, run_measured_command
from scripts.markdown import print_table_header, print_table_row

CT_SHAPE = (600, 512, 512)
CT_CLASS_COUNT = 20
CT_SPACING = 1.0
IMAGE_SHAPE = (1, 7000, 7000)
IMAGE_CLASS_COUNT = 100
TRAINING_SHAPES = {CT_SHAPE: (16, 96, 96), IMAGE_SHAPE: (1, 320, 320)}
TRAINING_CASE_COUNT = 2
CELL_LENGTH = 16  # of a square of one class, in pixels
PREDICT_OPTIONS = ["--uncertainty", "--confidence", "--overlay"]


class Workload(NamedTuple):
    """An input of `shape` (S, H, W), and the patch size of the run that predicts it."""

    shape: tuple[int, int, int]
    class_count: int
    dtype: str
    channel_count: int
    patch_size: list[int]


WORKLOADS = {
    "ct-float32-3d": Workload(CT_SHAPE, CT_CLASS_COUNT, "float32", 1, [32, 48, 48]),
    "ct-float32-2d": Workload(CT_SHAPE, CT_CLASS_COUNT, "float32", 1, [192, 192]),
    "image-rgb": Workload(IMAGE_SHAPE, IMAGE_CLASS_COUNT, "uint8", 3, [192, 192]),
    "image-gray": Workload(IMAGE_SHAPE, IMAGE_CLASS_COUNT, "uint8", 1, [192, 192]),
    "ct-int16-3d": Workload(CT_SHAPE, CT_CLASS_COUNT, "int16", 1, [32, 48, 48]),
    "ct-int16-2d": Workload(CT_SHAPE, CT_CLASS_COUNT, "int16", 1, [192, 192]),
}


def generate_mask(shape: tuple[int, int, int], class_count: int) -> np.ndarray:
    """Return a mask (S, H, W) of squares that cycle through the classes."""
    rows, columns = (np.arange(length) // CELL_LENGTH for length in shape[1:])
    cells = np.arange((rows[-1] + 1) * (columns[-1] + 1)).reshape(rows[-1] + 1, -1) % class_count
    return np.broadcast_to(cells.astype(np.uint8)[np.ix_(rows, columns)], shape)


def save_array(stem: Path, array: np.ndarray) -> None:
    """Write `array` (S, H, W, C) as PNG if it has one slice, and otherwise as NIfTI."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if len(array) == 1:
        Image.fromarray(array.squeeze()).save(stem.with_suffix(".png"), compress_level=1)
    else:
        nibabel.Nifti1Image(array[..., 0].T, np.diag([CT_SPACING] * 3 + [1])).to_filename(stem.with_suffix(".nii"))


def write_inputs(root: Path, workload: Workload) -> None:
    """Write a small data set to `data/`, and the large input to `input/`."""
    low, high = (0, 256) if workload.dtype == "uint8" else (-1000, 400)
    intensities = np.random.default_rng(0).integers(low, high, (workload.class_count, workload.channel_count))
    intensities = intensities.astype(workload.dtype)
    mask = generate_mask(TRAINING_SHAPES[workload.shape], workload.class_count)
    for index in range(TRAINING_CASE_COUNT):
        case_mask = np.roll(mask, index * CELL_LENGTH, axis=2)
        scribbles = np.full(mask.shape, 255, np.uint8)
        scribbles[:, CELL_LENGTH // 2 :: CELL_LENGTH] = case_mask[:, CELL_LENGTH // 2 :: CELL_LENGTH]
        save_array(root / f"data/images/case{index}", intensities[case_mask])
        save_array(root / f"data/scribbles/case{index}", scribbles[..., None])
    classes = {f"class{index}" if index else "background": index for index in range(workload.class_count)}
    (root / "data/dataset.yaml").write_text(json.dumps({"classes": classes, "unlabeled": 255}))
    save_array(root / "input/large", intensities[generate_mask(workload.shape, workload.class_count)])


def measure_wsseg(arguments: list[str], working_directory: Path) -> list[str]:
    """Run `wsseg`, and return its wall-clock time, CPU time and peak memory. Exit with its output if it fails."""
    usage = run_measured_command([*WSSEG_COMMAND, *arguments], working_directory)
    return [f"{usage.wall_seconds:.0f} s", f"{usage.cpu_seconds:.0f} s", f"{usage.peak_gigabytes:.2f} GB"]


def measure_workload(workload: Workload, zoom: float, width: int, working_directory: Path) -> list[str]:
    """Train a run for two steps, and return the measurements of its prediction with every output."""
    call_in_subprocess(write_inputs, working_directory, workload)
    settings = {
        "width": width,
        "encoder": None,
        "crop": workload.patch_size,
        "batch_size": 2,
        "preprocessing#scale": zoom,
        "preprocessing#spacing": CT_SPACING / zoom,
        "preprocessing#slice_spacing": CT_SPACING / zoom,
        "postprocessing#largest_component": True,
    }
    options = [text for id, value in settings.items() for text in ("--set", f"{id}={value}")]
    measure_wsseg(["train", "data", "--out", "run", "--steps", "2", *options], working_directory)
    return measure_wsseg(["predict", "run", "input", "--out", "predictions", *PREDICT_OPTIONS], working_directory)


def run_benchmark() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="by default, all")
    parser.add_argument("--zoom", type=float, default=0.5, help="from the input to the network's grid")
    parser.add_argument("--width", type=int, default=32, help="of the network")
    arguments = parser.parse_args()
    print_table_header(["Input", "Shape", "Classes", "Time", "CPU time", "Peak memory"])
    for name in arguments.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as working_directory:
            measurements = measure_workload(workload, arguments.zoom, arguments.width, Path(working_directory))
        print_table_row([name, "×".join(map(str, workload.shape)), str(workload.class_count), *measurements])


if __name__ == "__main__":
    run_benchmark()
