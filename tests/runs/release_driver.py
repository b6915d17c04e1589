"""Run tasks with a released wsseg: `python release_driver.py RELEASE_DIRECTORY TASKS_FILE`.

`TASKS_FILE` is a JSON list of `[function name, keyword arguments]`. One process runs them all, because importing
MONAI takes about ten seconds. `RELEASE_DIRECTORY` must be on `PYTHONPATH`.
"""

import json
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import torch
from monai.bundle import ConfigParser
from torch.optim.optimizer import register_optimizer_step_post_hook

from wsseg.cli import main


def run_command(arguments):
    assert main(arguments) == 0, arguments


def interrupt_command(arguments, optimizer_step_count):
    """Run a command, and send it SIGINT after `optimizer_step_count` calls of `Optimizer.step`."""
    step_numbers = count(1)

    def raise_sigint_when_due(*_):
        if next(step_numbers) == optimizer_step_count:
            signal.raise_signal(signal.SIGINT)

    with register_optimizer_step_post_hook(raise_sigint_when_due):
        assert main(arguments) == 128 + signal.SIGINT, arguments


def save_logits(run_directory, output_path):
    """Save a random `image` batch and the `logits` of the run's network for it, as the oracle for exports."""
    parser = ConfigParser(ConfigParser.load_config_file(f"{run_directory}/configs/inference.json"))
    network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(f"{run_directory}/models/model.pt"))
    shape = (2, parser["preprocessing#channels"], *parser["preprocessing#size"])
    image = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        np.savez(output_path, image=image.numpy(), logits=network(image).numpy())


def annotate_workspace(dataset_directory, submissions, settings):
    """Submit each `[case name, label file]` as the annotation server does, then train the workspace's first run."""
    from wsseg.label.workspace import Workspace

    workspace = Workspace(Path(dataset_directory))
    for case_name, label_path in submissions:
        workspace.add_strokes(case_name, Path(label_path), {})
    workspace.train(None, **settings)


def assert_imported_from(release_directory):
    """An editable install would supply, from the checkout, any package that `release_directory` lacks."""
    assert "wsseg.bundles" in sys.modules
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "wsseg":
            assert Path(module.__file__).is_relative_to(release_directory), f"{name} is from {module.__file__}"


if __name__ == "__main__":
    release_directory, tasks_path = map(Path, sys.argv[1:])
    for function_name, keyword_arguments in json.loads(tasks_path.read_text()):
        globals()[function_name](**keyword_arguments)
    assert_imported_from(release_directory)
