"""`wsseg demo`."""

from argparse import Namespace
from itertools import count
from pathlib import Path


def run_demo_command(arguments: Namespace) -> None:
    """Train, predict and score on a small synthetic data set."""
    from wsseg.experiment.demo import run_demo

    candidates = (Path("wsseg-demo" if number == 1 else f"wsseg-demo-{number}") for number in count(1))
    run_demo(arguments.out or next(path for path in candidates if not path.exists()), arguments.minutes)
