"""The Python API: `Model.predict`, and the exports of a model from `wsseg.train`."""

import json
from itertools import product

import nibabel
import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ckpt_export
from PIL import Image

import wsseg
from tests import generate
from tests.settings import TINY_SETTINGS


def test_predict_returns_masks_of_command_for_arrays_and_paths(tmp_path, trained_run, run_wsseg):
    image, _, scribbles = generate.make_scene(3)
    volume = generate.make_volume()[0]
    generate.save_image(tmp_path / "in/a.png", image)
    generate.save_nifti(tmp_path / "in/b.nii.gz", volume)
    run_wsseg("predict", trained_run, "in", "--out", "out")
    expected_2d_mask = np.asarray(Image.open("out/a.png"))
    expected_3d_mask = nibabel.load("out/b.nii.gz").get_fdata()

    model = wsseg.load(trained_run)
    assert model.classes == {"background": 0, "square": 7, "bar": 200}
    for equivalent_input in (image, np.dstack([image] * 3), "in/a.png"):
        np.testing.assert_equal(model.predict(equivalent_input).mask, expected_2d_mask)
    np.testing.assert_equal(model.predict("in/b.nii.gz").mask, expected_3d_mask)
    np.testing.assert_equal(model.predict(volume.T, spacing=(8, 1.5, 1.5)).mask, expected_3d_mask.T)

    scribbles[35, 30:40] = 2
    result = model.predict(image, strokes=scribbles)
    assert (result.mask[35, 30:40] == 200).all()
    assert result.uncertainty.shape == image.shape


@pytest.mark.parametrize(
    ("image", "options", "expected_message"),
    [
        (np.zeros(5), {}, "has shape"),
        (np.full((9, 9), np.nan), {}, "NaN"),
        (np.zeros((9, 9)), {"spacing": (1, 1, 1)}, "2 spatial axes"),
        (np.zeros((9, 9)), {"strokes": np.eye(8)}, "should have shape"),
        (np.zeros((9, 9)), {"strokes": np.eye(9)}, "Use 255"),
    ],
)
def test_predict_rejects_invalid_arrays(trained_run, image, options, expected_message):
    with pytest.raises(wsseg.InputError, match=expected_message):
        wsseg.load(trained_run).predict(image, **options)


@pytest.mark.parametrize(
    ("method", "layout"), [("auto", "acdc"), ("bayesian", "acdc"), ("defseg", "acdc"), ("defseg_dino", "polyp")]
)
def test_exports_reproduce_network_logits(tmp_path, run_wsseg, method, layout):
    dataset_directory = generate.LAYOUT_WRITERS[layout](tmp_path / "data")
    model = wsseg.train(dataset_directory, "run", method=method, steps=4, **TINY_SETTINGS[method])
    network = model.segmenter.network

    run_wsseg("export", "run")
    metadata = json.loads((tmp_path / "run/models/model.onnx.json").read_text())
    assert [class_entry["name"] for class_entry in metadata["classes"]] == list(model.classes)
    channel_count, *declared_shape = metadata["input"]["shape"][1:]
    has_dynamic_shape = declared_shape == ["height", "width"]
    image = torch.rand(5, channel_count, *((53, 70) if has_dynamic_shape else declared_shape))
    expected_logits = network(image).detach()
    for batch_size in (1, 5):
        session = onnxruntime.InferenceSession("run/models/model.onnx")
        (logits,) = session.run(None, {"image": image[:batch_size].numpy()})
        np.testing.assert_allclose(logits, expected_logits[:batch_size], atol=1e-4)

    run_wsseg("export", "run", "--out", "model.pt2")
    assert json.loads((tmp_path / "model.pt2.json").read_text()) == metadata
    program = torch.export.load("model.pt2").module()
    spatial_shapes = [(33, 40), (53, 70), (64, 64), (256, 320)] if has_dynamic_shape else [declared_shape]
    for batch_size, spatial_shape in product((1, 3), spatial_shapes):
        batch = torch.rand(batch_size, channel_count, *spatial_shape)
        torch.testing.assert_close(program(batch), network(batch), atol=1e-4, rtol=1e-4)

    ckpt_export(
        "network_def",
        "model.ts",
        ckpt_file="run/models/model.pt",
        meta_file="run/configs/metadata.json",
        config_file="run/configs/inference.json",
    )
    torch.testing.assert_close(torch.jit.load("model.ts")(image), expected_logits)
