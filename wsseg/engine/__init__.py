"""The trainer, its handlers, and the components that a bundle connects them with."""

from wsseg.config import initialize
from wsseg.engine.budget import Budget
from wsseg.engine.dataset import PatchDataset
from wsseg.engine.distributed import join_ranks, leave_ranks
from wsseg.engine.handlers.calibration import CalibrationHandler
from wsseg.engine.handlers.checkpoint import CheckpointHandler
from wsseg.engine.handlers.mlflow_logging import MLflowLoggingHandler
from wsseg.engine.handlers.progress import ProgressHandler
from wsseg.engine.handlers.run_writer import RunWriterHandler
from wsseg.engine.handlers.validation import ValidationHandler
from wsseg.engine.optimizer import OptimizerFactory
from wsseg.engine.recipe import choose_encoder, choose_width, count_channels, make_plan
from wsseg.engine.reevaluation import read_dataset_directory, rescore
from wsseg.engine.trainer import Trainer
from wsseg.engine.weights import load_weights
from wsseg.run_directory import validate_run_directory

__all__ = [
    "Budget",
    "CalibrationHandler",
    "CheckpointHandler",
    "MLflowLoggingHandler",
    "OptimizerFactory",
    "PatchDataset",
    "ProgressHandler",
    "RunWriterHandler",
    "Trainer",
    "ValidationHandler",
    "choose_encoder",
    "choose_width",
    "count_channels",
    "initialize",
    "join_ranks",
    "leave_ranks",
    "load_weights",
    "make_plan",
    "read_dataset_directory",
    "rescore",
    "validate_run_directory",
]
