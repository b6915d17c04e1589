"""The shapes that `wsseg export` accepts, which files it replaces, and what its files reveal."""

import io
import json
import shutil
import sys
import zipfile
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

import wsseg
from tests.file_system import limit_file_size, read_files
from tests.generate import write_nnunet
from wsseg.inference.export_files import validate_export_path, write_export

STOCK_NETWORK = {
    "_target_": "monai.networks.nets.SegResNet",
    "init_filters": 8,
    "blocks_down": [1, 1],
    "blocks_up": [1],
}


@pytest.mark.parametrize(
    ("channel_count", "settings", "declared_shape", "input_shape"),
    [
        (1, {"spatial_dims": 3, "width": 4}, [1, "slices", "height", "width"], (1, 3, 40, 61)),
        (5, {"spatial_dims": 2, "neighbors": 1, "width": 4}, [15, "height", "width"], (15, 40, 61)),
        (5, {"crop": [32, 48], "network_def": STOCK_NETWORK}, [5, 32, 48], (5, 32, 48)),
    ],
    ids=["3d", "neighbors", "stock"],
)
def test_exports_reproduce_logits_for_any_sample_shape(tmp_path, channel_count, settings, declared_shape, input_shape):
    dataset_directory = write_nnunet(tmp_path / "data", [f"T{index}" for index in range(channel_count)])
    model = wsseg.train(dataset_directory, "run", steps=2, **settings)
    image = torch.rand(1, *input_shape)
    expected_logits = model.segmenter.network(image).detach()
    (logits,) = onnxruntime.InferenceSession(model.export("a.onnx")).run(None, {"image": image.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), expected_logits, atol=1e-4, rtol=1e-4)
    program = torch.export.load(model.export("a.pt2")).module()
    torch.testing.assert_close(program(image), expected_logits, atol=1e-4, rtol=1e-4)
    assert json.loads(Path("a.onnx.json").read_text())["input"]["shape"] == ["batch", *declared_shape]


@pytest.mark.parametrize("name", ["models/model.pt", "models/checkpoint.pt", "split.json"])
def test_export_changes_no_file_of_the_run(run_wsseg, trained_run, name):
    shutil.copytree(trained_run, "run")
    expected_files = read_files("run")
    assert name in run_wsseg("export", "run", "--out", f"run/{name}", fails=True)
    assert read_files("run") == expected_files


@pytest.mark.parametrize(("output_name", "existing_name"), [("a.pt2",) * 2, ("a.onnx",) * 2, ("a.onnx", "a.onnx.json")])
def test_export_refuses_other_files(tmp_path, run_wsseg, trained_run, output_name, existing_name):
    shutil.copy(trained_run / ("split.json" if existing_name.endswith(".json") else "models/model.pt"), existing_name)
    expected_files = read_files(tmp_path)
    assert f"{existing_name} exists" in run_wsseg("export", trained_run, "--out", output_name, fails=True)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize("name", ["a.onnx", "a.pt2"])
def test_export_has_no_local_path_and_is_replaceable_until_edited(tmp_path, trained_run, name):
    path = wsseg.load(trained_run).export(name)
    files = read_files(tmp_path)
    contents = list(files.values())
    if name == "a.pt2":
        with zipfile.ZipFile(io.BytesIO(files[name])) as archive:
            contents += [archive.read(member) for member in archive.namelist()]
    else:
        onnx.checker.check_model(path)
    local_paths = [Path(wsseg.__file__).parent, Path(torch.__file__).parent, sys.prefix, trained_run.parent, tmp_path]
    for text in [*map(str, local_paths), '.py"']:
        assert not any(text.encode() in content for content in contents), text

    with pytest.raises(wsseg.InputError, match="cannot be written"), limit_file_size(1000):
        write_export(b"small", {"large": "x" * 2000}, path)
    assert read_files(tmp_path) == files

    validate_export_path(path)
    path.write_bytes(files[name][:1000] + b"edit" + files[name][1000:])
    with pytest.raises(wsseg.InputError, match="is not wsseg's unedited export"):
        validate_export_path(path)


def test_unmarked_onnx_is_replaceable_only_if_its_nodes_come_from_wsseg():
    path = Path("a.onnx")
    node = onnx.helper.make_node("Relu", ["image"], ["logits"])
    image, logits = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in ("image", "logits")
    )
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "graph", [image], [logits]), producer_name="pytorch")
    onnx.save(model, path)
    with pytest.raises(wsseg.InputError, match="is not wsseg's unedited export"):
        validate_export_path(path)

    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.class_hierarchy", value="['wsseg.networks.unet.UNet']")
    onnx.save(model, path)
    write_export(b"new", {}, path)
    assert path.read_bytes() == b"new"
