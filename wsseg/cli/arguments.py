"""The options of each command."""

import re
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from wsseg import __version__
from wsseg.cli.commands.check import run_check_command
from wsseg.cli.commands.crossval import run_crossval_command
from wsseg.cli.commands.demo import run_demo_command
from wsseg.cli.commands.evaluate import run_evaluate_command
from wsseg.cli.commands.export import run_export_command
from wsseg.cli.commands.label import run_label_command
from wsseg.cli.commands.predict import run_predict_command
from wsseg.cli.commands.report import run_report_command
from wsseg.cli.commands.scribble import run_scribble_command
from wsseg.cli.commands.train import run_train_command

# Listed here without `wsseg.bundle_files`, which imports NumPy, so that --help stays instant.
METHOD_NAMES = sorted(Path(file.name).stem for file in (resources.files("wsseg.bundles") / "methods").iterdir())
METHOD_HELP = f"{', '.join(METHOD_NAMES)}, or your own FILE.json; default: auto"
RECIPE_NAMES = sorted(Path(file.name).stem for file in (resources.files("wsseg.bundles") / "recipes").iterdir())
BUNDLE_HELP = "acdc, cholecseg8k, autolaparo or polyp"


def build_parser() -> ArgumentParser:
    """Return the parser of the `wsseg` command. It sets `command` to the function that runs the subcommand."""
    parser = ArgumentParser("wsseg", description="Medical image segmentation from scribbles.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"wsseg {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, function: Callable[[Namespace], None]) -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__, allow_abbrev=False)
        subparser.set_defaults(command=function)
        return subparser

    demo = add_command("demo", run_demo_command)
    demo.add_argument("--out", type=_parse_path, metavar="DIR", help="default: a new directory wsseg-demo")
    demo.add_argument("--minutes", type=float, default=1.0, metavar="M", help="for training; default: 1")

    check = add_command("check", run_check_command)
    check.add_argument("data", type=_parse_path, metavar="DATA")
    check.add_argument(
        "--sheet", type=_parse_path, default="wsseg-check.png", metavar="PNG", help="default: %(default)s"
    )

    train = _add_training_options(add_command("train", run_train_command))
    train.add_argument("--out", type=_parse_path, required=True, metavar="RUN", help="a new directory for the run")
    train.add_argument("--method", metavar="NAME", help=METHOD_HELP)
    train.add_argument("--fold", type=int, metavar="K", help="the fifth to hold out, 1 to 5; 0 trains on all")
    train.add_argument("--resume", action="store_true", help="continue an interrupted run; repeat its options")
    train.add_argument("--seed", type=int, metavar="S")

    crossval = _add_training_options(add_command("crossval", run_crossval_command))
    crossval.add_argument("--out", type=_parse_path, required=True, metavar="DIR", help="for the runs and the report")
    crossval.add_argument("--method", action="append", default=[], metavar="NAME", help=f"repeatable: {METHOD_HELP}")
    crossval.add_argument("--folds", type=int, metavar="N", help="default: 5, or 0 for the data set's own test sets")
    crossval.add_argument("--fold", type=int, action="append", default=[], metavar="K", help="repeatable: only these")
    crossval.add_argument("--trials", type=int, default=1, metavar="N", help="each with the next seed; default: 1")
    crossval.add_argument("--seed", type=int, default=0, metavar="S", help="of the first trial")
    crossval.add_argument("--resume", action="store_true", help="always on: a rerun continues where it stopped")
    _add_comparison_options(crossval)
    crossval.add_argument("--jobs", type=_parse_count, metavar="N", help="train N jobs at a time, each in a process")
    mode = crossval.add_mutually_exclusive_group()
    mode.add_argument(
        "--slurm", type=_parse_slurm_options, metavar="OPTIONS", help="submit the jobs, as in 'time=30 gres=gpu:1'"
    )
    mode.add_argument("--list", action="store_true", help="print each job's number and status, and train nothing")
    mode.add_argument("--cell", type=int, metavar="N", help="train only this job, as one task of a cluster's array")
    mode.add_argument("--report", action="store_true", help="report on the finished jobs, and train nothing")

    report = add_command("report", run_report_command)
    report.add_argument("directories", type=_parse_path, nargs="+", metavar="CROSSVAL_DIR")
    report.add_argument("--out", type=_parse_path, required=True, metavar="DIR", help="for ranking.html, .csv and .tex")

    predict = add_command("predict", run_predict_command)
    predict.add_argument("run", type=_parse_path, metavar="RUN", help="a run, or a crossval directory for an ensemble")
    predict.add_argument("--method", metavar="NAME", help="of a crossval directory: the method whose jobs to average")
    predict.add_argument(
        "input", type=_parse_path, metavar="INPUT", help="an image, a DICOM series, a video or a directory"
    )
    predict.add_argument(
        "--scribbles", type=_parse_path, metavar="DIR", help="scribbles for the masks to obey, or a data set"
    )
    predict.add_argument("--uncertainty", action="store_true", help="also write <name>_uncertainty, and rank the cases")
    predict.add_argument("--confidence", action="store_true", help="also write <name>_confidence, for calibration")
    predict.add_argument("--overlay", action="store_true", help="also write <name>_overlay.png")

    evaluate = add_command("evaluate", run_evaluate_command)
    evaluate.add_argument("predictions", type=_parse_path, metavar="PREDICTIONS")
    evaluate.add_argument("masks", type=_parse_path, metavar="MASKS", help="a directory of masks, or a whole data set")
    evaluate.add_argument(
        "--out", type=_parse_path, metavar="DIR", help="write each case's scores to DIR/evaluation.csv"
    )
    evaluate.add_argument("--tolerance", type=float, default=2.0, help="for surface Dice, in mm or pixels; default: 2")
    evaluate.add_argument("--subset", action="store_true", help="score only the masks that have a prediction")

    scribble = add_command("scribble", run_scribble_command)
    scribble.add_argument("masks", type=_parse_path, metavar="MASKS", help="a file or a directory")
    scribble.add_argument("--style", choices=("human", "skeleton"), default="human", help="default: %(default)s")
    scribble.add_argument("--seed", type=int, default=0, metavar="S")

    export = add_command("export", run_export_command)
    export.add_argument("run", type=_parse_path, metavar="RUN")
    export.add_argument(
        "--out", type=_parse_path, metavar="FILE", help="FILE.pt2 or FILE.onnx; default: RUN/models/model.onnx"
    )

    label = add_command("label", run_label_command)
    label.add_argument("data", type=_parse_path, metavar="DATA")
    label.add_argument("--port", type=_parse_port, default=8000, metavar="P", help="on 127.0.0.1; default: %(default)s")
    label.add_argument(
        "--run", type=_parse_path, metavar="RUN", help="to start with; default: the last one trained here"
    )

    for subparser in (predict, scribble):
        subparser.add_argument("--out", type=_parse_path, required=True, metavar="DIR")
        subparser.add_argument(
            "--overwrite", action="store_true", help="replace wsseg's earlier outputs in DIR, and no other file"
        )
    return parser


def _add_training_options(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("data", type=_parse_path, metavar="DATA")
    parser.add_argument("--bundle", metavar="NAME", help=f"a paper's data set, recipe and method: {BUNDLE_HELP}")
    parser.add_argument("--recipe", metavar="NAME", help=f"all but the method's losses: {', '.join(RECIPE_NAMES)}")
    parser.add_argument("--encoder", metavar="NAME", help="a timm model, for the default network or for defseg")
    parser.add_argument("--pretrained", metavar="SOURCE", help="True (the hub), False, or a directory with the weights")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, metavar="M", help="wall-clock time for a whole training; default: 10")
    budget.add_argument("--steps", type=int, metavar="N", help="over all of the method's stages")
    parser.add_argument(
        "--set", type=_parse_setting, action="append", default=[], metavar="ID=VALUE", help="any other id of the config"
    )
    parser.add_argument("--log-model", action="store_true", help="also store the weights, as a model in MLflow")
    return parser


def _add_comparison_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--held-out",
        type=_parse_path,
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="the held-out cases: a text file for each fold, or a JSON file such as nnU-Net's splits_final.json",
    )
    parser.add_argument(
        "--sweep",
        type=_parse_setting,
        action="append",
        default=[],
        metavar="ID=V1,V2",
        help="repeatable: compare these values, each as a method",
    )
    parser.add_argument(
        "--predictions",
        type=_parse_named_path,
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="repeatable: add another tool's masks to the report",
    )


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _parse_named_path(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise ArgumentTypeError(f"{text!r} should look like nnunet=predictions")
    return name, _parse_path(path)


def _parse_count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} should be a number from 1")
    return int(text)


def _parse_slurm_options(text: str) -> dict[str, str | bool]:
    """Return sbatch's long options by their names in submitit. An option without a value is True."""
    options: dict[str, str | bool] = {}
    for word in shlex.split(text):
        match = re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=(.+))?", word)
        if not match:
            raise ArgumentTypeError(f"{word!r} should be a long option of sbatch, such as partition=gpu")
        options[match[1].replace("-", "_")] = match[2] or True
    return options


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise ArgumentTypeError(f"{text!r} should be a number from 1 to 65535")
    return int(text)


def _parse_setting(text: str) -> tuple[str, str]:
    id, separator, value = text.partition("=")
    if not separator:
        raise ArgumentTypeError(f"{text!r} should look like width=32")
    return id, value
