"""The app that MONAI Label loads."""

import os
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import constants as hub_constants
from monailabel.interfaces.app import MONAILabelApp

from wsseg import __version__
from wsseg.console import configure_console, is_main_module
from wsseg.label.datastore import WorkspaceDatastore
from wsseg.label.middleware import ErrorResponseMiddleware, LocalOriginMiddleware
from wsseg.label.segments import list_all_segment_names
from wsseg.label.tasks import SegmentationTask, TrainingTask, UncertaintyStrategy
from wsseg.workspace import Workspace

WORKER_MODULE = "monailabel.interfaces.utils.app"  # the main module of the subprocess in which MONAI Label trains
TRAINING_NICENESS = 10


class WssegApp(MONAILabelApp):
    """Serves a `Workspace`. MONAI Label instantiates it in the server process, and again in each training process.

    Args:
        app_dir: the directory of `main.py`, where MONAI Label writes its logs.
        studies: the root of the data set.
        conf: its optional key `run` is the path of the run to serve until a new one is trained.

    Example:
        With `from wsseg.label.app import WssegApp` in `APP/main.py`:

            monailabel start_server --app APP --studies DATA --host 127.0.0.1 --conf run RUN
    """

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        hub_constants.HF_HUB_OFFLINE = True
        configure_console()  # the app is the main program of both processes
        is_training_process = is_main_module(WORKER_MODULE) and "train" in sys.argv
        if is_training_process and hasattr(os, "nice"):
            # At equal priority, the spin-waiting threads of training and inference would slow each other down.
            os.nice(TRAINING_NICENESS)
        initial_run_path = Path(conf["run"]) if "run" in conf and not is_training_process else None
        self.workspace = Workspace(Path(studies), initial_run_path)
        super().__init__(
            app_dir,
            studies,
            conf,
            name="wsseg",
            description="Segmentation from scribbles",
            version=__version__,
            labels=list_all_segment_names(self.workspace.manifest.class_names),
        )

    def init_datastore(self) -> WorkspaceDatastore:
        return WorkspaceDatastore(self.workspace)

    def init_infers(self) -> dict[str, SegmentationTask]:
        return {
            "segmentation": SegmentationTask(self.workspace, is_guided=False),
            "scribbles": SegmentationTask(self.workspace, is_guided=True),
        }

    def init_trainers(self) -> dict[str, TrainingTask]:
        return {"segmentation": TrainingTask(self.workspace)}

    def init_strategies(self) -> dict[str, Any]:
        return {"uncertainty": UncertaintyStrategy(self.workspace)}

    def infer(self, request: dict[str, Any], datastore: object = None) -> dict[str, Any]:
        """Run an inference task, with `save_label` disabled so that the mask is never stored as scribbles."""
        image_id = str(request["image"])
        if not Path(image_id).is_absolute():
            # MONAI Label would otherwise prefer a file of the same name in the working directory.
            request = request | {"image": str(self.workspace.get_case(image_id).image)}
        return super().infer(request | {"save_label": False}, datastore)

    def on_init_complete(self) -> None:
        """Install the middleware. MONAI Label calls this in the server process only, whichever command started it."""
        from monailabel.app import app as server

        # The outermost layer converts every exception to status 500, so the middleware is inserted inside it.
        outermost_layer: Any = server.middleware_stack
        outermost_layer.app = LocalOriginMiddleware(ErrorResponseMiddleware(outermost_layer.app))
        super().on_init_complete()
