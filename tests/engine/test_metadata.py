"""Each bundle's and each run's `metadata.json` is true to its network and to MONAI's bundle specification."""

from importlib.metadata import version

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow, verify_net_in_out
from packaging.version import Version

import wsseg
from tests import generate
from tests.engine.volume_datasets import write_channel_dataset
from tests.test_bundle_files import BUNDLE_NAMES
from wsseg.bundle_files import BUNDLES
from wsseg.io.json_files import read_json

# The mandatory keys, from docs/source/mb_specification.rst in MONAI's repository.
METADATA_KEYS = {
    *("version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version"),
    *("task", "description", "authors", "copyright", "network_data_format"),
}
TENSOR_KEYS = {
    *("type", "format", "modality", "num_channels", "spatial_shape"),
    *("dtype", "value_range", "is_patch_data", "channel_def"),
}


def assert_valid_bundle(config_directory, dataset_directory):
    """Validate the bundle with MONAI and against its specification, and return the format of its input."""
    for config_name, workflow_type in {"train.json": "train", "inference.json": "infer"}.items():
        config_path = str(config_directory / config_name)
        settings = {"dataset_dir": dataset_directory, "output_dir": "unused", "pretrained": False}
        workflow = ConfigWorkflow(config_path, workflow_type=workflow_type, **settings)
        workflow.initialize()
        assert workflow.check_properties() == []
    verify_net_in_out("network_def", str(config_directory / "metadata.json"), str(config_directory / "inference.json"))

    metadata = read_json(config_directory / "metadata.json")
    assert metadata.keys() >= METADATA_KEYS
    versions = metadata["required_packages_version"] | {"torch": metadata["pytorch_version"]}
    versions |= {"monai": metadata["monai_version"], "numpy": metadata["numpy_version"]}
    assert all(Version(text) <= Version(version(package)) for package, text in versions.items())

    image_format = metadata["network_data_format"]["inputs"]["image"]
    output_format = metadata["network_data_format"]["outputs"]["pred"]
    for tensor_format in (image_format, output_format):
        assert tensor_format.keys() == TENSOR_KEYS
        assert list(tensor_format["channel_def"]) == list(map(str, range(tensor_format["num_channels"])))
    # In the specification, "segmentation" has one channel, and "labels" has one for each class.
    assert (image_format["format"], output_format["format"]) == ("magnitude", "labels")
    assert output_format["is_patch_data"] == image_format["is_patch_data"]

    parser = ConfigParser(read_json(config_directory / "inference.json"))
    assert list(parser["crop"]) == image_format["spatial_shape"]
    assert list(parser.get_parsed_content("preprocessing").value_range) == image_format["value_range"]
    with torch.no_grad():
        logits = parser.get_parsed_content("network_def").eval()(
            torch.zeros(1, image_format["num_channels"], *image_format["spatial_shape"])
        )
    assert logits.shape == (1, len(parser["values"]), *output_format["spatial_shape"])
    return image_format


@pytest.mark.parametrize("bundle", BUNDLE_NAMES)
def test_bundle_is_valid(tmp_path, bundle):
    image_format = assert_valid_bundle(BUNDLES / bundle / "configs", generate.LAYOUT_WRITERS[bundle](tmp_path / "data"))
    assert image_format["is_patch_data"] == (bundle == "folder")
    assert (BUNDLES / bundle / "docs/README.md").is_file()


@pytest.mark.parametrize(
    ("settings", "expected_format"),
    [
        ({"crop": [32, 48]}, {"num_channels": 2, "spatial_shape": [32, 48], "is_patch_data": True}),
        ({"crop": [8, 32, 48]}, {"num_channels": 2, "spatial_shape": [8, 32, 48], "is_patch_data": True}),
        ({"neighbors": 1}, {"num_channels": 6, "modality": "n/a"}),
        ({"recipe": "acdc", "size": [32, 48]}, {"spatial_shape": [32, 48], "is_patch_data": False}),
    ],
    ids=["2d", "3d", "neighbors", "whole-slices"],
)
def test_run_is_valid(tmp_path, settings, expected_format):
    dataset_directory = write_channel_dataset(tmp_path / "data", channel_count=2)
    wsseg.train(dataset_directory, "run", steps=1, fold=0, width=4, batch_size=2, **settings)
    assert assert_valid_bundle(tmp_path / "run/configs", dataset_directory).items() >= expected_format.items()


def test_run_on_hounsfield_units_has_modality_ct(tmp_path):
    dataset_directory = generate.write_nnunet(tmp_path / "data", channel_names=("CT",))
    model = wsseg.train(dataset_directory, "run", steps=1, fold=0, width=4, batch_size=2)
    image_format = assert_valid_bundle(tmp_path / "run/configs", dataset_directory)
    assert (image_format["modality"], image_format["channel_def"]) == ("CT", {"0": "CT"})
    image = model.segmenter.preprocessing({"image": min(dataset_directory.glob("imagesTr/*"))})["image"].numpy()
    assert np.array_equal(image, image.clip(*image_format["value_range"]))
