"""MLflow stores that are shared, moved, deleted from, or unreachable. Every server here is the test's own."""

import shutil
import socket
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from pathlib import Path

import pytest
from mlflow import MlflowClient
from monai.bundle import run as run_bundle

import wsseg
from tests import generate
from wsseg.bundle_files import BUNDLES
from wsseg.engine.mlflow_store import MLflowStore

SETTINGS = {"method": "pce", "steps": 3, "width": 4, "batch_size": 2}


@pytest.fixture
def data(tmp_path):
    return generate.write_directory_dataset(tmp_path / "data")


def get_logged_run(client, run_path):
    return client.get_run(Path(run_path, "mlflow_run_id.txt").read_text())


def test_data_sets_of_one_name_get_separate_experiments_and_no_foreign_previews(tmp_path):
    for project in ("first", "second"):
        wsseg.train(generate.write_directory_dataset(tmp_path / project / "data"), f"{project}/run", **SETTINGS)
    client = MlflowClient()
    logged_runs = [get_logged_run(client, f"{project}/run") for project in ("first", "second")]
    assert logged_runs[0].info.experiment_id != logged_runs[1].info.experiment_id
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("preview.png")) == [
        "first/run/preview.png",
        "second/run/preview.png",
    ]


def test_artifacts_move_with_the_store_and_deleted_runs_stay_deleted(data, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    wsseg.train(data, "runs/first", **SETTINGS)
    shutil.move("runs", "moved")
    wsseg.train(data, "moved/second", **SETTINGS)
    assert not (tmp_path / "runs").exists()
    client = MlflowClient(f"sqlite:///{tmp_path}/moved/mlflow.db")
    for name in ("first", "second"):
        run_id = get_logged_run(client, f"moved/{name}").info.run_id
        assert "preview.png" in [artifact.path for artifact in client.list_artifacts(run_id)]

    client.delete_experiment(get_logged_run(client, "moved/first").info.experiment_id)
    wsseg.train(data, "moved/third", **SETTINGS)
    stages = [get_logged_run(client, f"moved/{name}").info.lifecycle_stage for name in ("first", "third")]
    assert stages == ["deleted", "active"]


def test_classes_that_differ_in_a_forbidden_character_get_separate_keys(data):
    (data / "dataset.yaml").write_text("classes: {background: 0, HER2+: 1, 'HER2*': 2}\nunlabelled: 255")
    wsseg.train(data, "run", **SETTINGS)
    metrics = get_logged_run(MlflowClient(), "run").data.metrics
    assert len([key for key in metrics if key.startswith("val/dice_HER2")]) == 2


def test_stock_tracking_option_gives_one_tracked_training(data, tmp_path):
    settings = {"dataset_dir": str(data), "output_dir": "run", "steps": 3, "width": 4}
    run_bundle("training", config_file=str(BUNDLES / "folder/configs/train.json"), tracking="mlflow", **settings)
    assert get_logged_run(MlflowClient(), "run").info.status == "FINISHED"
    assert not [*tmp_path.rglob("mlruns*"), *tmp_path.rglob("config_*.json")]


class UnavailableHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503)

    def log_message(self, *_):
        pass


@pytest.fixture(params=["silent", "status 503"])
def unavailable_port(request):
    if request.param == "silent":
        with socket.create_server(("127.0.0.1", 0)) as listener:
            yield listener.getsockname()[1]
    else:
        with ThreadingHTTPServer(("127.0.0.1", 0), UnavailableHandler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield server.server_address[1]
            server.shutdown()


def test_unavailable_server_costs_one_warning_and_no_training(
    data, tmp_path, run_wsseg, unavailable_port, monkeypatch, caplog
):
    monkeypatch.setattr("wsseg.engine.mlflow_store.TIMEOUT_SECONDS", 0.5)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # so that no request outlives the test for long
    uri = f"http://user:secret-password@127.0.0.1:{unavailable_port}"
    options = ("--method", "pce", "--folds", 2, "--steps", 3, "--set", "width=4", "--set", f"tracking_uri={uri}")
    output = run_wsseg("crossval", data, "--out", "out", *options)
    assert "2 of 2 jobs" in output
    assert "The MLflow store cannot be used" in caplog.text
    assert "secret-password" not in output + caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"secret-password" in path.read_bytes()]


def test_invalid_tracking_uri_is_reported_without_its_password(tmp_path, caplog):
    store = MLflowStore(tmp_path, "nothing://user:secret/password@host?token=secret-token")
    store.submit_call(lambda client: client.search_experiments())
    store.wait_for_calls()
    assert "The MLflow store cannot be used" in caplog.text
    assert "secret" not in caplog.text


def test_processes_that_start_together_share_a_fresh_store(tmp_path):
    def submit_process(pool, name):
        program = (
            "from pathlib import Path; from wsseg.engine.mlflow_store import MLflowStore\n"
            f"store = MLflowStore(Path({str(tmp_path / name)!r}), {uri!r})\n"
            "store.submit_call(lambda client: client.create_run(store.open_experiment(client, 'data', 'id')))"
        )
        return pool.submit(exec, program, {})

    uri = f"sqlite:///{tmp_path}/shared.db"
    with ProcessPoolExecutor(2, get_context("fork")) as pool:
        for future in [submit_process(pool, name) for name in ("first", "second")]:
            future.result()
    client = MlflowClient(uri)
    assert len(client.search_runs([client.get_experiment_by_name("data").experiment_id])) == 2
