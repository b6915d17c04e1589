"""Time wsseg against the literal float32 form of each paper, and against PyMIC if it is installed.

Each measurement runs in a new process, so that its peak memory is independent of the others.
"""

import argparse
import resource
import statistics
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from scripts.benchmarks.workloads import BASELINE_FORMS, DEVICE, PYMIC_BUILDERS, WORKLOAD_BUILDERS, Workload
from scripts.markdown import print_table_header, print_table_row
from wsseg.hardware import has_bfloat16, keep_freed_memory

WSSEG_FORMS = ["float32", "bfloat16"] if has_bfloat16(DEVICE) else ["float32"]
MIN_CALL_COUNT = 3  # including the warm-up call


class Measurement(NamedTuple):
    """The cost of one call. The memory is the GPU's, or the whole process's. Baselines have a `flop_count` of 0."""

    seconds: float
    peak_gigabytes: float
    flop_count: int


def measure_median_seconds(workload: Workload, min_seconds: float) -> float:
    """Call `workload` once as a warm-up and then for at least `min_seconds`, and return the median time of a call."""
    durations: list[float] = []
    while len(durations) < MIN_CALL_COUNT or sum(durations[1:]) < min_seconds:
        start_time = time.perf_counter()
        workload()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])


def measure_workload(name: str, form: str, min_seconds: float) -> Measurement:
    """Build and measure the workload `name` in this process."""
    torch.manual_seed(0)
    if form in WSSEG_FORMS:
        keep_freed_memory()
    workload = WORKLOAD_BUILDERS[name](form)
    seconds = measure_median_seconds(workload, min_seconds)
    resident_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak_bytes = torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else resident_bytes
    with FlopCounterMode(display=False) as counter:
        if form in WSSEG_FORMS:
            workload()
    return Measurement(seconds, peak_bytes / 1e9, counter.get_total_flops())


def measure_peak_flops(form: str) -> float:
    """Return the FLOP/s of a large convolution in the dtype `form`. On some processors, a matrix product is slower."""
    batch_size = 256 if DEVICE.type == "cuda" else 8
    dtype = getattr(torch, form)
    features = torch.rand(batch_size, 256, 48, 48).to(DEVICE, dtype, memory_format=torch.channels_last)
    weight = torch.rand(256, 256, 3, 3).to(DEVICE, dtype, memory_format=torch.channels_last)
    flop_count = 2 * features[:, 0].numel() * weight.numel()
    return flop_count / measure_median_seconds(lambda: torch.conv2d(features, weight, padding=1), min_seconds=1)


def print_workload_rows(name: str, pool: Executor, min_seconds: float, peak_flops: dict[str, float]) -> None:
    """Measure each form of the workload `name` in `pool`, and print its row."""
    baseline_seconds = {}
    baseline_forms = BASELINE_FORMS if WORKLOAD_BUILDERS[name] in PYMIC_BUILDERS else ["literal"]
    for form in [*baseline_forms, *WSSEG_FORMS]:
        seconds, peak_gigabytes, flop_count = pool.submit(measure_workload, name, form, min_seconds).result()
        speedups = dict.fromkeys(BASELINE_FORMS, "")
        utilization = ""
        if form in BASELINE_FORMS:
            baseline_seconds[form] = seconds
        else:
            speedups |= {baseline: f"{baseline_seconds[baseline] / seconds:.1f}×" for baseline in baseline_forms}
            utilization = f"{flop_count / seconds / peak_flops[form]:.0%}"
        row_name = name if form == "literal" else ""
        print_table_row([row_name, form, f"{seconds:.3f}", *speedups.values(), f"{peak_gigabytes:.2f}", utilization])


def run_benchmark() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="the minimum duration of each measurement")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose name contains TEXT")
    arguments = parser.parse_args()
    peak_flops = {form: measure_peak_flops(form) for form in WSSEG_FORMS}
    limits = ", ".join(f"{flops / 1e9:.0f} GFLOP/s in {form}" for form, flops in peak_flops.items())
    print(f"{DEVICE}, {torch.get_num_threads()} threads, torch {torch.__version__}; the limit is {limits}\n")
    print_table_header(["Work", "Form", "Seconds", "Speed-up", "Over PyMIC", "Peak GB", "Of the limit"])
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in WORKLOAD_BUILDERS:
            if arguments.only in name:
                print_workload_rows(name, pool, arguments.seconds, peak_flops)


if __name__ == "__main__":
    run_benchmark()
