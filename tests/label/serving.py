"""A MONAI Label server on a free loopback port, and helpers for its client."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

SCRIPT_DIRECTORY = Path(sys.executable).parent
POLL_INTERVAL_SECONDS = 0.3
ACTIVE_STATUSES = ("SUBMITTED", "RUNNING")
STDERR_DESCRIPTOR = 2
CLIENT_COUNT = 4
REQUEST_COUNT = 50


@contextmanager
def run_server(working_directory, *command):
    """Run `command` with `--port`, and yield a client once the server responds. Its process group is killed on exit."""
    from monailabel.client import MONAILabelClient

    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    server_process = subprocess.Popen(
        [*command, "--port", str(port)],
        cwd=working_directory,
        env=os.environ | {"PATH": f"{SCRIPT_DIRECTORY}{os.pathsep}{os.environ['PATH']}"},
        stdout=STDERR_DESCRIPTOR,
        start_new_session=True,
    )
    try:
        while True:
            assert server_process.poll() is None
            with suppress(requests.ConnectionError):
                requests.get(f"{url}/info/")
                break
            time.sleep(POLL_INTERVAL_SECONDS)
        yield MONAILabelClient(url, tmpdir=working_directory)
    finally:
        os.killpg(server_process.pid, signal.SIGKILL)
        server_process.wait()


def send_concurrent_requests(send_request):
    """Return `send_request(index)` for `REQUEST_COUNT` indices, called from `CLIENT_COUNT` threads."""
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        return list(executor.map(send_request, range(REQUEST_COUNT)))


def start_training(client, dataset_directory, **settings):
    """Start a training, and return once its run has an MLflow run id."""
    run_id_pattern = "wsseg-label/runs/*/mlflow_run_id.txt"
    existing_paths = set(dataset_directory.glob(run_id_pattern))
    client.train_start("segmentation", settings)
    while existing_paths.issuperset(dataset_directory.glob(run_id_pattern)):
        assert client.train_status()["status"] in ACTIVE_STATUSES
        time.sleep(POLL_INTERVAL_SECONDS)


def wait_for_training(client):
    """Return the status of the current training once it has ended."""
    while True:
        status = client.train_status()
        if status["status"] not in ACTIVE_STATUSES:
            return status
        time.sleep(POLL_INTERVAL_SECONDS)
