"""`Augment`, which warps and recolors a batch of patches."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage

from tests.generate import make_scene
from tests.transforms.components import count_connected_components
from wsseg.data.labels import IGNORE
from wsseg.errors import InputError
from wsseg.transforms import Augment


def build_batch(image, label, batch_size=1, is_dense=False):
    """Return `batch_size` copies of a sample with one channel."""
    return {
        "image": torch.tensor(image).float().repeat(batch_size, 1, *[1] * image.ndim),
        "label": torch.tensor(label).byte().repeat(batch_size, 1, *[1] * label.ndim),
        "is_dense": torch.full((batch_size,), is_dense),
    }


@pytest.mark.parametrize("slice_counts", [(), (3,)])
def test_augment_keeps_scribbles_connected_and_aligned_with_objects(slice_counts):
    _, mask, scribbles = (np.broadcast_to(array, (*slice_counts, *array.shape)) for array in make_scene())
    flips = range(2 + len(slice_counts))
    augment = Augment((*slice_counts, 100, 96), flips=flips, quarter_turns=True, degrees=30, zoom=0.3)
    batch = augment(build_batch(1 + mask, scribbles, batch_size=30))
    for patch, labels in zip(batch["image"].view(-1, 100, 96), batch["label"].view(-1, 100, 96), strict=True):
        assert set(labels.unique().tolist()) == {0, 1, 2, IGNORE}
        assert (labels[patch == 0] == IGNORE).all()
        for class_index in (1, 2):
            assert count_connected_components(labels == class_index) == 1
            assert np.median(patch[labels == class_index]) == pytest.approx(1 + class_index)


@pytest.mark.parametrize("shrink", [0, 0.5])
def test_augment_loses_no_single_pixel_scribble(shrink):
    labels = np.full((3, 81, 81), IGNORE)
    labels[range(3), [38, 40, 43], [41, 37, 40]] = range(3)
    batch = Augment((3, 64, 64), degrees=45, zoom=0.3, shrink=shrink)(build_batch(labels, labels, batch_size=200))
    for slice_index, slice_labels in enumerate(batch["label"].unbind(2)):
        assert set(slice_labels.unique().tolist()) == {slice_index, IGNORE}
        assert (slice_labels == slice_index).flatten(1).any(1).all()


def test_augment_defaults_to_identity():
    image, _, scribbles = make_scene()
    batch = build_batch(image / 255, scribbles)
    torch.testing.assert_close(Augment(image.shape)(batch), batch, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("axis", "dim"), [(0, 1), (1, 2), (2, 0)])
def test_augment_flips_only_configured_axis(axis, dim):
    labels = np.random.default_rng(0).integers(9, size=(3, 8, 10), dtype=np.uint8)
    batch = Augment(labels.shape, flips=[axis])(build_batch(labels, labels, batch_size=20))
    assert {label.numpy().tobytes() for label in batch["label"]} == {labels.tobytes(), np.flip(labels, dim).tobytes()}
    assert torch.equal(batch["image"].round().byte(), batch["label"])


def test_augment_rejects_slice_flip_in_2d():
    with pytest.raises(InputError, match="only the axes 0 to 1"):
        Augment((8, 8), flips=[2])


def test_augment_samples_rotation_and_zoom_over_symmetric_ranges():
    ramp = np.tile(np.arange(51), (51, 1))
    patches = Augment((51, 51), degrees=30, zoom=0.2)(build_batch(ramp, ramp, batch_size=200))["image"][:, 0].numpy()
    row_slopes = patches[:, 26, 25] - patches[:, 25, 25]
    column_slopes = patches[:, 25, 26] - patches[:, 25, 25]
    angles = np.degrees(np.arctan2(row_slopes, column_slopes))
    scales = np.hypot(row_slopes, column_slopes)
    assert (angles.min(), angles.max()) == pytest.approx((-30, 30), abs=2)
    assert (scales.min(), scales.max()) == pytest.approx((0.8, 1.2), abs=0.02)


def test_augment_rotates_scribble_without_mean_offset_from_image():
    image = np.zeros((31, 31))
    image[8, 20] = 1
    batch = Augment((31, 31), degrees=45)(build_batch(image, np.where(image, 1, IGNORE), batch_size=200))
    offsets = [
        np.argwhere(labels[0] == 1).mean(0) - ndimage.center_of_mass(patch[0])
        for patch, labels in zip(batch["image"].numpy(), batch["label"].numpy(), strict=True)
    ]
    assert np.mean(offsets, axis=0) == pytest.approx([0, 0], abs=0.1)


@pytest.mark.parametrize("shape", [(32, 40), (2, 32, 40)])
@pytest.mark.parametrize("axis", [-2, -1])
def test_warp_samples_image_and_all_labels_at_same_coordinates(shape, axis):
    indices = np.indices(shape)[axis]
    batch = build_batch(indices, indices, batch_size=8, is_dense=True)
    batch |= {"pseudo_label": batch["label"].clone(), "background_prior_mask": batch["label"] % 2 == 1}
    warped = Augment(shape, flips=[0, 1], bend=0.05, shrink=0.8, degrees=20)(batch)
    assert (warped["image"] - warped["label"]).abs().max() < 0.501
    assert torch.equal(warped["pseudo_label"], warped["label"])
    assert torch.equal(warped["background_prior_mask"], warped["label"] % 2 == 1)
    assert (warped["label"] != batch["label"]).float().mean() > 0.5


def test_warp_downscales_half_of_patches_by_up_to_exponential_of_shrink():
    ramp = np.tile(np.arange(200), (8, 1))
    warped_ramp = Augment((8, 200), flips=[0, 1], shrink=0.8)(build_batch(ramp, ramp, batch_size=300, is_dense=True))[
        "image"
    ]
    scale_factors = warped_ramp.diff().abs().flatten(1).median(1).values
    assert scale_factors.min() > 0.999
    assert 2.1 < scale_factors.max() < math.exp(0.8) + 1e-3
    assert 0.4 < (scale_factors > 1.001).float().mean() < 0.6


def test_plain_fraction_disables_strong_augmentation_at_end_of_stage():
    image, _, scribbles = make_scene()
    batch = build_batch(image / 255, scribbles, batch_size=4)
    augment = Augment(image.shape, bend=0.05, shrink=0.8, tinting=0.2, perturbation=0.2, plain=0.2)
    torch.testing.assert_close(augment(batch, stage_fraction=0.9), batch, atol=1e-4, rtol=0)
    assert not torch.equal(augment(batch, stage_fraction=0.7)["label"], batch["label"])


@pytest.mark.parametrize(("is_rgb", "shape"), [(True, (3, 16, 16)), (False, (5, 4, 16, 16))])
def test_intensity_augmentation_clips_only_rgb_and_modifies_no_input(is_rgb, shape):
    image = torch.rand(8, *shape) if is_rgb else 4 * torch.rand(8, *shape) - 1
    batch = {"image": image.clone(), "label": torch.zeros(8, 1, *shape[1:], dtype=torch.uint8)}
    augmented = Augment(shape[1:], jitter=0.1, gamma=0.3, tinting=0.2, perturbation=0.2, is_rgb=is_rgb)(batch)["image"]
    assert torch.equal(batch["image"], image)
    assert (augmented.min() >= 0) == (augmented.max() <= 1) == is_rgb
    assert 0.7 < np.corrcoef(image.ravel(), augmented.ravel())[0, 1] < 0.999
