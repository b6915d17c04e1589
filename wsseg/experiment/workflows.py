"""Training and prediction, through the same configs as `python -m monai.bundle run`."""

import logging
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow
from monai.bundle.utils import merge_kv

from wsseg.bundle_files import DEFAULT_RECIPE, METHOD_NAME_KEY, RECIPE_NAME_KEY, get_config_paths, get_recipe_name
from wsseg.config_parts import PART_IDS
from wsseg.data.scribble_discovery import find_scribbles
from wsseg.engine import load_weights
from wsseg.engine.distributed import get_rank
from wsseg.engine.mlflow_store import MLflowStore
from wsseg.errors import InputError, find_input_error
from wsseg.experiment.ensemble_selection import select_runs
from wsseg.experiment.method_variants import MethodVariant, resolve_method
from wsseg.hardware import preserve_random_state
from wsseg.inference import Segmenter
from wsseg.inference.ensemble import EnsembleSegmenter
from wsseg.io.discovery import PathLike
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory
from wsseg.stock import report_part_errors

# Without a paper's bundle, a budget is minutes rather than GPU-hours.
LIGHTWEIGHT_ENCODERS = {"defseg": "resnet18"}
# They warn of a missing logging.conf, repeat each exception, announce the creation of a store, and miss pip.
NOISY_LOGGER_NAMES = ("monai.bundle.workflows", "ignite", "mlflow.store.db.utils", "mlflow.utils.environment")
STOCK_FAILURE_PATTERN = re.compile(r"Failed to instantiate component '([\w.]+)'")  # MONAI's message


def train_model(
    dataset_directory: Path,
    run_path: Path,
    method: PathLike | None = None,
    bundle: str | None = None,
    recipe: str | None = None,
    /,
    log_model: bool = False,
    **settings: Any,
) -> None:
    """Train a run in `run_path`. `settings` override the bundle's config, and `log_model` stores it in MLflow."""
    with open_training_workflow(dataset_directory, run_path, method, bundle, settings, recipe) as workflow:
        workflow.run()
        if log_model and get_rank() == 0:
            from wsseg.experiment.mlflow_model import store_model  # importing mlflow.pyfunc is slow

            run, uri, manifest = map(workflow.parser.get_parsed_content, ("run_directory", "tracking_uri", "data"))
            store_model(MLflowStore.from_run(run, uri), run, manifest)


def predict_masks(
    run_path: Path,
    input_path: Path,
    output_directory: Path,
    scribbles_path: Path | None = None,
    method: str | None = None,
    **settings: Any,
) -> None:
    """Segment a file or a directory with a run, guided by any scribbles in `scribbles_path`.

    If `run_path` is a `crossval` directory, the finished jobs of `method` are an ensemble.
    """
    run, *other_runs = select_runs(run_path, method)
    other_segmenters = [_load_segmenter(other_run, settings) for other_run in other_runs]
    with open_inference_workflow(
        run, {"dataset_dir": input_path, "output_dir": output_directory} | settings
    ) as workflow:
        if other_segmenters:
            predictor = workflow.parser.get_parsed_content("evaluator")
            predictor.segmenter = EnsembleSegmenter.from_members([predictor.segmenter, *other_segmenters])
        if scribbles_path:
            predictor = workflow.parser.get_parsed_content("evaluator")
            predictor.scribbles = find_scribbles(scribbles_path, predictor.dataset, run.read_classes())
            report_message(f"{len(predictor.scribbles)} of {len(predictor.dataset)} images have scribbles.")
        workflow.run()


def _load_segmenter(run: RunDirectory, settings: Mapping[str, Any]) -> Segmenter:
    with open_inference_workflow(run, settings) as workflow:
        segmenter = workflow.parser.get_parsed_content("segmenter")
    load_weights(segmenter.network, run.path)
    return segmenter


def reevaluate_run(run: RunDirectory, dataset_directory: Path, output_directory: Path) -> None:
    """Score `run` again on its held-out cases in `dataset_directory`, into `output_directory/scores.csv`."""
    settings = {"bundle_root": run.path, "dataset_dir": dataset_directory, "output_dir": output_directory}
    with _open_workflow([run.train_config_path, run.evaluate_config_path], "run", settings) as workflow:
        workflow.run()


@contextmanager
def open_training_workflow(
    dataset_directory: Path,
    run_path: Path,
    method: MethodVariant | PathLike | None,
    bundle: str | None,
    settings: Mapping[str, Any],
    recipe: str | None = None,
) -> Iterator[ConfigWorkflow]:
    """Yield a training workflow whose config is validated, and which is ready to run."""
    variant = method if isinstance(method, MethodVariant) else resolve_method(method)
    config_paths = get_config_paths(variant.overlay, bundle, recipe)
    if torch.distributed.is_torchelastic_launched():
        config_paths.append(config_paths[0].with_name("multi_gpu_train.json"))
    overrides: dict[str, Any] = {"dataset_dir": dataset_directory, "output_dir": run_path}
    has_default_recipe = not bundle and recipe in (None, DEFAULT_RECIPE)
    if has_default_recipe and variant.overlay in LIGHTWEIGHT_ENCODERS and "network_def" not in settings:
        overrides["encoder"] = LIGHTWEIGHT_ENCODERS[variant.overlay]
    overrides[f"_meta_#{RECIPE_NAME_KEY}"] = get_recipe_name(bundle, recipe)
    if variant.name != variant.overlay:
        overrides[f"_meta_#{METHOD_NAME_KEY}"] = variant.name
    with _open_workflow(config_paths, "training", variant.file_settings, {**overrides, **settings}) as workflow:
        yield workflow


@contextmanager
def open_inference_workflow(run: RunDirectory, settings: Mapping[str, Any]) -> Iterator[ConfigWorkflow]:
    """Yield the workflow of a run's `inference.json`, validated and ready to run."""
    if not run.inference_config_path.is_file():
        raise InputError(
            f"{run.path} is not a run: it has no configs/inference.json. Pass a training's --out directory."
        )
    with _open_workflow([run.inference_config_path], "run", {"bundle_root": run.path, **settings}) as workflow:
        yield workflow


def apply_settings(parser: ConfigParser, *layers: Mapping[str, Any]) -> None:
    """Override the config in `parser` by each of `layers` in turn, as further config files would."""
    for settings in layers:
        for id, value in settings.items():
            parent_id = id.lstrip("+").replace("::", "#").rpartition("#")[0]
            if parent_id in PART_IDS and id.endswith("_target_") and parser.get(parent_id) is None:
                parser[parent_id] = {}
            if parent_id and not isinstance(parser.get(parent_id), dict | list):
                raise InputError(f"{id!r} is not a setting of this bundle and method: it has no section {parent_id!r}.")
            # A later override of a nested id must not modify the caller's value.
            merge_kv(parser, id, deepcopy(value) if isinstance(value, dict | list) else value)


@contextmanager
def _open_workflow(config_paths: list[Path], run_id: str, *layers: Mapping[str, Any]) -> Iterator[ConfigWorkflow]:
    with silence_loggers(), preserve_random_state():
        workflow = ConfigWorkflow([str(path) for path in config_paths], run_id=run_id)
        apply_settings(workflow.parser, *layers)
        try:
            workflow.initialize()
            yield workflow
            workflow.finalize()
        except RuntimeError as error:
            input_error = find_input_error(error)
            if input_error:
                raise input_error from input_error.__cause__
            stock_match = STOCK_FAILURE_PATTERN.search("".join(traceback.format_exception(error)))
            if stock_match and not stock_match[1].startswith("wsseg."):
                with report_part_errors(stock_match[1], "Check its arguments."):
                    raise
            raise


@contextmanager
def silence_loggers() -> Iterator[None]:
    """Suppress the messages of `NOISY_LOGGER_NAMES`."""
    levels = {logger: logger.level for logger in map(logging.getLogger, NOISY_LOGGER_NAMES)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
