"""`PatchDataset`, its tile cache, and `PatchSampler`."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests import generate
from wsseg.data import read_dataset, split_cases
from wsseg.data.labels import IGNORE
from wsseg.engine import PatchDataset, tile_cache
from wsseg.engine.sampler import PatchSampler
from wsseg.transforms import Preprocessd

PATCH_SIZE = (32, 32)
FULL_RANGE = [{"kind": "full_range"}]


def build_dataset(root, image, scribbles, preprocessing, **options):
    """Return the dataset of one case: a PNG image (H, W), or a NIfTI volume (S, H, W)."""
    for subdirectory, array in {"images": image, "scribbles": scribbles}.items():
        if array.ndim == 2:
            generate.save_image(root / subdirectory / "a.png", array)
        else:
            generate.save_nifti(root / subdirectory / "a.nii.gz", array.T)
    (root / "dataset.yaml").write_text(generate.DATASET_YAML + "slice_axis: 2" * (image.ndim == 3))
    return PatchDataset(split_cases(read_dataset(root), 0), "scribbles", preprocessing, **options)


def sample_regions(dataset, patch_size, repeat_count, margin=0):
    sampler = PatchSampler(dataset, patch_size, margin)
    rng = np.random.default_rng(0)
    return [sampler.sample_region(index, rng) for index in dataset.labeled_indices * repeat_count]


def test_pool_oversamples_rare_class_sets_and_limits_unlabeled_fraction(tmp_path):
    scribbles = np.full((50, 8, 8), IGNORE, np.uint8)
    scribbles[:10, 0, 0] = 0
    scribbles[1:10, 4, 4] = 1
    scribbles[1:10, 6, 6] = 2
    image = np.broadcast_to(np.arange(50, dtype=np.uint8)[:, None, None], scribbles.shape)
    dataset = build_dataset(tmp_path, image, scribbles, Preprocessd(1), most_repeats=6)
    assert np.bincount(dataset.build_sampling_pool(0)).tolist() == [3] + [1] * 9
    assert set(dataset.build_sampling_pool(0.25)) == set(range(50))
    assert 0.2 < np.mean(dataset.build_sampling_pool(0.25) >= 10) <= 0.25
    samples = [dataset.read_sample(item, (item.slice_index, 0, 0), (1, 8, 8)) for item in dataset.items]
    assert [round(255 * sample["image"].max().item()) for sample in samples] == list(range(50))


def test_region_beyond_the_image_is_unlabeled_and_outside_the_prior(tmp_path):
    image, _, scribbles = generate.make_scene()
    dataset = build_dataset(tmp_path, image, scribbles, Preprocessd(1), has_background_prior=True)
    sample = dataset.read_sample(dataset.items[0], (0, -5, -7), (1, 50, 74))
    padding = (7, 7, 5, 5)
    assert sample["label"][0].equal(F.pad(torch.tensor(scribbles), padding, value=IGNORE))
    torch.testing.assert_close(sample["image"][0], F.pad(torch.tensor(image) / 255, padding), atol=1e-3, rtol=0)
    assert sample["background_prior_mask"].sum() == sample["background_prior_mask"][:, 5:-5, 7:-7].sum()


@pytest.mark.parametrize(
    ("shape", "patch_size"), [((420, 500), PATCH_SIZE), ((70, 200, 40), (8, *PATCH_SIZE))], ids=["2d", "3d"]
)
def test_patches_of_tiled_scan_equal_whole_scan_and_reach_every_scribble(tmp_path, monkeypatch, shape, patch_size):
    monkeypatch.setattr(tile_cache, "MAX_TILE_VALUE_COUNT", 2**16)
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=shape, dtype=np.uint8)
    scribbles = np.full(shape, IGNORE, np.uint8)
    positions = {
        (0,) * len(shape),
        tuple(np.subtract(shape, 1)),
        *map(tuple, rng.integers(shape, size=(10, len(shape)))),
    }
    for index, position in enumerate(positions):
        scribbles[position] = index % 3
    preprocessing = Preprocessd(1, normalization=FULL_RANGE, spatial_dims=len(shape))
    dataset = build_dataset(tmp_path, image, scribbles, preprocessing)
    tile_paths = {item.path for item in dataset.items}
    assert len(tile_paths) > 1
    assert all(dataset.open_tile(path).size < image.size for path in tile_paths)

    whole_image = preprocessing({"image": next(tmp_path.glob("images/*"))})["image"].view(shape)
    sampled_positions = set()
    for sample in sample_regions(dataset, patch_size, repeat_count=80):
        offset = (sample["label"][0] != IGNORE).nonzero()[0].numpy()
        corners = [np.subtract(position, offset) for position in positions]
        regions = [tuple(map(slice, corner, corner + patch_size, strict=True)) for corner in corners]
        (region,) = [
            region
            for region in regions
            if whole_image[region].shape == patch_size and sample["image"][0].allclose(whole_image[region], atol=1e-3)
        ]
        assert np.array_equal(sample["label"][0], scribbles[region])
        corner = [span.start for span in region]
        sampled_positions |= set(map(tuple, np.argwhere(scribbles[region] != IGNORE) + corner))
    assert sampled_positions == positions


def test_sampler_reaches_each_pixel_of_many_scribbles(tmp_path):
    scribbles = np.full((40, 1500), IGNORE, np.uint8)
    scribbles[:, :30] = 1
    scribbles[0, 30] = 0
    columns = range(100, 1500, 100)
    scribbles[20, columns] = 2
    image = np.broadcast_to((np.arange(1500) + 50) // 100, scribbles.shape).astype(np.uint8)
    dataset = build_dataset(tmp_path, image, scribbles, Preprocessd(1))
    samples = sample_regions(dataset, PATCH_SIZE, repeat_count=15_000)
    sampled_values = torch.cat([sample["image"][sample["label"] == 2] for sample in samples])
    assert (255 * sampled_values).round().unique().tolist() == [column // 100 for column in columns]


def test_sampler_favors_foreground_and_visits_background_prior(tmp_path):
    scribbles = np.full((40, 600), IGNORE, np.uint8)
    scribbles[20, [20, 21]] = 1, 2
    scribbles[:, 100:110] = 0
    image = np.random.default_rng(0).integers(256, size=scribbles.shape, dtype=np.uint8)
    dataset = build_dataset(tmp_path, image, scribbles, Preprocessd(1), has_background_prior=True)
    samples = sample_regions(dataset, PATCH_SIZE, repeat_count=1000)
    assert np.mean([(sample["label"] == 1).any() for sample in samples]) == pytest.approx(0.5, abs=0.05)
    assert np.mean([sample["background_prior_mask"].any() for sample in samples]) == pytest.approx(0.25, abs=0.05)


def test_sampler_adds_margin_only_where_a_slice_exceeds_the_patch(tmp_path):
    image, _, scribbles = generate.make_scene(shape=(32, 90))
    (sample,) = sample_regions(build_dataset(tmp_path, image, scribbles, Preprocessd(1)), PATCH_SIZE, 1, margin=10)
    assert sample["image"].shape == (1, 32, 52)


def test_cache_serves_second_dataset_and_follows_changed_scribbles(tmp_path, monkeypatch):
    image, _, scribbles = generate.make_scene()
    items = build_dataset(tmp_path, image, scribbles, Preprocessd(1)).items
    with monkeypatch.context() as patch:
        patch.setattr(Preprocessd, "open_view", lambda *_: pytest.fail("The case was preprocessed again."))
        assert PatchDataset(split_cases(read_dataset(tmp_path), 0), "scribbles", Preprocessd(1)).items == items
    changed_scribbles = scribbles[::-1].copy()
    dataset = build_dataset(tmp_path, image, changed_scribbles, Preprocessd(1))
    assert np.array_equal(dataset.read_sample(dataset.items[0], (0, 0, 0), (1, 40, 60))["label"][0], changed_scribbles)
