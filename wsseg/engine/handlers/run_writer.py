"""Writing a run's directory."""

import json
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from ignite.engine import Events

from wsseg.bundle_files import read_config_template
from wsseg.config import get_imported_code, get_running_parser
from wsseg.config_resumption import OPERATIONAL_IDS, read_stored_config
from wsseg.data import Split
from wsseg.data.content_record import compute_image_digests, record_split, validate_unchanged_data
from wsseg.engine.events import RunEvents
from wsseg.engine.lineage import attach_training_images, find_inherited_images, validate_held_out_cases
from wsseg.engine.run_configs import (
    build_effective_plan,
    build_inference_config,
    build_metadata,
    build_train_config,
    remove_local_settings,
)
from wsseg.engine.trainer import Trainer
from wsseg.engine.weights import save_tensors
from wsseg.errors import InputError
from wsseg.evaluation import format_summary
from wsseg.io.atomic import write_atomically
from wsseg.io.csv_files import write_csv
from wsseg.io.json_files import find_changed_keys, read_json, write_json
from wsseg.progress import report_message
from wsseg.run_directory import RunDirectory


class RunWriterHandler:
    """Writes the resolved configs when training starts, and the weights and scores when it ends.

    If training stops with neither weights nor a checkpoint, it deletes its files, so that the command can be repeated.
    """

    def __init__(self, run: RunDirectory, split: Split) -> None:
        self._run = run
        self._split = split
        self._parser = get_running_parser()
        self._created_paths: list[Path] = []
        self._lock: FileLock | None = None

    def attach(self, trainer: Trainer) -> None:
        """Register the handler's events on `trainer`."""
        trainer.add_event_handler(RunEvents.RUN_OPENED, self._open_run)
        trainer.add_event_handler(RunEvents.VALIDATED, self._record_validation)
        trainer.add_event_handler(RunEvents.WEIGHTS_FINALIZED, self._write_weights)
        trainer.add_event_handler(RunEvents.RESULTS_COMPUTED, self._write_results)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, self._delete_incomplete_run)
        trainer.add_event_handler(Events.COMPLETED | Events.EXCEPTION_RAISED, lambda *_: self._release_lock())

    def _open_run(self, trainer: Trainer) -> None:
        run = self._run
        try:
            run.path.mkdir(parents=True, exist_ok=True)
            self._lock = run.acquire_lock()
        except OSError as error:
            raise InputError(
                f"{run.path} cannot be written ({error.strerror}). Set --out to another directory."
            ) from error
        run.validate_for_training(self._parser.get_parsed_content("resume"))  # another process may have written it

        train_config = build_train_config(self._parser)
        if run.is_started():
            self._validate_resumption(train_config)
        case_records = record_split(self._split, trainer.dataset.labels)
        self._training_images = self._collect_training_images()
        plan = build_effective_plan(self._parser, trainer)
        if plan:
            heading = f"Plan for {len(self._split.train)} training cases on {trainer.state.device}"
            lines = [f"  {name}: {json.dumps(value)}" for name, value in plan.items()]
            report_message("\n".join([f"{heading} (held out: {self._split.description})", *lines]))
        if not run.is_started():
            self._write_configs(trainer, train_config, plan)
        run.write_data_record(self._split.manifest.root, case_records)
        trainer.outputs.train_config = train_config
        trainer.outputs.dataset_directory = self._split.manifest.root

    def _collect_training_images(self) -> set[str]:
        """Return the digests of the training images and of those behind any loaded weights. None may be held out."""
        inherited_images = find_inherited_images(self._parser, self._split.manifest.cases)
        validate_held_out_cases(
            compute_image_digests(self._split.held_out_cases),
            inherited_images,
            "Hold out the --fold that the loaded weights held out, or pass --fold 0.",
        )
        return inherited_images | set(compute_image_digests(self._split.train).values())

    def _write_configs(self, trainer: Trainer, train_config: dict[str, Any], plan: dict[str, Any] | None) -> None:
        run = self._run
        metadata = build_metadata(self._parser, self._split.manifest, trainer)
        contents = {
            run.train_config_path: train_config,
            run.inference_config_path: build_inference_config(self._parser, self._split.manifest),
            run.evaluate_config_path: read_config_template("evaluate"),
            run.metadata_path: metadata,
            run.split_path: self._describe_split(),
        }
        if plan:
            contents[run.plan_path] = plan
        self._created_paths = [*contents, run.data_record_path, run.mlflow_run_id_path, run.history_path]
        get_imported_code(self._parser).write_copy(run.code_directory)
        for path, content in contents.items():
            write_json(content, path)

    def _describe_split(self) -> dict[str, Any]:
        return {
            "split": self._split.description,
            "train": [case.name for case in self._split.train],
            "held_out": {name: [case.name for case in cases] for name, cases in self._split.held_out.items()},
        }

    def _validate_resumption(self, train_config: dict[str, Any]) -> None:
        run = self._run
        validate_unchanged_data(self._split.manifest, run.read_classes(), run.read_case_records(), str(run.path))
        get_imported_code(self._parser).validate_copy(run.code_directory)
        stored_config = read_stored_config(run) | {id: train_config[id] for id in OPERATIONAL_IDS if id in train_config}
        del stored_config["_meta_"]
        changes = {
            "configs/train.json": find_changed_keys(remove_local_settings(stored_config), train_config),
            "split.json": find_changed_keys(read_json(run.split_path), self._describe_split()),
        }
        for file_name, changed_keys in changes.items():
            if changed_keys:
                raise InputError(
                    f"The run in {self._run.path} cannot be resumed with other settings or cases: {file_name} differs "
                    f"in {', '.join(changed_keys)}. Repeat the command that started it."
                )
        write_json(train_config, run.train_config_path)  # format 1 stored local paths, which must not reach MLflow

    def _record_validation(self, trainer: Trainer) -> None:
        metrics = trainer.outputs.validation_metrics
        self._append_history_row(trainer, metrics.get("dice", metrics.get("stroke_dice")))

    def _append_history_row(self, trainer: Trainer, score: float | None) -> None:
        """Replace the rows from the current step on, which a resumed training repeats."""
        step = trainer.state.iteration
        rows = [{"step": step, "spent": trainer.budget_fraction, "score": score}]
        if self._run.history_path.exists():
            history = pd.read_csv(self._run.history_path)
            rows = [*history[history.step < step].to_dict("records"), *rows]
        write_csv(pd.DataFrame(rows).set_index("step"), self._run.history_path)

    def _write_weights(self, trainer: Trainer) -> None:
        state_dict = trainer.method.network.state_dict()
        weights = {name: tensor.cpu().contiguous() for name, tensor in state_dict.items()}
        save_tensors(attach_training_images(weights, self._training_images), self._run.weights_path)
        self._append_history_row(trainer, score=None)

    def _write_results(self, trainer: Trainer) -> None:
        outputs = trainer.outputs
        write_json(asdict(outputs.calibration), self._run.calibration_path)
        if outputs.preview is not None:
            with write_atomically(self._run.preview_path) as temporary_path:
                outputs.preview.save(temporary_path)
        if outputs.metrics is not None:
            write_csv(outputs.metrics, self._run.metrics_path)
            report_message(f"\nHeld out: {self._split.description}. Scored: the last step's weights.")
            report_message(format_summary(outputs.metrics))
        report_message(f"\nThe run is in {self._run.path}")

    def _release_lock(self) -> None:
        if self._lock is not None:
            self._run.release_lock(self._lock)

    def _delete_incomplete_run(self, trainer: Trainer, error: BaseException) -> None:
        if not self._created_paths or self._run.has_trained_state():
            return
        for path in self._created_paths:
            path.unlink(missing_ok=True)
        shutil.rmtree(self._run.code_directory, ignore_errors=True)
        for directory in (self._run.config_directory, self._run.model_directory):
            with suppress(OSError):
                directory.rmdir()
