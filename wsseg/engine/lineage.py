"""Which images a run's weights have learned from, including through weights that it started from."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch import Tensor

from wsseg.config import collect_reachable_nodes
from wsseg.data import Case, read_dataset
from wsseg.data.content_record import compute_image_digests
from wsseg.errors import InputError
from wsseg.io.json_files import read_json
from wsseg.run_directory import RunDirectory

METADATA_KEY = "wsseg_training_images"
# The arguments through which MONAI's `CheckpointLoader` and `wsseg.engine.load_weights` take a path.
WEIGHTS_ARGUMENTS = ("load_path", "bundle_root")


def attach_training_images(state_dict: Mapping[str, Tensor], image_digests: Iterable[str]) -> OrderedDict[str, Tensor]:
    """Return `state_dict` with `image_digests` in its `_metadata`, so that they stay with any copy of its file."""
    weights = OrderedDict(state_dict)
    weights._metadata = {METADATA_KEY: {"digests": sorted(image_digests)}}  # type: ignore[attr-defined]
    return weights


def read_training_images(weights_path: Path, cases: Iterable[Case]) -> set[str]:
    """Return the digests of the images that the weights in `weights_path` have learned from, if wsseg wrote them.

    Format 1 recorded only names, in the run's `split.json`. Those are looked up in the run's data set, or if that
    has moved, in `cases`.
    """
    with suppress(Exception):  # a file of another program; if it is damaged, its loader reports that
        weights = torch.load(weights_path, map_location="meta", weights_only=True)
        return set(weights._metadata[METADATA_KEY]["digests"])
    run = RunDirectory(weights_path.resolve().parent.parent)
    if not run.is_started():
        return set()
    with suppress(InputError):
        cases = read_dataset(run.read_dataset_directory()).cases
    training_names = set(read_json(run.split_path)["train"])
    return set(compute_image_digests(case for case in cases if case.name in training_names).values())


def find_inherited_images(parser: ConfigParser, cases: Collection[Case]) -> set[str]:
    """Return the digests of the images behind all weights that the training config in `parser` loads."""
    return {digest for path in _find_loaded_weights(parser) for digest in read_training_images(path, cases)}


def validate_held_out_cases(image_digests: Mapping[str, str], training_images: Collection[str], advice: str) -> None:
    """Raise `InputError` if the digest of a held-out case, in `image_digests` by name, is in `training_images`."""
    leaked_names = [name for name, digest in image_digests.items() if digest in training_images]
    if leaked_names:
        raise InputError(
            f"The network was trained on {leaked_names[0]}, which this split would score as held out "
            f"({len(leaked_names)} such cases). {advice}"
        )


def _find_loaded_weights(parser: ConfigParser) -> Iterator[Path]:
    for id in collect_reachable_nodes(parser, ["train#trainer"]):
        parent_id, _, argument = id.rpartition("#")
        if parent_id and argument in WEIGHTS_ARGUMENTS:
            path = Path(parser.get_parsed_content(id)).expanduser()
            yield RunDirectory(path).weights_path if path.is_dir() else path
