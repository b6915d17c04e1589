"""The entry point of `wsseg label`."""

import tempfile
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from monailabel.main import Main

from wsseg.io.atomic import write_bytes
from wsseg.progress import report_message
from wsseg.workspace import Workspace

MAIN_MODULE_SOURCE = "from wsseg.label.app import WssegApp  # noqa: F401\n"
HOST = "127.0.0.1"
LOG_LEVEL = "WARNING"


def start_server(dataset_directory: Path, port: int, initial_run_path: Path | None) -> None:
    """Serve the workspace of `dataset_directory` with MONAI Label on `HOST`, until the process is interrupted."""
    workspace = Workspace(dataset_directory, initial_run_path)  # validates both paths before the server starts
    app_directory = workspace.directory / "app"  # MONAI Label writes its logs here
    write_bytes(MAIN_MODULE_SOURCE.encode(), app_directory / "main.py")
    arguments = [
        "start_server",
        f"--app={app_directory}",
        f"--studies={workspace.root}",
        f"--host={HOST}",
        f"--port={port}",
        f"--verbose={LOG_LEVEL}",
    ]
    if initial_run_path:
        arguments += ["--conf", "run", str(initial_run_path.resolve())]
    report_message(f"In 3D Slicer's MONAI Label module, connect to http://{HOST}:{port}. Ctrl-C stops.")
    # On import, `monailabel.app` prints that every origin is allowed, which is false with `LocalOriginMiddleware`.
    # MONAI Label's setting for the allowed origins cannot be used, because it makes training fail.
    with redirect_stdout(None):
        import_module("monailabel.app")
    launcher = Main(LOG_LEVEL)
    # MONAI Label does not delete the upload of a rejected request, so `tempfile.tempdir` is set to a private directory.
    with tempfile.TemporaryDirectory() as temporary_directory:
        tempfile.tempdir = temporary_directory
        launcher.action_start_server(launcher.args_parser().parse_args(arguments))
