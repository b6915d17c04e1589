"""The main job from end to end, on synthetic images."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from wsseg.data.labels.simulation import simulate_scribbles
from wsseg.errors import InputError
from wsseg.experiment.workflows import predict_masks, train_model
from wsseg.io.atomic import write_atomically, write_bytes
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory

AXIS_LENGTH = 64
CASE_COUNT = 60
DATASET_YAML = b"classes: {background: 0, wall: 1, core: 2, blob: 3}\nunlabelled: 255\n"


def run_demo(output_directory: Path, minutes: float) -> None:
    """Write a synthetic data set into `output_directory`, train on it for `minutes`, and predict its images."""
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory} is not an empty directory. Set --out to another one.")
    dataset_directory = output_directory / "data"
    prediction_directory = output_directory / "predictions"
    run = RunDirectory(output_directory / "run")
    report_message(
        f"Writing {CASE_COUNT} synthetic images with simulated scribbles to {dataset_directory}. "
        "They are not medical images."
    )
    write_synthetic_dataset(dataset_directory, CASE_COUNT)
    train_model(dataset_directory, run.path, minutes=minutes)
    predict_masks(run.path, dataset_directory / "images", prediction_directory, uncertainty=True)
    report_message(f"Masks and uncertainty maps: {prediction_directory}")
    report_message(f"Image, scribbles, prediction and uncertainty of held-out cases: {run.preview_path}")


def write_synthetic_dataset(directory: Path, case_count: int) -> None:
    """Write noisy images with scribbles and masks. Each has a wall around a core, and a blob nearly as bright."""
    for index in range(case_count):
        image, mask = _generate_case(np.random.default_rng(index))
        scribbles = simulate_scribbles(mask[None], "skeleton" if index % 2 else "human", str(index))[0]
        for subdirectory, array in {"images": image, "scribbles": scribbles, "masks": mask}.items():
            with write_atomically(directory / subdirectory / f"synthetic{index:02}.png") as temporary_path:
                Image.fromarray(array).save(temporary_path)
    write_bytes(DATASET_YAML, directory / "dataset.yaml")


def _generate_case(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    def sample_smooth_noise(sigma: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.normal(size=(AXIS_LENGTH, AXIS_LENGTH)), sigma)
        return noise / noise.std()

    y, x = np.mgrid[:AXIS_LENGTH, :AXIS_LENGTH] + 1.2 * np.stack([sample_smooth_noise(7), sample_smooth_noise(7)])
    center = AXIS_LENGTH / 2 + rng.uniform(-4, 4, 2)
    angle = rng.uniform(0, 2 * np.pi)
    wall_radius = rng.uniform(12, 16)
    direction = np.array([np.sin(angle), np.cos(angle)])
    core_y, core_x = center - 8 * direction
    blob_y, blob_x = center + (wall_radius + 2) * direction
    core_distance = np.hypot(y - core_y, x - core_x)
    blob_distance = np.hypot(y - blob_y, x - blob_x)
    regions = [core_distance < wall_radius - 6, core_distance < wall_radius, blob_distance < rng.uniform(7, 10)]
    mask = np.select(regions, [2, 1, 3]).astype(np.uint8)
    intensities = np.array([0.4, 0.15, 0.85, 0.7]) + rng.uniform(-0.04, 0.04, 4)
    image = ndimage.gaussian_filter(intensities[mask], 0.7) + 0.04 * sample_smooth_noise(5)
    image += rng.normal(0, 0.04, mask.shape)
    return (image.clip(0, 1) * 255).astype(np.uint8), mask
