"""Text and channels in rendered images."""

from pathlib import Path

import numpy as np
import pytest

from tests.slide_files import lower_thresholds, write_pyramid
from wsseg import visualization
from wsseg.io import read_scan
from wsseg.io.scan import Scan
from wsseg.visualization import DEFAULT_FONT_PATH, overlay_mask, render_montage, render_slice


@pytest.fixture(autouse=True)
def _hide_system_fonts(monkeypatch):
    monkeypatch.setattr(visualization, "_find_system_fonts", list)


def render_name(name):
    """Return the pixels of a montage that has `name` as its caption and its class name."""
    return render_montage([[(name, np.zeros((4, 4, 3), np.uint8))]], [name]).tobytes()


def test_names_of_equal_length_render_differently_without_system_fonts():
    names = ["äö", "üß", "жд", "яю", "肝脏", "肿瘤", "\udce4\udcf6", "\udcfc\udcdf"]
    assert len(set(map(render_name, names))) == len(names)


def test_character_without_glyph_is_transliterated():
    assert render_name("Größe 肝") == render_name("Größe Gan")


def test_installed_font_is_preferred_to_transliteration(monkeypatch, tmp_path):
    script_letter = "\N{MATHEMATICAL SCRIPT CAPITAL A}"  # in STIX, but not in DejaVu Sans
    assert render_name(script_letter) == render_name("A")
    (tmp_path / "damaged.ttf").write_text("not a font")
    font_paths = [str(tmp_path / "damaged.ttf"), str(Path(DEFAULT_FONT_PATH).with_name("STIXGeneralItalic.ttf"))]
    monkeypatch.setattr(visualization, "_find_system_fonts", lambda: font_paths)
    assert render_name(script_letter) != render_name("A")


@pytest.mark.parametrize("channel_count", [2, 4, 7, 64])
def test_render_slice_shows_each_channel_in_its_own_color(channel_count):
    pixels = np.diag(2.0 ** np.arange(channel_count))[None, None].repeat(3, axis=1)
    colors = render_slice(Scan(Path("a.tif"), pixels, is_2d=True), 0)[0]
    assert len(np.unique(colors, axis=0)) == channel_count
    assert (colors.max(axis=1) >= 254).all()


def test_three_sequences_of_a_volume_have_their_own_contrast():
    pixels = np.random.default_rng(0).random((2, 20, 30, 3)) * [1, 100, 10_000]
    assert (render_slice(Scan(Path("a.nii"), pixels), 1).max((0, 1)) == 255).all()


def test_overlay_of_slide_is_bounded_and_aligned(tmp_path, monkeypatch):
    lower_thresholds(monkeypatch)
    monkeypatch.setattr(visualization, "MAX_SLIDE_VALUE_COUNT", 3 * 50 * 80)
    mask = np.zeros((200, 320), np.uint8)
    mask[40:120, 200:280] = 1
    rgb_image = render_slice(read_scan(write_pyramid(tmp_path / "a.tif", np.dstack([mask * 200] * 3))), 0)
    assert rgb_image.shape == (50, 80, 3)
    assert np.array_equal((overlay_mask(rgb_image, mask) != rgb_image).any(-1), rgb_image[..., 0] == 200)
