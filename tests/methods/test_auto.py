"""The method `Auto`."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from skimage.measure import label as label_components
from torch import nn
from torch.nn import functional as F

import wsseg
from tests import generate
from tests.methods.overlays import build_batch
from wsseg.data.labels import IGNORE
from wsseg.methods import Auto


def test_auto_segments_small_objects_without_scribbles(tmp_path, run_wsseg):
    generate.write_disc_dataset(tmp_path / "data")
    run_wsseg("train", "data", "--out", "run", "--steps", 400, "--set", "width=16")
    model = wsseg.load("run")
    for index in range(4):  # the held-out cases
        components = label_components(np.asarray(Image.open(f"data/masks/c{index:02}.png")))
        predicted_mask = model.predict(f"data/images/c{index:02}.png").mask
        recalls = [predicted_mask[components == component].mean() for component in range(1, components.max() + 1)]
        assert min(recalls) > 0.4
    assert pd.read_csv("run/scores.csv").dice.mean() > 0.75


def compute_teacher_loss(method, image, label, **tensors):
    """Return the loss term "teacher" of one step without augmentation."""
    pseudo_label = method.predict_pseudo_labels(image, label)
    if pseudo_label is not None:
        tensors["pseudo_label"] = pseudo_label
    return method.compute_loss_terms(build_batch(image, label, **tensors))["teacher"].item()


def test_auto_applies_pseudo_labels_only_to_unlabeled_pixels_after_scribble_loss_converges():
    network = nn.Conv2d(1, 2, 1)
    network.weight.data = torch.tensor([0.0, 8.0]).view(2, 1, 1, 1)
    network.bias.data = torch.zeros(2)
    image = torch.tensor([1.0, 1.0, 1.0, 0.03]).view(1, 1, 1, 4)
    label = torch.tensor([[[[0, IGNORE, IGNORE, IGNORE]]]])
    prior_mask = torch.tensor([[[[False, True, False, False]]]])

    def compute_loss(scribble_loss, stage_fraction):
        method = Auto(network)
        method.supervision.loss_average = torch.tensor(scribble_loss)
        method.stage_fraction = stage_fraction
        return compute_teacher_loss(method, image, label, background_prior_mask=prior_mask)

    third_pixel_loss = -F.logsigmoid(torch.tensor(8.0)).item()
    assert compute_loss(scribble_loss=0.1, stage_fraction=0.9) == pytest.approx(third_pixel_loss / 4, rel=1e-3)
    assert compute_loss(scribble_loss=0.1, stage_fraction=0.1) == 0
    assert compute_loss(scribble_loss=0.6, stage_fraction=0.9) == 0


@pytest.mark.parametrize(("stage_fraction", "expected_weight"), [(0.34, 0), (0.375, 0.25), (0.45, 1), (0.9, 1)])
def test_auto_ramps_teacher_weight_linearly_from_35_to_45_percent(stage_fraction, expected_weight):
    network = nn.Conv2d(1, 2, 1)
    network.weight.data.zero_()
    network.bias.data = torch.tensor([0.0, math.log(9)])  # a confidence of 0.9
    method = Auto(network)
    method.supervision.loss_average.zero_()
    method.stage_fraction = stage_fraction
    loss = compute_teacher_loss(method, torch.rand(2, 1, 8, 8), torch.full((2, 1, 8, 8), IGNORE))
    assert loss == pytest.approx(-expected_weight * math.log(0.9), rel=1e-4)


@pytest.mark.parametrize(("stage_fraction", "expected_update"), [(0.1, 1), (0.2, 0.01)])
def test_auto_copies_network_to_teacher_before_ema_starts(stage_fraction, expected_update):
    method = Auto(nn.Conv2d(1, 2, 1))
    initial_weight = method.teacher.weight.clone()
    method.network.weight.data += 1
    method.stage_fraction = stage_fraction
    method.predict_pseudo_labels(torch.rand(2, 1, 8, 8), torch.full((2, 1, 8, 8), IGNORE))
    torch.testing.assert_close(method.teacher.weight, initial_weight + expected_update)


@pytest.mark.parametrize(("lost_count", "expected_column"), [(0, 8), (1000, 7)])
def test_auto_refines_pseudo_labels_after_trial_passes(lost_count, expected_column):
    network = nn.Conv2d(1, 2, (1, 3), padding=(0, 1), padding_mode="replicate", bias=True)
    network.weight.data = torch.tensor([[0.0, 0, 0], [0, 0, 40]]).view(2, 1, 1, 3)  # one pixel before the edge
    network.bias.data = torch.tensor([20.0, 0])
    method = Auto(network)
    method.supervision.loss_average.zero_()
    method.refinement_trial.lost_counts[1] = lost_count
    method.stage_fraction = 0.9
    image = (torch.arange(16) >= 8).float().expand(96, 1, 4, 16)
    label = torch.full(image.shape, IGNORE)
    first_columns = [(method.predict_pseudo_labels(image, label)[0, 0, 0] == 1).nonzero().min() for _ in range(2)]
    assert first_columns == [7, expected_column]
