"""Measure a run on held-out cases: the Dice with and without scribbles, the server's latency, and ONNX's agreement.

It needs the extra `label`: `scripts/setup label`, then `python -m scripts.benchmarks.deployment RUN DATA`.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch

import wsseg
from tests.label.serving import SCRIPT_DIRECTORY, run_server, send_concurrent_requests, start_training
from wsseg.data import Case, read_dataset
from wsseg.data.labels.simulation import simulate_scribbles
from wsseg.evaluation import compute_overlap_metrics
from wsseg.io import Scan, read_scan, write_scan
from wsseg.io.json_files import read_json
from wsseg.visualization import sample_uniform_subset

TASKS = ("segmentation", "scribbles")
MAX_CASE_COUNT = 40
UPLOADED_CASE_COUNT = 5  # for the training that runs during the concurrent requests


class Response(NamedTuple):
    """The result of one inference request."""

    latency_seconds: float
    mask_path: Path


class OnnxNetwork(torch.nn.Module):
    """An exported network, run by ONNX Runtime."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.session = onnxruntime.InferenceSession(path)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.session.run(None, {"image": image.numpy()})[0])


def format_latencies(responses: list[Response]) -> str:
    """Return the median and the maximum latency as text."""
    latencies = [response.latency_seconds for response in responses]
    return f"{np.median(latencies):.2f} s at the median, {max(latencies):.2f} s at most"


def compute_foreground_dice(response: Response, scan: Scan, true_mask: np.ndarray, class_count: int) -> np.ndarray:
    """Return the Dice (class_count - 1,) of the mask in `response`."""
    mask = read_scan(response.mask_path).pixels[..., 0]
    mask = scan.reorient_to_slices(mask.T if scan.is_2d else mask)
    return compute_overlap_metrics(mask, true_mask, class_count)["dice"][1:]


def measure_server(model: wsseg.Model, cases: list[Case], working_directory: Path) -> None:
    """Print each task's Dice and latency, and the latency under load. Cases without scribbles get simulated ones."""
    scans = [case.read_image() for case in cases]
    true_masks = [case.mask.read_labels(scan) for case, scan in zip(cases, scans, strict=True)]
    scribble_paths = []
    for index, (case, scan, true_mask) in enumerate(zip(cases, scans, true_masks, strict=True)):
        scribbles = (
            case.scribbles.read_labels(scan) if case.scribbles else simulate_scribbles(true_mask, "human", case.name)
        )
        segment_values = scribbles[..., None] + 1  # in uint8, so IGNORE becomes 0
        scribble_paths.append(write_scan(working_directory / "sent" / str(index), segment_values, scan))
    (working_directory / "images").mkdir()
    (working_directory / "images" / cases[0].image.name).symlink_to(cases[0].image)
    params = {"label_info": [{"name": name, "idx": index + 1} for index, name in enumerate(model.classes)]}
    inference_params = params | {"result_extension": ".nrrd"}

    def request_mask(task: str, case_index: int) -> Response:
        start_time = time.perf_counter()
        mask_path, _ = client.infer(task, "", inference_params, scribble_paths[case_index], cases[case_index].image)
        return Response(time.perf_counter() - start_time, Path(mask_path))

    command = [SCRIPT_DIRECTORY / "wsseg", "label", working_directory, "--run", model.run.path]
    with run_server(working_directory, *command) as client:
        request_mask("segmentation", 0)  # warm-up
        for task in TASKS:
            responses = [request_mask(task, index) for index in range(len(cases))]
            dice_values = [
                compute_foreground_dice(response, scan, true_mask, len(model.classes))
                for response, scan, true_mask in zip(responses, scans, true_masks, strict=True)
            ]
            mean_dice = np.nanmean(dice_values, axis=0).mean()
            print(f"{task}: Dice {mean_dice:.3f} on {len(cases)} cases, {format_latencies(responses)}")

        for index, case in enumerate(cases[:UPLOADED_CASE_COUNT]):
            image_id = client.upload_image(case.image, f"case{index}")["image"]
            client.save_label(image_id, scribble_paths[index], params=params)
        start_training(client, working_directory, minutes=10)
        responses = send_concurrent_requests(lambda index: request_mask(TASKS[index % len(TASKS)], index % len(cases)))
        status = client.train_status()["status"]
        print(f"{len(responses)} responses to four clients, {format_latencies(responses)}; training is {status}")


def measure_onnx_agreement(model: wsseg.Model, cases: list[Case], working_directory: Path) -> None:
    """Print the fraction of pixels on which the exported network gives the mask of `wsseg predict`."""
    onnx_network = OnnxNetwork(model.export(working_directory / "model.onnx"))
    onnx_segmenter = replace(model.segmenter, network=onnx_network, device="cpu")
    fractions = [
        np.mean(onnx_segmenter(case.image).mask == model.optimized_segmenter(case.image).mask) for case in cases
    ]
    print(
        f"ONNX Runtime gives the masks of `predict` on {np.mean(fractions):.3%} of pixels, "
        f"{min(fractions):.3%} at least"
    )


def run_benchmark() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    model = wsseg.load(arguments.run)
    held_out_names = {name for names in read_json(model.run.split_path)["held_out"].values() for name in names}
    held_out_cases = [case for case in read_dataset(arguments.data).cases if case.name in held_out_names and case.mask]
    cases = sample_uniform_subset(held_out_cases, MAX_CASE_COUNT)
    with tempfile.TemporaryDirectory() as working_directory:
        measure_server(model, cases, Path(working_directory))
        measure_onnx_agreement(model, cases, Path(working_directory))


if __name__ == "__main__":
    run_benchmark()
