"""Every method trains and predicts in 2D and 3D, with any number of channels. A new overlay is found by itself."""

import numpy as np
import pytest
from torch.nn.modules.module import register_module_forward_pre_hook

import wsseg
from tests.engine.volume_datasets import write_channel_dataset
from tests.settings import TINY_SETTINGS
from wsseg.bundle_files import find_method_overlays
from wsseg.data.labels import IGNORE
from wsseg.io.json_files import read_json
from wsseg.methods import Stage

CLASS_INDICES = {0, 1, 2}


@pytest.fixture(scope="module", params=[1, 2, 5], ids="{}-channels".format)
def channel_count(request):
    return request.param


@pytest.fixture(scope="module", params=[2, 3], ids="{}d".format)
def spatial_dims(request):
    return request.param


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory, channel_count, spatial_dims):
    return write_channel_dataset(tmp_path_factory.mktemp("data"), channel_count, is_volume=spatial_dims == 3)


def train_recording_batches(dataset_directory, **settings):
    """Return a model after two steps, and the batches that its stages received."""
    batches = []

    def record_batch(module, arguments):
        if isinstance(module, Stage):
            batches.append(arguments[0])

    with register_module_forward_pre_hook(record_batch):
        return wsseg.train(dataset_directory, "run", steps=2, fold=0, batch_size=2, **settings), batches


@pytest.mark.parametrize("method_name", TINY_SETTINGS)
def test_method_trains_and_predicts(method_name, dataset_directory, channel_count, spatial_dims):
    settings = TINY_SETTINGS[method_name] | {"method": method_name, "spatial_dims": spatial_dims}
    model, batches = train_recording_batches(dataset_directory, **settings)

    expected_dims = min(spatial_dims, read_json(find_method_overlays()[method_name]).get("max_spatial_dims", 3))
    patch_size = read_json(model.run.plan_path)["crop"]
    assert len(patch_size) == expected_dims
    assert len(batches) == 2
    for batch in batches:
        assert batch["image"].shape == (2, channel_count, *patch_size)
        assert batch["label"].shape == (2, 1, *patch_size)
        assert set(batch["label"].unique().tolist()) <= CLASS_INDICES | {IGNORE}
        assert batch["is_dense"].tolist() == [method_name == "full"] * 2
    image_format = read_json(model.run.metadata_path)["network_data_format"]["inputs"]["image"]
    assert (image_format["num_channels"], image_format["spatial_shape"]) == (channel_count, patch_size)

    result = model.predict(min((dataset_directory / "images").iterdir()))
    assert result.mask.shape == ((60, 40, 5) if spatial_dims == 3 else (40, 60))
    assert set(np.unique(result.mask)) <= CLASS_INDICES
    assert np.isfinite(result.uncertainty).all()


def test_neighbors_are_the_same_channels_in_training_and_prediction(tmp_path):
    dataset_directory = write_channel_dataset(tmp_path / "data", channel_count=2, case_count=1, slice_count=3)
    no_augmentation = {"_target_": "wsseg.transforms.Augment", "crop": "@crop"}
    settings = {"neighbors": 1, "width": 4, "crop": [40, 60], "augmentation": no_augmentation}
    model, batches = train_recording_batches(dataset_directory, **settings)

    inputs = []
    model.segmenter.network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    model.segmenter(dataset_directory / "images/c0.nii.gz")
    predicted_slices = inputs[-1]
    assert predicted_slices.shape == (3, 6, 40, 60)
    # The first channel of the middle slice's input is the first slice, and the first slice repeats itself.
    assert predicted_slices[1, 0].equal(predicted_slices[0, 1])
    assert predicted_slices[0, 0].equal(predicted_slices[0, 1])
    assert not predicted_slices[1, 0].equal(predicted_slices[1, 1])
    for image in batches[0]["image"]:
        assert any(image.allclose(predicted_slice, atol=2e-3) for predicted_slice in predicted_slices)
