"""Stock transforms as `augmentation` and `postprocessing`."""

import numpy as np
import pytest
import torch
from monai import transforms

from wsseg.data.labels import IGNORE
from wsseg.errors import InputError
from wsseg.transforms import Augment, Restored
from wsseg.transforms.stock import AugmentationPipeline, PostprocessingPipeline

KEYS = ("image", "label")


def build_batch(shape):
    """Return samples of the classes 0 and 2, whose image is the class index plus 1."""
    label = torch.zeros(4, 1, *shape, dtype=torch.uint8)
    label[..., shape[-1] // 2 :] = 2
    return {"image": label + 1.0, "label": label, "background_prior_mask": label == 0, "is_dense": torch.ones(4) > 0}


@pytest.mark.parametrize("shape", [(24, 32), (8, 24, 32)])
@pytest.mark.parametrize(
    "build_transform",
    [
        lambda: transforms.RandAffined(KEYS, prob=1, rotate_range=0.5, translate_range=3, padding_mode="zeros"),
        lambda: transforms.RandZoomd(KEYS, prob=1, min_zoom=0.5, max_zoom=0.7, padding_mode="constant"),
        lambda: transforms.RandSpatialCropSamplesd(KEYS, 6, num_samples=2),
        lambda: transforms.RandRotate90d(KEYS, prob=1, max_k=1),
    ],
)
def test_augmentation_leaves_padding_unlabeled_and_invents_no_class(shape, build_transform):
    batch = AugmentationPipeline(build_transform(), shape, class_count=3)(build_batch(shape))
    is_padding = batch["image"] < 1e-3
    assert batch["image"].shape == (4, 1, *shape)
    assert is_padding.any()
    assert (batch["label"][is_padding] == IGNORE).all()
    assert not batch["background_prior_mask"][is_padding].any()
    assert set(batch["label"].unique().tolist()) <= {0, 2, IGNORE}
    assert (batch["label"][batch["image"] > 2.9] == 2).all()
    assert batch["image"][batch["label"] == 0].max() <= 2.001


@pytest.mark.parametrize(
    "build_transform",
    [
        lambda: transforms.RandGaussianNoise(prob=1),
        lambda: transforms.RandAffined(KEYS, prob=1, rotate_range=0.5),
        lambda: transforms.Compose(
            [Augment((16, 16)), transforms.OneOf([transforms.RandShiftIntensityd("image", 1, prob=1)])]
        ),
    ],
)
def test_augmentation_is_seeded_by_pytorch(build_transform):
    images = []
    for seed in (0, 0, 1):
        pipeline = AugmentationPipeline(build_transform(), (16, 16), class_count=3)
        torch.manual_seed(seed)
        images.append(torch.cat([pipeline(build_batch((16, 16)))["image"] for _ in range(2)]))
    assert torch.equal(images[0], images[1])
    assert not torch.equal(images[0], images[2])
    assert len(images[0].unique(dim=0)) == 8


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (transforms.RandFlipd("image"), "apart"),
        (transforms.RandFlip(), "apart"),
        (transforms.RandGaussianNoised(KEYS), "labels' values"),
    ],
)
def test_augmentation_refuses_wrong_keys(transform, expected_message):
    with pytest.raises(InputError, match=expected_message):
        AugmentationPipeline(transform, (16, 16), class_count=3)


@pytest.mark.parametrize("slice_count", [1, 3])
def test_postprocessing_applies_stock_transform_after_restored(slice_count):
    expected_mask = np.zeros((slice_count, 9, 9), np.uint8)
    expected_mask[:, 1:6, 1:6] = 2
    mask = expected_mask.copy()
    mask[slice_count // 2, [3, 8], [3, 8]] = [0, 2]  # a hole and an island
    steps = [Restored(True), transforms.Activationsd("pred", softmax=True), transforms.FillHolesd("pred")]
    np.testing.assert_equal(PostprocessingPipeline(transforms.Compose(steps))(mask, class_count=3), expected_mask)


def test_postprocessing_refuses_values_that_are_no_class():
    with pytest.raises(InputError, match="no class"):
        PostprocessingPipeline(transforms.ShiftIntensityd("pred", 5))(np.zeros((1, 4, 4), np.uint8), class_count=2)
