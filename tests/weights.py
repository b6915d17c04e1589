"""Comparing the weights of finished runs."""

import torch

from wsseg.run_directory import RunDirectory


def read_weights(run_path):
    """Return the state dict of the run at `run_path`."""
    return torch.load(RunDirectory.from_path(run_path).weights_path)


def assert_equal_weights(first_run_path, second_run_path):
    """Assert that two runs have bit-identical weights."""
    torch.testing.assert_close(read_weights(first_run_path), read_weights(second_run_path), atol=0, rtol=0)
