"""Time whole commands on generated data, small and ten times larger, each in a new process."""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import av
import nibabel
import numpy as np
from PIL import Image
from scipy import ndimage

from scripts.benchmarks.processes import WSSEG_COMMAND, call_in_subprocess, run_measured_command
from scripts.markdown import print_table_header, print_table_row
from tests.label.serving import SCRIPT_DIRECTORY, run_server
from wsseg.bundle_files import get_config_paths
from wsseg.run_directory import RunDirectory

BUNDLE_COMMAND = [sys.executable, "-m", "monai.bundle", "run"]


class DatasetSize(NamedTuple):
    """The dimensions of a generated data set. `shape` is one case's (slices, H, W)."""

    shape: tuple[int, int, int]
    class_count: int
    case_count: int


DATASET_SIZES = {
    "10 frames of 1920×1080, 13 classes": DatasetSize((1, 1080, 1920), 13, 10),
    "100 such frames": DatasetSize((1, 1080, 1920), 13, 100),
    "2 volumes of 512×512×20, 4 classes": DatasetSize((20, 512, 512), 4, 2),
    "2 volumes of 512×512×200": DatasetSize((200, 512, 512), 4, 2),
}


def generate_mask(size: DatasetSize, rng: np.random.Generator) -> np.ndarray:
    """Return a mask (slices, H, W) of smooth regions, which shift by one pixel from each slice to the next."""
    slice_count, height, width = size.shape
    coarse_mask = ndimage.zoom(rng.random((size.class_count, 5, 5)), (1, height / 40, width / 40)).argmax(0)
    mask_slice = coarse_mask.repeat(8, 0).repeat(8, 1)
    return np.stack([np.roll(mask_slice, shift, 1) for shift in range(slice_count)]).astype(np.uint8)


def write_dataset(root: Path, size: DatasetSize) -> None:
    """Write `images/` and `masks/`: RGB images if the cases have one slice, and otherwise NIfTI volumes."""
    for subdirectory in ("images", "masks"):
        (root / subdirectory).mkdir(parents=True)
    class_colors = np.random.default_rng(0).integers(240, size=(size.class_count, 3), dtype=np.uint8)
    affine = np.diag([0.8, 0.8, 2, 1])
    for index in range(size.case_count):
        rng = np.random.default_rng(index)
        mask = generate_mask(size, rng)
        if len(mask) == 1:
            image = class_colors[mask[0]] + rng.integers(16, size=(*size.shape[1:], 3), dtype=np.uint8)
            Image.fromarray(image).save(root / f"images/{index}.jpg")
            Image.fromarray(mask[0]).save(root / f"masks/{index}.png")
        else:
            image = mask * np.int16(100) + rng.integers(40, size=size.shape, dtype=np.int16)
            nibabel.Nifti1Image(image.T, affine).to_filename(root / f"images/{index}.nii.gz")
            nibabel.Nifti1Image(mask.T, affine).to_filename(root / f"masks/{index}.nii.gz")


def write_video(path: Path, frame_paths: list[Path]) -> None:
    """Encode 1920×1080 images as H.264."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast"}, width=1920, height=1080)
        for frame_path in frame_paths:
            container.mux(stream.encode(av.VideoFrame.from_image(Image.open(frame_path))))
        container.mux(stream.encode())


def measure_command(command: list[str], working_directory: Path) -> str:
    """Run `command`, and return its wall-clock time and peak memory as text."""
    usage = run_measured_command(command, working_directory)
    return f"{usage.wall_seconds:.1f} s, {usage.peak_gigabytes:.1f} GB"


def measure_server_request(image_paths: list[Path], working_directory: Path) -> str:
    """Return the time of a MONAI Label server's second inference request, as text."""
    with run_server(working_directory, SCRIPT_DIRECTORY / "wsseg", "label", "data", "--run", "run") as client:
        client.infer("segmentation", "", {}, file=image_paths[0])
        start_time = time.perf_counter()
        client.infer("segmentation", "", {}, file=image_paths[1])
        return f"{time.perf_counter() - start_time:.2f} s"


def measure_commands(working_directory: Path, size: DatasetSize) -> dict[str, str]:
    """Generate a data set of `size`, and return the measurement of each command by its row's name."""
    call_in_subprocess(write_dataset, working_directory / "data", size)
    image_paths = sorted((working_directory / "data/images").iterdir())
    config_paths = [str(path) for path in get_config_paths("auto", None)]
    training_options = [f"--config_file={config_paths}", "--dataset_dir=data", "--output_dir=run2", "--steps=20"]
    inference_config_path = RunDirectory(Path("run")).inference_config_path
    inference_options = [f"--config_file={inference_config_path}", "--bundle_root=run", "--dataset_dir=data/images"]
    commands = {
        "import torch, monai": [sys.executable, "-c", "import torch, monai"],
        "scribble": [*WSSEG_COMMAND, "scribble", "data/masks", "--out", "data/scribbles"],
        "check": [*WSSEG_COMMAND, "check", "data"],
        "train --steps 20": [*WSSEG_COMMAND, "train", "data", "--out", "run", "--steps", "20"],
        "monai.bundle run training, warm cache": [*BUNDLE_COMMAND, "training", *training_options],
        "predict, one case": [*WSSEG_COMMAND, "predict", "run", str(image_paths[0]), "--out", "single_mask"],
        "predict": [*WSSEG_COMMAND, "predict", "run", "data/images", "--out", "masks"],
        "monai.bundle run": [*BUNDLE_COMMAND, *inference_options, "--output_dir=bundle_masks"],
        "evaluate": [*WSSEG_COMMAND, "evaluate", "masks", "data"],
        "export": [*WSSEG_COMMAND, "export", "run"],
    }
    if size.shape[0] == 1:
        call_in_subprocess(write_video, working_directory / "video.mp4", image_paths)
        commands["predict, as a video"] = [*WSSEG_COMMAND, "predict", "run", "video.mp4", "--out", "frames"]
    measurements = {name: measure_command(command, working_directory) for name, command in commands.items()}
    measurements["A MONAI Label request, upload included"] = measure_server_request(image_paths, working_directory)
    return measurements


def run_benchmark() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the columns whose name contains TEXT")
    arguments = parser.parse_args()
    columns = {}
    for column_name, size in DATASET_SIZES.items():
        if arguments.only in column_name:
            with tempfile.TemporaryDirectory() as working_directory:
                columns[column_name] = measure_commands(Path(working_directory), size)
    print_table_header(["Command", *columns])
    for row_name in next(iter(columns.values())):
        print_table_row([row_name, *(column.get(row_name, "") for column in columns.values())])


if __name__ == "__main__":
    run_benchmark()
