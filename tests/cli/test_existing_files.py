"""`wsseg check` and `wsseg scribble` replace only their own files."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.file_system import limit_file_size, read_files
from tests.generate import make_scene, save_image, write_directory_dataset


@pytest.fixture(autouse=True)
def _write_dataset(tmp_path):
    write_directory_dataset(tmp_path / "data")
    (tmp_path / "data/dataset.yaml").write_text(
        "classes: {background: 0, square: 1, bar: 2}\nunlabelled: 255\ntest: [c0]\n"
    )


@pytest.mark.parametrize("path", ["data/images/c0.png", "data/dataset.yaml", "data/images"])
def test_check_refuses_sheet_over_other_file(run_wsseg, path):
    expected_files = read_files("data")
    assert f"{path} exists" in run_wsseg("check", "data", "--sheet", path, fails=True)
    assert read_files("data") == expected_files


@pytest.mark.parametrize("name", ["wsseg-check.png", "sheet"])
def test_check_replaces_own_sheet(tmp_path, run_wsseg, name):
    run_wsseg("check", "data", "--sheet", name)
    first_content = (tmp_path / name).read_bytes()
    save_image(tmp_path / "data/images/c0.png", 255 - make_scene(0)[0])
    run_wsseg("check", "data", "--sheet", name)
    assert (tmp_path / name).read_bytes() != first_content


def test_default_sheet_replaces_unmarked_montage_but_no_other_image(tmp_path, run_wsseg):
    montage = Image.new("RGB", (5 * 256, 256 + 18 + 18 + 6), "white")
    ImageDraw.Draw(montage).rectangle((2, 18, 253, 200), "gray")
    montage.save("wsseg-check.png")
    run_wsseg("check", "data")
    assert not np.array_equal(Image.open("wsseg-check.png"), montage)
    Image.new("RGB", montage.size, "gray").save("wsseg-check.png")
    assert "wsseg-check.png exists" in run_wsseg("check", "data", fails=True)


def test_check_reports_full_disk(tmp_path, run_wsseg):
    run_wsseg("check", "data", "--sheet", "first.png")
    with limit_file_size(100):
        assert "wsseg-check.png cannot be written" in run_wsseg("check", "data", fails=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "first.png"]


@pytest.mark.parametrize(
    ("output_directory", "expected_message"),
    [("data/images", "images"), ("data", "dataset.yaml exists"), ("data/scribbles", "c1.png exists")],
)
def test_scribble_with_overwrite_changes_no_user_file(tmp_path, run_wsseg, output_directory, expected_message):
    (tmp_path / "data/scribbles/c0.png").unlink()
    expected_files = read_files("data")
    assert expected_message in run_wsseg("scribble", "data/masks", "--out", output_directory, "--overwrite", fails=True)
    assert read_files("data") == expected_files


def test_scribble_replaces_own_files_until_they_are_edited(tmp_path, run_wsseg):
    command = ("scribble", "data/masks", "--out", "out", "--overwrite")
    run_wsseg(*command)
    first_files = read_files("out")
    (tmp_path / "data/dataset.yaml").write_text("classes: {background: 0, cell: 1, bar: 2}\n")
    run_wsseg(*command, "--seed", 1)
    second_files = read_files("out")
    assert all(second_files[name] != content for name, content in first_files.items())

    (tmp_path / "out/dataset.yaml").write_bytes(second_files["dataset.yaml"] + b"groups: c\n")
    assert "dataset.yaml exists" in run_wsseg(*command, fails=True)


def test_scribble_accepts_equal_unmarked_files(tmp_path, run_wsseg):
    command = ("scribble", "data/masks", "--out", "out")
    run_wsseg(*command)
    for path in tmp_path.glob("out/*.png"):
        save_image(path, np.array(Image.open(path)))
    config_path = tmp_path / "out/dataset.yaml"
    config_path.write_text(config_path.read_text().partition("\n")[2])
    expected_files = read_files("out")
    run_wsseg(*command)
    assert read_files("out") == expected_files


def test_scribble_reads_config_beside_linked_masks(tmp_path, run_wsseg):
    (tmp_path / "storage").mkdir()
    shutil.move("data/masks", "storage/labels")
    (tmp_path / "data/masks").symlink_to(tmp_path / "storage/labels")
    assert "square: 1" in run_wsseg("scribble", "data/masks", "--out", "out")
    assert "would mix" in run_wsseg("scribble", "data/masks", "--out", "storage/labels/new", fails=True)
