"""A run's directory: the names of its files, and its state."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from wsseg.data.labels.values import LabelValue, convert_to_label_value
from wsseg.errors import InputError
from wsseg.io.discovery import PathLike
from wsseg.io.json_files import read_json, write_json

RUN_FORMAT = 2


class _RunFile:
    """An attribute of `RunDirectory` that gives the path of one of its files."""

    def __init__(self, relative_path: str) -> None:
        self.relative_path = relative_path

    def __get__(self, run: RunDirectory, owner: type) -> Path:
        return run.path / self.relative_path


@dataclass(frozen=True)
class RunDirectory:
    """A complete MONAI bundle, which training writes and everything else reads. See docs/training.md.

    A run is started once it has `split.json`. It has a checkpoint from the first periodic save, and at the latest
    from the last step, until its weights, calibration and scores are written. Then it is finished.
    """

    path: Path

    config_directory = _RunFile("configs")
    train_config_path = _RunFile("configs/train.json")
    inference_config_path = _RunFile("configs/inference.json")
    evaluate_config_path = _RunFile("configs/evaluate.json")
    metadata_path = _RunFile("configs/metadata.json")
    code_directory = _RunFile("code")
    model_directory = _RunFile("models")
    weights_path = _RunFile("models/model.pt")
    checkpoint_path = _RunFile("models/checkpoint.pt")
    calibration_path = _RunFile("models/calibration.json")
    onnx_path = _RunFile("models/model.onnx")
    split_path = _RunFile("split.json")
    data_record_path = _RunFile("data.json")
    plan_path = _RunFile("plan.json")
    history_path = _RunFile("history.csv")
    metrics_path = _RunFile("scores.csv")
    format1_metrics_path = _RunFile("scores.format1.csv")
    preview_path = _RunFile("preview.png")
    mlflow_run_id_path = _RunFile("mlflow_run_id.txt")

    @classmethod
    def from_path(cls, path: PathLike) -> RunDirectory:
        """Return the run at `path`, made absolute. The directory need not exist."""
        return cls(Path(path).expanduser().resolve())

    def is_started(self) -> bool:
        """Return whether a training has written its configs here."""
        return self.split_path.exists()

    def is_finished(self) -> bool:
        """Return whether training and everything that follows it has ended."""
        return self.weights_path.exists() and not self.checkpoint_path.exists()

    def is_scored(self) -> bool:
        """Return whether the run is finished and has the scores of its held-out cases."""
        return self.is_finished() and self.metrics_path.is_file()

    def has_trained_state(self) -> bool:
        """Return whether the directory holds weights or a checkpoint."""
        return self.weights_path.exists() or self.checkpoint_path.exists()

    def validate_for_training(self, resume: bool) -> None:
        """Raise `InputError` unless the directory holds no run, or an unfinished one and `resume` is true."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Set output_dir (--out) to a directory.")
        if self.is_started() and not self.is_finished():
            if resume:
                return
            raise InputError(f"{self.path} holds an unfinished run. Pass --resume, or set --out to another directory.")
        if self.is_started():
            raise InputError(f"{self.path} already holds a run. Set --out to another directory, or delete this one.")
        reserved_paths = [
            self.config_directory,
            self.code_directory,
            self.model_directory,
            self.metrics_path,
            self.data_record_path,
            self.history_path,
            self.mlflow_run_id_path,
            self.plan_path,
            self.preview_path,
        ]
        for path in reserved_paths:
            if path.exists():
                raise InputError(
                    f"{self.path} already holds a run or other files: training would write to {path.name}. "
                    "Set --out to another directory."
                )

    def acquire_lock(self) -> FileLock:
        """Return the acquired lock that a process holds while it writes the run. The system frees it on any exit."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(f"Another process is training {self.path}. Wait for it, or stop it first.") from error
        return lock

    def release_lock(self, lock: FileLock) -> None:
        """Release `lock`, and delete its file unless another process may be about to resume the run."""
        lock.release()
        if self.is_finished() or not self.is_started():
            Path(lock.lock_file).unlink(missing_ok=True)

    def validate_for_inference(self) -> None:
        """Raise `InputError` unless the directory has weights, in a format that this version reads."""
        if not self.weights_path.is_file():
            raise InputError(f"{self.weights_path} does not exist. Set bundle_root to the directory of a finished run.")
        if self.read_format() > RUN_FORMAT:
            raise InputError(f"{self.path} was written by a newer wsseg. Upgrade wsseg to open it.")

    def read_format(self) -> int:
        """Return the run's `wsseg_run_format`."""
        return read_json(self.metadata_path).get("wsseg_run_format", 1) if self.metadata_path.is_file() else 1

    def write_data_record(self, dataset_directory: Path, case_records: Mapping[str, Mapping[str, str]]) -> None:
        """Store the location and the content digests of the data, outside the directories that users share."""
        write_json({"dataset_dir": dataset_directory, "cases": case_records}, self.data_record_path)

    def has_data_record(self) -> bool:
        """Return whether the run has a record of its data. A format 1 run has none."""
        return self.data_record_path.is_file()

    def read_case_records(self) -> dict[str, dict[str, str]]:
        """Return the content digests of each case by its name, or none for a format 1 run."""
        return read_json(self.data_record_path)["cases"] if self.has_data_record() else {}

    def read_dataset_directory(self) -> Path | None:
        """Return the directory of the training data, if the run has it. Format 1 stored it in `train.json`."""
        path = self.data_record_path if self.has_data_record() else self.train_config_path
        directory = read_json(path).get("dataset_dir") if path.is_file() else None
        return Path(directory) if isinstance(directory, str) else None

    def read_classes(self) -> dict[str, LabelValue]:
        """Return the value of each class by its name, background first."""
        if not self.metadata_path.is_file():
            raise InputError(f"{self.path} has no configs/metadata.json, which names its classes. Copy the run again.")
        output_format = read_json(self.metadata_path)["network_data_format"]["outputs"]["pred"]
        names = [name.strip() for name in output_format["channel_def"].values()]
        stored_values = read_json(self.inference_config_path)["values"]
        values = [value if isinstance(value, int) else convert_to_label_value(value) for value in stored_values]
        return dict(zip(names, values, strict=True))


def validate_run_directory(path: PathLike, resume: bool = False) -> RunDirectory:
    """Return the run at `path`, if a training may write there. This is the bundles' `run_directory`."""
    run = RunDirectory.from_path(path)
    run.validate_for_training(resume)
    return run
