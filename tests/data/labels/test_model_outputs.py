"""Predictions of wsseg become labels only with `model_labels: true`, and its maps and overlays never do."""

import numpy as np
import pytest
from PIL import Image

from tests.generate import make_scene, save_image
from wsseg.data import read_dataset
from wsseg.data.layouts import read_masks
from wsseg.errors import InputError
from wsseg.io.formats import read_scan
from wsseg.io.provenance import OutputKind
from wsseg.io.writing import write_scan

IMAGE, MASK, SCRIBBLES = make_scene()


def write_dataset(root, prediction_directory):
    """Write the case `a` with scribbles, and the case `b` with a prediction, a map and an overlay."""
    save_image(root / "images/a.png", IMAGE)
    save_image(root / "scribbles/a.png", SCRIBBLES)
    image = read_scan(save_image(root / "images/b.png", IMAGE))
    directory = root / prediction_directory
    write_scan(directory / "b", MASK[None, ..., None], image, kind=OutputKind.PREDICTION)
    write_scan(directory / "b_uncertainty", image.pixels, image, kind=OutputKind.MAP)
    write_scan(directory / "b_overlay", image.pixels, image, kind=OutputKind.OVERLAY)
    (directory / "uncertainty.csv").write_text("case,uncertainty\nb,0.1\n")


@pytest.mark.parametrize(("directory", "label_kind"), [("masks", "mask"), ("scribbles", "scribbles")])
def test_predictions_are_labels_only_if_allowed(tmp_path, directory, label_kind):
    write_dataset(tmp_path, directory)
    save_image(tmp_path / directory / "b_confidence.png", IMAGE)  # without a marker
    manifest = read_dataset(tmp_path)
    assert getattr(manifest.cases[1], label_kind) is None
    assert not manifest.error_messages
    assert not manifest.has_model_labels
    assert any("b.png" in notice and "model_labels: true" in notice for notice in manifest.notices)

    (tmp_path / "dataset.yaml").write_text("model_labels: true")
    manifest = read_dataset(tmp_path)
    case = manifest.cases[1]
    assert np.array_equal(getattr(case, label_kind).read_labels(case.read_image())[0], MASK)
    assert not manifest.error_messages
    assert manifest.has_model_labels
    assert any("b_overlay.png" in notice and "b_uncertainty.png" in notice for notice in manifest.notices)


def test_edited_prediction_is_a_mask(tmp_path):
    write_dataset(tmp_path, "masks")
    edited_mask = np.array(Image.open(tmp_path / "masks/b.png"))
    edited_mask[:2] = 1
    save_image(tmp_path / "masks/b.png", edited_mask)
    case = read_dataset(tmp_path).cases[1]
    assert np.array_equal(case.mask.read_labels(case.read_image())[0], edited_mask)


def test_mask_directory_refuses_predictions_unless_allowed(tmp_path):
    write_dataset(tmp_path, "masks")
    with pytest.raises(InputError, match=r"b\.png.*model_labels: true"):
        read_masks(tmp_path / "masks")
    (tmp_path / "dataset.yaml").write_text("model_labels: true")
    manifest = read_masks(tmp_path / "masks")
    assert [case.name for case in manifest.cases] == ["b"]
    assert manifest.has_model_labels


def test_prediction_among_class_files_is_an_error(tmp_path):
    image = read_scan(save_image(tmp_path / "images/a.png", IMAGE))
    save_image(tmp_path / "masks/a/organ.png", MASK)
    write_scan(tmp_path / "masks/a/tumor", MASK[None, ..., None], image, kind=OutputKind.PREDICTION)
    (error_message,) = read_dataset(tmp_path).error_messages
    assert "tumor.png" in error_message
    assert "model_labels: true" in error_message
