"""`Segmenter`: tiles, neighboring slices, batches and guidance."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from monai.transforms import CropForegroundd
from scipy import ndimage
from torch import nn

from tests.transforms.scans import build_image, build_volume
from wsseg.data.labels import IGNORE
from wsseg.inference import Segmenter, SoftmaxInferer
from wsseg.inference import segmenter as segmenter_module
from wsseg.inference.calibration import Calibration
from wsseg.inference.segmenter import TileLimits
from wsseg.networks import PyramidNet, UNet
from wsseg.transforms import Preprocessd, Restored, StockPreprocessd, tiles

MAP_NAMES = ("uncertainty", "confidence", 1)


def build_segmenter(network, preprocessing, patch_size=None, **inferer_options):
    return Segmenter(
        network, preprocessing, SoftmaxInferer(amp=False, **inferer_options), Restored(), "cpu", patch_size
    )


def build_threshold_network(spatial_dims=2, channel_count=1, channel_index=0):
    """Return a network that predicts class 1 where one channel exceeds 0.5."""
    network = (nn.Conv2d, nn.Conv3d)[spatial_dims - 2](channel_count, 2, kernel_size=1)
    nn.init.zeros_(network.weight).data[1, channel_index] = 8
    network.bias.data = torch.tensor([4.0, 0])
    return network


def generate_smooth_noise(shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 2)
    return (255 * (noise - noise.min()) / np.ptp(noise)).astype(np.uint8)


def lower_tile_limits(monkeypatch, pixel_count, alignment=8):
    monkeypatch.setattr(tiles, "TILE_ALIGNMENT", alignment)
    for name in ("PREDICTION_LIMITS", "GUIDANCE_LIMITS"):
        monkeypatch.setattr(segmenter_module, name, dict.fromkeys((2, 3), TileLimits(pixel_count, 2**25)))
    monkeypatch.setattr(segmenter_module, "get_pixels_per_batch", lambda device: 2 * pixel_count)


def record_input_shapes(network):
    shapes = []
    network.register_forward_pre_hook(lambda module, inputs: shapes.append(inputs[0].shape))
    return shapes


@pytest.mark.parametrize("zoom", [1, 2, 0.5, 1.37, 0.71])
@pytest.mark.parametrize(("spatial_dims", "neighbors"), [(2, 0), (2, 2), (3, 0)])
def test_tiled_prediction_equals_whole_prediction(monkeypatch, spatial_dims, neighbors, zoom):
    scan = build_volume(generate_smooth_noise((7, 70, 90) if spatial_dims == 2 else (44, 50, 54)))
    preprocessing = Preprocessd(
        1, spacing=1 / zoom, slice_spacing=1 / zoom, spatial_dims=spatial_dims, neighbors=neighbors
    )
    network = (nn.Conv2d, nn.Conv3d)[spatial_dims - 2](2 * neighbors + 1, 3, kernel_size=3, padding=1)
    weights = network.weight.data.mul_(10).flatten(1)
    network.bias.data = -0.5 * weights.sum(1)
    segmenter = build_segmenter(network, preprocessing, flips=[1])
    monkeypatch.setattr(segmenter_module, "DEFAULT_PATCH_LENGTH", 8 * (spatial_dims - 1))
    expected = segmenter(scan, map_names=MAP_NAMES)
    assert len(np.unique(expected.mask)) > 1

    lower_tile_limits(monkeypatch, int(np.prod(np.multiply(scan.shape[-spatial_dims:], zoom)) / 3))
    input_shapes = record_input_shapes(network)
    prediction = segmenter(scan, map_names=MAP_NAMES)
    assert len(input_shapes) >= 2 * 4
    is_exact = zoom in (1, 2, 0.5)  # otherwise a tile is shifted by a fraction of a pixel
    assert (prediction.mask == expected.mask).mean() > (0.9999 if is_exact else 0.98)
    for name in MAP_NAMES:
        errors = np.abs(prediction.maps[name] - expected.maps[name])
        assert errors.max() < 1e-4 if is_exact else errors.mean() < 0.01
    assert prediction.case_uncertainty == pytest.approx(expected.case_uncertainty, abs=1e-5 if is_exact else 0.01)


def test_aligned_tiles_leave_no_seam_with_strided_network(monkeypatch):
    network = UNet(1, 3, width=4).eval()
    scan = build_image(generate_smooth_noise((64, 608)))
    segmenter = build_segmenter(network, Preprocessd(1), patch_size=(64, 224))
    expected_probability = segmenter(scan, map_names=[1]).maps[1]
    lower_tile_limits(monkeypatch, 64 * 400, tiles.TILE_ALIGNMENT)
    input_shapes = record_input_shapes(network)
    np.testing.assert_allclose(segmenter(scan, map_names=[1]).maps[1], expected_probability, atol=1e-6)
    assert len(input_shapes) > 1


@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_neighbor_channels_hold_adjacent_slices_and_repeat_outermost(monkeypatch, offset):
    lower_tile_limits(monkeypatch, 64)
    mask = np.random.default_rng(0).integers(2, size=(7, 8, 8, 2), dtype=np.uint8)
    network = build_threshold_network(channel_count=6, channel_index=4 + offset)  # of the second channel
    prediction = build_segmenter(network, Preprocessd(2, neighbors=1))(build_volume(255 * mask))
    np.testing.assert_equal(prediction.mask, mask[np.clip(np.arange(7) + offset, 0, 6), ..., 1])


def test_3d_model_segments_2d_image_as_volume_of_one_slice():
    pixels = generate_smooth_noise((40, 60))
    preprocessing = Preprocessd(1, spacing=1, slice_spacing=2, spatial_dims=3)
    segmenter = build_segmenter(PyramidNet(1, 3, width=4, spatial_dims=3), preprocessing, (8, 32, 32))
    expected_probabilities = segmenter.network.eval()(torch.from_numpy(pixels)[None, None, None] / 255).softmax(1)
    optimized_segmenter = segmenter.optimize_for_inference()
    scan = build_image(pixels)
    for prediction in [optimized_segmenter(scan, map_names=[1]), *optimized_segmenter.predict_batch([scan] * 2, [1])]:
        np.testing.assert_allclose(prediction.maps[1], expected_probabilities[0, 1].detach(), atol=1e-5)


def test_predict_batch_accepts_frames_of_different_sizes():
    frames = [generate_smooth_noise(shape) for shape in [(20, 30), (20, 30), (33, 25)]]
    frames[1] = 255 - frames[1]
    predictions = build_segmenter(build_threshold_network(), Preprocessd(1)).predict_batch([*map(build_image, frames)])
    np.testing.assert_equal([prediction.mask[0] for prediction in predictions], [frame > 127 for frame in frames])


def test_pixels_outside_stock_crop_are_certain_background():
    pixels = np.zeros((20, 30), np.uint8)
    pixels[3:9, 11:15] = 255
    preprocessing = StockPreprocessd(1, transform=CropForegroundd("image", "image"))
    prediction = build_segmenter(build_threshold_network(), preprocessing)(build_image(pixels), map_names=MAP_NAMES)
    np.testing.assert_equal(prediction.mask[0], pixels > 0)
    assert {name: values[0, 0, 0] for name, values in prediction.maps.items()} == {
        "uncertainty": 0,
        "confidence": 1,
        1: 0,
    }


@pytest.mark.parametrize(("spatial_dims", "neighbors"), [(2, 0), (2, 1), (3, 0)])
@pytest.mark.parametrize("is_tiled", [False, True])
def test_guidance_matches_and_propagates_scribbles_and_keeps_network(monkeypatch, spatial_dims, neighbors, is_tiled):
    if is_tiled:
        lower_tile_limits(monkeypatch, 600)
    scan = build_volume(np.full((5, 60, 100), 100, np.uint8))
    network = build_threshold_network(spatial_dims, 2 * neighbors + 1)
    preprocessing = Preprocessd(1, spacing=2, spatial_dims=spatial_dims, neighbors=neighbors)
    segmenter = build_segmenter(network, preprocessing, (4, 8, 8)[-spatial_dims:]).optimize_for_inference()
    scribbles = np.full(scan.shape, IGNORE, np.uint8)
    scribbles[3, 41, 20:90] = 1
    unguided = segmenter(scan, map_names=[1])
    guided = segmenter(scan, scribbles, [1])
    assert not unguided.mask.any()
    assert guided.mask[3, 36:47, 20:90].all()
    assert not guided.mask[3, :20].any()
    assert not guided.mask[[0, 1, 2, 4]].any()
    assert (guided.maps[1][0] > unguided.maps[1][0]).all()  # fine-tuning affects every slice
    np.testing.assert_equal(segmenter(scan, map_names=[1]).maps, unguided.maps)


def test_temperature_softens_maps_and_changes_no_mask():
    network = nn.Conv2d(1, 4, kernel_size=3, padding=1)
    network.bias.data = -0.5 * network.weight.data.mul_(30).flatten(1).sum(1)
    segmenter = build_segmenter(network, Preprocessd(1, spacing=2.7))
    scan = build_volume(generate_smooth_noise((3, 70, 90)))
    expected = segmenter(scan, map_names=MAP_NAMES)
    prediction = replace(segmenter, calibration=Calibration(temperature=3))(scan, map_names=MAP_NAMES)
    assert len(np.unique(expected.mask)) > 2
    np.testing.assert_equal(prediction.mask, expected.mask)
    assert prediction.maps["confidence"].mean() < expected.maps["confidence"].mean() - 0.05
    assert prediction.maps["uncertainty"].mean() > expected.maps["uncertainty"].mean() + 0.05


def test_confidence_filter_keeps_confident_voxel_and_removes_uncertain_component():
    slices = np.zeros((3, 20, 30), np.uint8)
    slices[:, 2:12, 2:12] = 255
    slices[1, 16, 5] = 250
    slices[:, 2:8, 20:26] = 150
    segmenter = build_segmenter(build_threshold_network(), Preprocessd(1))
    np.testing.assert_equal(segmenter(build_volume(slices)).mask, slices > 0)
    segmenter.postprocessing = Restored(None, min_peak_ratio=0.95)
    np.testing.assert_equal(segmenter(build_volume(slices)).mask, slices > 150)
