"""End-to-end tests of the server, through MONAI Label's client."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
import SimpleITK as sitk

from tests import generate
from tests.label.serving import (
    SCRIPT_DIRECTORY,
    run_server,
    send_concurrent_requests,
    start_training,
    wait_for_training,
)
from wsseg.data import read_dataset
from wsseg.data.labels import IGNORE

ClientError = pytest.importorskip("monailabel.client.client").MONAILabelClientException

CLASS_VALUES = (0, 7, 200)


def submit_scribbles(client, case_name, scribbles):
    """Submit `scribbles` (S, H, W) as Slicer does: with segments numbered by position, and a stale predicted mask."""
    segment_names = client.info()["labels"]
    segment_values = [segment_names.index(name) + 1 for name in ("background strokes", "square", "bar")]
    labels = generate.recode_labels(scribbles, segment_values, 0)
    labels[:, :2] = 1  # the model's first segment
    label_path = f"{case_name}.nii.gz"
    sitk.WriteImage(sitk.GetImageFromArray(labels.astype(np.int16)), label_path)
    label_info = [{"name": name, "idx": value} for value, name in enumerate(segment_names, start=1)]
    client.save_label(case_name, label_path, params={"label_info": label_info})


def read_pixels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def read_file_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_server_completes_annotation_loop_from_unlabeled_images(tmp_path, run_wsseg):
    dataset_directory = generate.write_directory_dataset(
        tmp_path / "data", case_count=7, values=CLASS_VALUES, include_masks=False
    )
    shutil.rmtree(dataset_directory / "scribbles")
    initial_contents = read_file_contents(dataset_directory)
    with run_server(tmp_path, SCRIPT_DIRECTORY / "wsseg", "label", dataset_directory) as client:
        assert client.info()["models"] == {}
        with pytest.raises(ClientError, match="no model yet"):
            client.infer("segmentation", "c0", {})
        assert client.next_sample("uncertainty", {})["id"] == "c0"

        image_path = generate.save_image(tmp_path / "new.png", generate.make_scene(7)[0])
        assert client.upload_image(image_path, "c7") == {"image": "c7"}
        for index in (0, 1, 2, 7):
            submit_scribbles(client, f"c{index}", generate.make_scene(index)[2][None])
        case = read_dataset(dataset_directory).cases[7]
        np.testing.assert_equal(case.scribbles.read_labels(case.read_image())[0], generate.make_scene(7)[2])
        assert client.info()["datastore"]["completed"] == 4

        client.train_start("segmentation", {"steps": 60})
        assert wait_for_training(client)["status"] == "DONE"
        run_path = dataset_directory / "wsseg-label/runs/0001"
        run_wsseg("predict", run_path, dataset_directory, "--out", "cli", "--uncertainty")
        mask = read_pixels(client.infer("segmentation", "c5", {})[0])
        np.testing.assert_equal(mask, read_pixels("cli/images/c5.png"))
        assert np.mean(mask == generate.recode_labels(generate.make_scene(5)[1], CLASS_VALUES)) > 0.9

        ranked_names = [name.removeprefix("images/") for name in pd.read_csv("cli/uncertainty.csv").case]
        selected_names = [client.next_sample("uncertainty", {})["id"] for _ in range(4)]
        assert selected_names == [name for name in ranked_names if name in ("c3", "c4", "c5", "c6")]

        client.train_start("segmentation", {"minutes": -1})
        status = wait_for_training(client)
        assert status["status"] == "ERROR"
        assert "minutes cannot be -1" in status["details"][-1]

        start_training(client, dataset_directory, steps=100)
        run_names = send_concurrent_requests(lambda _: client.infer("segmentation", "c5", {})[1]["run"])
        assert run_names[0] == "0001"
        assert wait_for_training(client)["status"] == "DONE"
        assert client.infer("segmentation", "c5", {})[1]["run"] == "0002"
    assert read_file_contents(dataset_directory).items() >= initial_contents.items()


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """A data set with scribbles and one volume."""
    directory = generate.write_directory_dataset(tmp_path_factory.mktemp("dataset") / "data", values=CLASS_VALUES)
    generate.save_nifti(directory / "images/volume.nii.gz", generate.make_volume()[0])
    return directory


@pytest.fixture(scope="module")
def client(tmp_path_factory, dataset_directory, trained_run):
    """The client of a server that `monailabel start_server` runs on `dataset_directory` and `trained_run`."""
    working_directory = tmp_path_factory.mktemp("server")
    app_directory = working_directory / "app"
    app_directory.mkdir()
    (app_directory / "main.py").write_text("from wsseg.label.app import WssegApp\n")
    command = (SCRIPT_DIRECTORY / "monailabel", "start_server", "--host", "127.0.0.1")
    options = ("--app", app_directory, "--studies", dataset_directory, "--conf", "run", trained_run)
    with run_server(working_directory, *command, *options) as server_client:
        yield server_client


def test_volume_inference_matches_predict_command(client, dataset_directory, trained_run, run_wsseg):
    volume_path = dataset_directory / "images/volume.nii.gz"
    scribbles = generate.make_volume()[2]
    scribbles[40:50, 30, 1] = 2
    label_path = generate.save_nifti(Path("scribbles/volume.nii.gz"), generate.recode_labels(scribbles, CLASS_VALUES))
    run_wsseg("predict", trained_run, volume_path, "--out", "unguided")
    run_wsseg("predict", trained_run, volume_path, "--out", "guided", "--scribbles", "scribbles")
    expected_mask = read_pixels("unguided/volume.nii.gz")

    mask_path, _ = client.infer("segmentation", "volume", {})
    np.testing.assert_equal(read_pixels(mask_path), expected_mask)
    guided_mask_path, _ = client.infer("scribbles", "volume", {}, label_path)
    np.testing.assert_equal(read_pixels(guided_mask_path), read_pixels("guided/volume.nii.gz"))

    nrrd_path, metadata = client.infer("segmentation", "volume", {"result_extension": ".nrrd"})
    assert metadata["label_names"] == {"square (model)": 1, "bar (model)": 2}
    assert sitk.ReadImage(nrrd_path).IsSameImageGeometryAs(sitk.ReadImage(volume_path))
    np.testing.assert_equal(generate.recode_labels(read_pixels(nrrd_path), CLASS_VALUES), expected_mask)


def test_scribbles_task_returns_binary_mask_of_selected_class(client):
    """The request is the one that Slicer's scribbles panel sends."""
    labels = np.zeros((1, 40, 60), np.uint8)
    labels[0, 12, 6:12] = 1
    labels[0, 33, 35:50] = 2
    sitk.WriteImage(sitk.GetImageFromArray(labels), "panel.nii.gz")
    label_info = [{"name": "background_scribbles", "id": 1}, {"name": "foreground_scribbles", "id": 2}]
    params = {"label_info": label_info, "selected_label_name": "bar (model)", "result_extension": ".nrrd"}
    mask = read_pixels(client.infer("scribbles", "c0", params, "panel.nii.gz")[0])
    assert mask.max() == 1
    assert mask[labels == 2].all()
    assert not mask[labels == 1].any()


def test_scribbles_task_refuses_to_replace_scribble_segment(client):
    sitk.WriteImage(sitk.GetImageFromArray(np.eye(40, 60, dtype=np.uint8)[None]), "panel.nii.gz")
    params = {"label_info": [{"name": "bar", "id": 1}], "selected_label_name": "bar", "result_extension": ".nrrd"}
    with pytest.raises(ClientError, match=r"Select .*bar \(model\)"):
        client.infer("scribbles", "c0", params, "panel.nii.gz")


@pytest.mark.parametrize("params", [{}, {"result_extension": ".nrrd"}])
def test_server_refuses_its_own_mask_as_scribbles_or_as_image(client, params):
    mask_path, _ = client.infer("segmentation", "c0", params)
    with pytest.raises(ClientError, match="mask that wsseg predicted"):
        client.save_label("c0", mask_path, params={"label_info": [{"name": "square", "idx": 1}]})
    with pytest.raises(ClientError, match="output of wsseg"):
        client.upload_image(mask_path, "mask")


def test_next_sample_serves_image_without_siblings(client, dataset_directory):
    for _ in range(3):
        sample = client.next_sample("uncertainty", {})
        served_path = Path(sample["path"])
        assert list(served_path.parent.iterdir()) == [served_path]
        assert served_path.read_bytes() == (dataset_directory / "images" / sample["name"]).read_bytes()


def test_submissions_override_earlier_scribbles_and_preserve_their_files(client, dataset_directory):
    initial_contents = read_file_contents(dataset_directory)
    scribbles = np.full((1, 40, 60), IGNORE, np.uint8)
    for row_index, class_index in [(2, 1), (30, 2)]:
        scribbles[0, row_index, 5:9] = class_index
        submit_scribbles(client, "c1", scribbles)
    case = read_dataset(dataset_directory).cases[1]
    expected_scribbles = np.where(scribbles != IGNORE, scribbles, generate.make_scene(1)[2])
    np.testing.assert_equal(case.scribbles.read_labels(case.read_image()), expected_scribbles)
    assert read_file_contents(dataset_directory).items() > initial_contents.items()


def test_invalid_requests_return_cause_and_modify_no_file(client, dataset_directory, tmp_path):
    initial_contents = read_file_contents(dataset_directory)
    image_path = generate.save_image(tmp_path / "other.png", generate.make_scene(9)[0])
    truncated_path = tmp_path / "truncated.png"
    truncated_path.write_bytes(image_path.read_bytes()[:200])
    label_path = generate.save_image(tmp_path / "label.png", np.eye(40, 60, dtype=np.uint8))
    undersized_label_path = generate.save_image(tmp_path / "undersized.png", np.eye(8, dtype=np.uint8))

    def submit_segment(path, segment_name):
        client.save_label("c0", path, params={"label_info": [{"name": segment_name, "idx": 1}]})

    requests_by_message = {
        "cannot be read": lambda: client.upload_image(truncated_path, "truncated"),
        "another image named": lambda: client.upload_image(image_path, "c0"),
        "Use a name such as": lambda: client.upload_image(image_path, "../outside"),
        "no image named": lambda: client.infer("segmentation", "c99", {}),
        "There is no model": lambda: client.infer("other", "c0", {}),
        "is 8×8": lambda: submit_segment(undersized_label_path, "bar"),
        "Segment_1.* is none of": lambda: submit_segment(label_path, "Segment_1"),
        "has no scribbles": lambda: submit_segment(label_path, "bar (model)"),
    }
    for expected_message, send_request in requests_by_message.items():
        with pytest.raises(ClientError, match=expected_message):
            send_request()
    assert requests.delete(f"{client.get_server_url()}/datastore/image?id=c0").status_code == 400
    assert read_file_contents(dataset_directory) == initial_contents
    assert client.infer("segmentation", "c0", {})[0]


@pytest.mark.parametrize("headers", [{"Origin": "http://other.invalid"}, {"Origin": "null"}, {"Host": "other.invalid"}])
def test_server_rejects_foreign_origin_or_host(client, headers):
    response = requests.get(f"{client.get_server_url()}/datastore/image?image=c0", headers=headers)
    assert response.status_code == 403
    assert "access-control-allow-origin" not in response.headers
