"""The text and the montage of `wsseg check`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests import generate
from wsseg.data import read_dataset, split_cases, validate_split
from wsseg.data.fingerprint import CaseFingerprint
from wsseg.errors import InputError
from wsseg.planning import derive_plan
from wsseg.report.dataset_summary import DatasetSummary
from wsseg.visualization import TEXT_LINE_PIXELS, TILE_PIXELS


def format_summary(manifest):
    return "\n".join(DatasetSummary.from_manifest(manifest).format_lines())


def save_channels(root, case_name, channel_count):
    """Replace a case's image with a TIFF whose channel `index` is bright in the columns from `10 * index` on."""
    image = np.random.default_rng(list(case_name.encode())).integers(0, 9, (channel_count, 40, 60), np.uint16)
    for index, channel in enumerate(image):
        channel[:, 10 * index : 10 * index + 10] = 100 * 4**index
    (root / f"images/{case_name}.png").unlink()
    tifffile.imwrite(root / f"images/{case_name}.tif", image, imagej=True, metadata={"axes": "CYX"})


def test_summary_lists_groups_notices_and_model_labels(tmp_path):
    generate.write_directory_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_text(generate.DATASET_YAML + "groups: {ann: [c0, c3]}")
    manifest = replace(read_dataset(tmp_path), has_model_labels=True, notices=["a.txt is not an image."])
    text = format_summary(manifest)
    assert "ann: c0, c3" in text
    assert "a.txt is not an image." in text
    assert "model-labelled" in text
    assert "model-labelled" in split_cases(manifest).description
    assert "model-labelled" not in format_summary(read_dataset(tmp_path))


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"spacing": [0.002, 0.00005, 0.00025]}, "0.00025 by 0.00005 mm, 0.002 mm between slices"),
        ({"spacing": [10, 1.5625, 1.5625]}, "1.56 by 1.56 mm, 10 mm between slices"),
        ({"spacing": [1, 0.2, 0.2], "is_time_series": True}, "0.2 by 0.2 mm"),
        ({"spacing": [1, 0.2, 0.2], "shape": [1, 8, 8]}, "0.2 by 0.2 mm"),
        ({}, "none in the files, so sizes and distances are in pixels"),
    ],
)
def test_summary_formats_spacing(tmp_path, fields, expected_text):
    manifest = read_dataset(generate.write_directory_dataset(tmp_path, case_count=1))
    fingerprint = replace(CaseFingerprint([3, 8, 8], None, False, True, [1], [0], [], None), **fields)
    assert f"Spacing:     {expected_text}" in DatasetSummary(manifest, {"c0": fingerprint}, []).format_lines()


def test_one_color_image_among_gray_images_keeps_color(tmp_path):
    generate.write_directory_dataset(tmp_path)
    generate.save_image(tmp_path / "images/c4.png", generate.convert_to_color(generate.make_scene(4)[0]))
    manifest = read_dataset(tmp_path)
    assert "1 (gray) in 4 of 5 cases, 3 (color) in 1 of 5 cases; the model takes 3" in format_summary(manifest)
    assert derive_plan(validate_split(split_cases(manifest, 0), "scribbles"), False).channel_count == 3


@pytest.mark.parametrize("channel_count", [2, 4, 5])
def test_summary_and_plan_have_every_channel(tmp_path, channel_count):
    generate.write_directory_dataset(tmp_path, case_count=1)
    save_channels(tmp_path, "c0", channel_count)
    manifest = read_dataset(tmp_path)
    assert f"Channels:    {channel_count}\n" in format_summary(manifest)
    assert derive_plan(validate_split(split_cases(manifest), "scribbles"), False).channel_count == channel_count

    montage = np.asarray(DatasetSummary.from_manifest(manifest).render_scribble_montage())
    tile_rows = montage[TEXT_LINE_PIXELS + 1, :, 0].reshape(channel_count, TILE_PIXELS)
    stripe_centers = (np.arange(channel_count) * 10 + 5) * TILE_PIXELS // 60
    assert np.array_equal(tile_rows[:, stripe_centers] > 128, np.eye(channel_count))


@pytest.mark.parametrize("case_name", ["c0", "c4"])
def test_case_with_other_channel_count_is_rejected_by_name(tmp_path, case_name):
    save_channels(generate.write_directory_dataset(tmp_path), case_name, 2)
    manifest = read_dataset(tmp_path)
    (error_message,) = DatasetSummary.from_manifest(manifest).error_messages
    assert f"{Path('images', case_name)}.tif has a channel count of 2" in error_message
    with pytest.raises(InputError, match=rf"{case_name}\.tif has a channel count of 2"):
        validate_split(split_cases(manifest), "scribbles")


@pytest.mark.parametrize(
    ("channel_names", "expected_tile_counts"),
    [(["T1", "FLAIR", "T1c"], (3, 6)), (["R", "G", "B"], (1, 5)), ([f"b{index}" for index in range(64)], (11, 6))],
)
def test_summary_names_channels_and_shows_each_unless_rgb(tmp_path, channel_names, expected_tile_counts):
    summary = DatasetSummary.from_manifest(read_dataset(generate.write_nnunet(tmp_path, channel_names)))
    assert not summary.error_messages
    assert f"Channels:    {len(channel_names)}: {', '.join(channel_names)}" in summary.format_lines()
    width, height = summary.render_scribble_montage().size
    assert (height // (TILE_PIXELS + TEXT_LINE_PIXELS), width // TILE_PIXELS) == expected_tile_counts


def test_one_channel_volume_among_three_sequences_is_rejected(tmp_path):
    for index, channel_count in enumerate([3, 3, 1]):
        image, _, scribbles = generate.make_volume(index)
        generate.save_nifti(
            tmp_path / f"images/c{index}.nii", np.stack(generate.make_channels(image, channel_count), -1)
        )
        generate.save_nifti(tmp_path / f"scribbles/c{index}.nii", scribbles)
    (error_message,) = DatasetSummary.from_manifest(read_dataset(tmp_path)).error_messages
    assert "c2.nii has a channel count of 1, but 2 other images are of 3 channels" in error_message
