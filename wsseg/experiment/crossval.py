"""Methods × folds × trials, on the same splits, seeds and budget."""

import hashlib
import logging
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout
from monai.bundle import ConfigParser

from wsseg.bundle_files import get_config_paths, get_method_name
from wsseg.config import DERIVED_IDS, collect_reachable_nodes, find_user_code, walk_config
from wsseg.config_resumption import OPERATIONAL_IDS
from wsseg.data import DatasetManifest, Split
from wsseg.data.content_record import validate_unchanged_data
from wsseg.data.fingerprint import compute_image_fingerprints
from wsseg.data.held_out_lists import read_held_out_lists
from wsseg.data.split import partition_cases
from wsseg.engine.mlflow_parameters import compute_digest
from wsseg.errors import InputError, raise_input_errors
from wsseg.evaluation.tables import has_current_definitions, read_metrics
from wsseg.experiment.crossval_directory import CrossValidationDirectory, TrainingJob
from wsseg.experiment.crossval_tracking import CrossValidationTracking
from wsseg.experiment.method_variants import MethodVariant, resolve_method
from wsseg.experiment.workflows import apply_settings, open_training_workflow, reevaluate_run
from wsseg.hardware import choose_device
from wsseg.io.atomic import write_bytes
from wsseg.io.discovery import resolve_input_directory
from wsseg.io.json_files import read_json
from wsseg.progress import report_message
from wsseg.run_directory import RUN_FORMAT, RunDirectory

DEFAULT_FOLD_COUNT = 5
PER_JOB_IDS = ("fold", "folds", "seed", "resume")
DEVICE_EXPRESSION = "str(@device)"  # by which a recipe selects a setting for the hardware


@dataclass
class CrossValidation:
    """The validated jobs of one `wsseg crossval` command, in `jobs`, on the data set in `manifest`.

    Args:
        methods: names or JSON files. By default, the bundle's own.
        fold_count: 0 scores on the official test sets. That is the default if there are some, and no published folds.
        selected_folds: the folds to train, from 1; by default all.
        held_out_files: as in `split_cases`.
        seed: of the first trial.
        settings: overrides of config ids. One that only some of the methods have applies to those.
        sweeps: the values to try for each id. A method has a variant for each combination of the ids that it has.
        log_model: store each job's model in MLflow.
    """

    dataset_directory: Path
    directory: CrossValidationDirectory
    methods: Sequence[str] = ()
    bundle: str | None = None
    recipe: str | None = None
    fold_count: int | None = None
    selected_folds: Sequence[int] = ()
    held_out_files: Sequence[Path] = ()
    trial_count: int = 1
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    sweeps: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    log_model: bool = False

    def __post_init__(self) -> None:
        if torch.distributed.is_torchelastic_launched():
            raise InputError("crossval does not run under torchrun. Give each GPU its own jobs, with --jobs.")
        for id in PER_JOB_IDS:
            if id in self.settings:
                raise InputError(f"crossval sets {id} for each job. Use --{id} instead of --set.")
        self.dataset_directory = resolve_input_directory(self.dataset_directory)
        self._resolve_variants()
        self._digests = {method: self._compute_method_digest(method) for method in self._variants}
        self.manifest = self._validate_methods()
        self.tracking = CrossValidationTracking(
            self.directory, self.manifest, self.settings.get("tracking_uri"), self.log_model
        )
        self._fingerprints = compute_image_fingerprints(self.manifest.cases)
        self._held_out_lists = read_held_out_lists(self.held_out_files, self.manifest.cases)
        folds = self._resolve_folds()
        trials = range(1, self.trial_count + 1)
        self._protocol = self._build_protocol()
        # A method's jobs are consecutive, so that one more method changes no other's numbers.
        self.jobs = [TrainingJob(name, fold, trial) for name in self._variants for trial in trials for fold in folds]

    def number_jobs(self) -> dict[TrainingJob, int]:
        """Return the number of each job of the directory or of this command."""
        return {job: index + 1 for index, job in enumerate(self.directory.number_jobs(self.jobs, self._protocol))}

    def schedule_jobs(self) -> list[TrainingJob]:
        """Return `jobs` by trial and fold, so that the methods can be compared before all jobs are finished."""
        return sorted(self.jobs, key=lambda job: (job.trial, job.fold))

    def list_held_out_names(self) -> list[str]:
        """Return the names of the cases that `jobs` score."""
        folds = {job.fold for job in self.jobs}
        return [case.name for fold in folds for case in self._split_cases(fold).held_out_cases]

    def register_jobs(self) -> None:
        """Add `jobs` to the directory, or raise `InputError` if they cannot be compared with its other jobs."""
        self.directory.register_jobs(self.jobs, self._protocol, self._digests)
        self._validate_stored_splits()

    def run_jobs(self, jobs: Sequence[TrainingJob], is_concurrent: bool = False) -> list[str]:
        """Train those of the registered `jobs` that are not finished, and return the error messages of any failures.

        Args:
            is_concurrent: whether other processes may be training the other jobs.
        """
        numbers = self.number_jobs()
        error_messages: list[str] = []
        for job in jobs:
            report_message(f"\n=== Job {numbers[job]} of {len(numbers)}: {job} ===")
            job_error_messages = self._attempt_job(job, is_concurrent)
            if job_error_messages:
                write_bytes("\n".join(job_error_messages).encode(errors="replace"), self.directory.get_error_path(job))
            error_messages += job_error_messages
        return error_messages

    def validate_stored_jobs(self) -> None:
        """Raise `InputError`, naming the changes, if the data differs from that of a job that has been started."""
        for job in self.directory.read_jobs():
            run = self.directory.get_run(job)
            if run.is_started():
                validate_unchanged_data(self.manifest, run.read_classes(), run.read_case_records(), str(run.path))

    def rescore_stored_jobs(self) -> None:
        """Score each finished job again whose scores are missing, or have the metric definitions of format 1."""
        for job in self.directory.read_jobs():
            run = self.directory.get_run(job)
            if not run.is_finished():  # locking it could make the process that is about to train it skip it
                continue
            with suppress(Timeout), self.directory.lock_job(job):  # otherwise another process is scoring it
                if not (run.is_scored() and has_current_definitions(read_metrics(run.metrics_path))):
                    report_message(f"\nScoring {job} again.")
                    self._rescore_run(run)

    def _split_cases(self, fold: int) -> Split:
        assert self.fold_count is not None
        return partition_cases(self.manifest, self._fingerprints, fold, self.fold_count, self._held_out_lists)

    def _validate_stored_splits(self) -> None:
        """Raise `InputError` if a started job has another split than a new one would, so that they cannot compare."""
        for job in self.directory.read_jobs():
            run = self.directory.get_run(job)
            if not run.is_started():
                continue
            moved_names = set(read_json(run.split_path)["train"]) ^ {
                case.name for case in self._split_cases(job.fold).train
            }
            if moved_names:
                raise InputError(
                    f"{run.path} has {min(moved_names)!r} on the other side of the split than a new job would have. "
                    "Pass --report for the finished jobs, or set --out to another directory."
                )

    def _rescore_run(self, run: RunDirectory) -> None:
        if run.is_scored() and not run.format1_metrics_path.exists():
            write_bytes(run.metrics_path.read_bytes(), run.format1_metrics_path)
        reevaluate_run(run, self.dataset_directory, run.path)

    def _resolve_variants(self) -> None:
        """Set `_variants` and `_settings`, both by the name of each method and combination of swept values."""
        method_names = self.methods or [get_method_name(self._load_config(resolve_method(None)).get())]
        methods = [resolve_method(name) for name in dict.fromkeys(method_names)]
        configs = [self._load_config(method) for method in methods]
        self._validate_sweeps(configs[0])
        variants = []
        self._settings: dict[str, dict[str, Any]] = {}
        for method, config in zip(methods, configs, strict=True):
            settings = _select_settings(self.settings, config, configs)
            for variant in method.expand_sweeps(_select_settings(self.sweeps, config, configs)):
                variants.append(variant)
                self._settings[str(variant.name)] = settings | dict(variant.swept_settings)
        raise_input_errors(
            f"Two methods have the name {name}. Rename a JSON file, or remove a repeated value of --sweep."
            for name, count in Counter(str(variant.name).casefold() for variant in variants).items()
            if count > 1
        )
        self._variants = {str(variant.name): variant for variant in variants}

    def _validate_sweeps(self, config: ConfigParser) -> None:
        fixed_ids = {id.partition("#")[0] for id in collect_reachable_nodes(config, ["split"])}
        for id in self.sweeps:
            if id in self.settings:
                raise InputError(f"{id} has both a single value and a --sweep. Remove one of them.")
            if id.partition("#")[0] in (*fixed_ids, *PER_JOB_IDS, *OPERATIONAL_IDS):
                raise InputError(f"--sweep cannot vary {id}: all methods get the same data, folds, seeds and hardware.")

    def _compute_method_digest(self, method: str) -> str | None:
        """Return a digest of what defines `method` beside the protocol, or None if that is only an installed name."""
        variant = self._variants[method]
        sources = find_user_code(self._load_config(variant, self._settings[method])).sources
        file_settings = {id: value for id, value in variant.file_settings.items() if id != "code_dir"}
        definition = [file_settings, variant.swept_settings, sources]
        return compute_digest(definition) if any(definition) else None

    def _validate_methods(self) -> DatasetManifest:
        """Validate each method's settings, and return the data set, which is the same for all."""
        manifest = None
        for method, variant in self._variants.items():
            with open_training_workflow(
                self.dataset_directory, self.directory.path, variant, self.bundle, self._settings[method], self.recipe
            ) as workflow:
                manifest = manifest or workflow.parser.get_parsed_content("data")
        assert manifest
        return manifest

    def _resolve_folds(self) -> list[int]:
        """Set `fold_count` if it is None, and return the folds to train."""
        if self._held_out_lists:
            if self.fold_count not in (None, len(self._held_out_lists)):
                raise InputError(f"--held-out lists {len(self._held_out_lists)} folds. Omit --folds.")
            self.fold_count = len(self._held_out_lists)
        if self.fold_count is None:
            self.fold_count = 0 if self._has_only_test_sets() and not self.selected_folds else DEFAULT_FOLD_COUNT
        if self.trial_count < 1 or self.fold_count < 0 or 0 in self.selected_folds:
            raise InputError("Folds and trials are numbered from 1. For the official test sets, pass --folds 0.")
        folds = list(dict.fromkeys(self.selected_folds or range(1, self.fold_count + 1) or [0]))
        for fold in folds:
            if self._split_cases(fold).held_out:
                continue
            if fold:
                raise InputError(f"Fold {fold} holds out no labeled case. List cases with a mask or scribbles.")
            raise InputError(f"{self.dataset_directory} has no labeled test set. Pass --folds {DEFAULT_FOLD_COUNT}.")
        return folds

    def _build_protocol(self) -> dict[str, Any]:
        protocol = {
            "cases": _compute_dataset_digest(self.manifest),
            "bundle": self.bundle,
            "folds": self.fold_count,
            "seed": self.seed,
        }
        if self.recipe:
            protocol["recipe"] = self.recipe
        if self._held_out_lists:
            protocol["held_out"] = f"lists of the digest {compute_digest(self._held_out_lists)}"
        return protocol | dict(self.settings)

    def _attempt_job(self, job: TrainingJob, is_concurrent: bool) -> Sequence[str]:
        """Train `job` if it is neither finished nor running, and return the error messages if it fails."""
        try:
            with self.directory.lock_job(job):
                self.directory.get_error_path(job).unlink(missing_ok=True)
                self._run_job(job, is_concurrent)
        except Timeout:
            report_message("Another process is training it.")
        except InputError as error:
            report_message(f"It failed: {error}")
            return error.error_messages
        except Exception as error:  # such as running out of memory, which must not stop the other jobs
            report_message(traceback.format_exc(), logging.ERROR)
            cause: BaseException = error
            while cause.__cause__:  # MONAI wraps a component's exception
                cause = cause.__cause__
            return [f"{job} failed: {type(cause).__name__}: {cause}"]
        return []

    def _run_job(self, job: TrainingJob, is_concurrent: bool) -> None:
        run = self.directory.get_run(job)
        if run.is_finished():
            report_message("It is already finished.")
            return
        if self._compute_method_digest(job.method) != self._digests[job.method]:
            raise InputError(f"The code of {job.method} has changed since this command was started. Restore it.")
        variant = self._variants[job.method]
        settings = {"scorer#details": True} | self._settings[job.method]
        if run.read_format() == RUN_FORMAT or not run.is_started():  # an earlier format resumes with its own plan
            settings |= self._share_plan(job, self._load_config(variant, settings))
        settings |= {"fold": job.fold, "folds": self.fold_count, "seed": self.seed + job.trial - 1, "resume": True}
        settings["tracking_uri"] = self.tracking.open_job_store(job, is_concurrent)
        if self.held_out_files:
            settings["split#held_out_files"] = list(self.held_out_files)
        with open_training_workflow(
            self.dataset_directory, run.path, variant, self.bundle, settings, self.recipe
        ) as workflow:
            # Fill the caches before the budget's clock starts, or the first job would have less time than the others.
            for id in ("train#dataset", "network_def"):
                workflow.parser.get_parsed_content(id)
            workflow.run()
        self.tracking.record_finished_job(job)

    def _share_plan(self, job: TrainingJob, config: ConfigParser) -> dict[str, str]:
        """Return the overrides that make `config` derive its settings for the device of the directory's first job."""
        own_device = torch.device(self.settings.get("device") or choose_device())
        device = self.directory.select_plan_device(job, own_device.type)
        overrides = {}
        for id, node in walk_config(config.get()):
            if node == "@device" and id.partition("#")[0] in DERIVED_IDS:
                overrides[id] = device
            elif isinstance(node, str) and DEVICE_EXPRESSION in node:
                overrides[id] = node.replace(DEVICE_EXPRESSION, repr(device))
        return overrides

    def _load_config(self, variant: MethodVariant, *layers: Mapping[str, Any]) -> ConfigParser:
        config_paths = [str(path) for path in get_config_paths(variant.overlay, self.bundle, self.recipe)]
        config = ConfigParser(ConfigParser.load_config_files(config_paths))
        apply_settings(config, variant.file_settings, *layers)
        return config

    def _has_only_test_sets(self) -> bool:
        has_labeled_test_set = any(case.test_set and (case.mask or case.scribbles) for case in self.manifest.cases)
        return has_labeled_test_set and not any(case.fold for case in self.manifest.cases)


def _select_settings[T](
    settings: Mapping[str, T], config: ConfigParser, all_configs: Sequence[ConfigParser]
) -> dict[str, T]:
    """Return the settings that `config` has, and those that no config has, so that validation rejects unknown ones."""
    return {
        id: value
        for id, value in settings.items()
        if _has_setting(config, id) or not any(_has_setting(other_config, id) for other_config in all_configs)
    }


def _has_setting(config: ConfigParser, id: str) -> bool:
    """Return whether `config` gives `id` a value, or refers to it."""
    return config.get(id) is not None or any(node == f"@{id}" for _, node in walk_config(config.get()))


def _compute_dataset_digest(manifest: DatasetManifest) -> str:
    """Return a text that changes with the cases, their groups and their file sizes, but not with their location."""
    entries = [
        (case.name, case.group, case.test_set, [path.stat().st_size for path in paths if path.is_file()])
        for case in manifest.cases
        for paths in (case.get_paths("scribbles"), case.get_paths("mask"))
    ]
    return f"{len(manifest.cases)} (digest {hashlib.sha256(ascii(entries).encode()).hexdigest()[:12]})"
