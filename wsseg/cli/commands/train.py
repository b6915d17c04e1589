"""`wsseg train`."""

import time
from argparse import Namespace

from wsseg.cli.settings import collect_settings


def run_train_command(arguments: Namespace) -> None:
    """Train a model from scribbles, and score it on held-out cases."""
    from wsseg.experiment import train_model

    settings = collect_settings(arguments, "fold", "seed", "resume")
    settings["budget#elapsed_seconds"] = round(time.monotonic() - arguments.start_time, 1)
    selection = (arguments.method, arguments.bundle, arguments.recipe)
    train_model(arguments.data, arguments.out, *selection, log_model=arguments.log_model, **settings)
