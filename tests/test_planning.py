from dataclasses import replace

import numpy as np
import pytest

from wsseg.data.fingerprint import CaseFingerprint
from wsseg.planning import CPU_LIMITS, derive_plan

CHANNEL_STATISTICS = {"resembles_ct": False, "has_negative_values": False, "foreground_range": [20, 80]}
BASE_FINGERPRINT = CaseFingerprint(
    shape=[1, 1000, 1000],
    spacing=None,
    is_color=False,
    is_uint8=True,
    class_pixel_counts=[9, 9],
    labeled_slice_indices=[0],
    foreground_box=[0, 0, 1, 1],
    object_length=20,
    channel_statistics=[CHANNEL_STATISTICS],
)
COLOR_FIELDS = {"is_color": True, "channel_count": 3, "channel_statistics": [CHANNEL_STATISTICS] * 3}


def derive_case_plan(spatial_dims=2, channel_names=(), **fields):
    return derive_plan([replace(BASE_FINGERPRINT, **fields)], False, spatial_dims, channel_names)


@pytest.mark.parametrize("axis_length", [300, 5000, 20000])
def test_scale_follows_object_length_and_not_image_size(axis_length):
    shape = [1, axis_length, axis_length]
    assert derive_case_plan(shape=shape, object_length=5).scale == 1
    assert derive_case_plan(shape=shape, object_length=4 * CPU_LIMITS.max_object_length).scale == 0.25


def test_spacing_measures_objects_in_millimeters():
    object_mm = 2 * CPU_LIMITS.max_object_length
    fingerprints = [
        replace(BASE_FINGERPRINT, shape=[9, 256, 256], spacing=[5, mm, mm], object_length=object_mm / mm)
        for mm in (0.5, 1, 4)
    ]
    assert derive_plan(fingerprints, is_gpu=False).spacing == 2


def test_implausible_spacings_are_not_used():
    fingerprints = [replace(BASE_FINGERPRINT, spacing=[1, mm, mm]) for mm in (1, 1, 1000)]
    assert derive_plan(fingerprints, is_gpu=False).spacing is None


@pytest.mark.parametrize(("box_extent", "expected_patch_length", "expected_batch_size"), [(0.3, 112, 6), (0.4, 176, 4)])
def test_large_objects_get_entire_slices_and_smaller_batches(box_extent, expected_patch_length, expected_batch_size):
    plan = derive_case_plan(shape=[1, 256, 256], object_length=38, foreground_box=[0, 0, box_extent, box_extent])
    assert plan.patch_size == [expected_patch_length, expected_patch_length]
    assert plan.batch_size == expected_batch_size


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_batch_is_bounded_for_any_shape(seed, spatial_dims):
    rng = np.random.default_rng(seed)
    shape = np.exp(rng.uniform(1, [6.5, 9, 9])).astype(int).tolist()
    plan = derive_case_plan(spatial_dims, shape=shape, spacing=[rng.uniform(0.3, 10), 1, 1])
    assert len(plan.patch_size) == spatial_dims
    assert all(length % 8 == 0 for length in plan.patch_size)
    assert plan.batch_size >= 2
    assert plan.batch_size * np.prod(plan.patch_size) < 4 * CPU_LIMITS.batch_length**2


def test_3d_patch_has_fewer_slices_if_they_are_thick():
    isotropic_plan = derive_case_plan(3, shape=[200, 200, 200], spacing=[1, 1, 1])
    anisotropic_plan = derive_case_plan(3, shape=[40, 200, 200], spacing=[5, 1, 1])
    assert (isotropic_plan.anisotropy, anisotropic_plan.anisotropy) == (1, 5)
    assert isotropic_plan.patch_size[0] >= 2 * anisotropic_plan.patch_size[0]


@pytest.mark.parametrize(
    ("fields", "expected_is_rgb"),
    [
        ({}, True),
        ({"is_uint8": False}, False),
        ({"shape": [20, 99, 99]}, False),
        ({"channel_names": ["T1", "T2", "PD"]}, False),
    ],
)
def test_three_channels_are_rgb_only_in_8_bit_2d_images(fields, expected_is_rgb):
    plan = derive_case_plan(**COLOR_FIELDS | fields)
    assert (plan.is_rgb, plan.strict_channels) == (expected_is_rgb, not expected_is_rgb)
    expected_kind = "full_range" if expected_is_rgb else "percentiles"
    assert [normalization["kind"] for normalization in plan.intensity_normalization] == [expected_kind] * 3


def test_each_channel_has_its_own_normalization():
    plan = derive_case_plan(channel_names=["PET", "CT"], channel_count=2, channel_statistics=[CHANNEL_STATISTICS] * 2)
    assert [normalization["kind"] for normalization in plan.intensity_normalization] == ["percentiles", "hounsfield"]


def test_small_objects_all_over_a_large_image_get_small_patches():
    assert derive_case_plan(object_length=8).patch_size == [64, 64]
    assert derive_case_plan(object_length=CPU_LIMITS.max_object_length).patch_size == [192, 192]


@pytest.mark.parametrize(
    ("spacing", "spatial_dims", "expected_count"),
    [([1, 1, 1], 2, 2), ([4, 1, 1], 2, 0), (None, 2, 0), ([1, 1, 1], 3, 0)],
)
def test_2d_network_takes_neighbors_only_from_thin_slices(spacing, spatial_dims, expected_count):
    assert derive_case_plan(spatial_dims, shape=[40, 64, 64], spacing=spacing).neighbor_count == expected_count


@pytest.mark.parametrize(("mean", "expected_axes"), [([0.5, 0.5], [0, 1]), ([0.5, 0.2], []), ([0.2, 0.5], [])])
def test_class_on_one_side_disables_flips(mean, expected_axes):
    class_positions = [{"class_index": 1, "mean": mean, "std": [0.05, 0.05]}]
    assert derive_case_plan(class_positions=class_positions).flip_axes == expected_axes


def test_points_get_patches_that_show_whole_objects():
    plan = derive_case_plan(object_length=100, foreground_box=[0.5, 0.5, 0.501, 0.501])
    assert min(plan.patch_size) > 2 * 100 * plan.scale
