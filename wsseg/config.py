"""Workarounds for MONAI's config parser: validating the running bundle's config, and reading what it resolved to."""

import inspect
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from pydoc import locate
from typing import Any, get_type_hints
from weakref import WeakKeyDictionary

import torch
from monai.bundle import ConfigParser, ConfigWorkflow, ReferenceResolver
from pydantic import ConfigDict, TypeAdapter, ValidationError

from wsseg.config_migration import find_moved_id_errors, migrate_train_config
from wsseg.config_overrides import find_overrides
from wsseg.config_parts import PART_IDS, RECIPE_IDS, complete_stock_parts, is_stock_node
from wsseg.config_resumption import select_resumed_config
from wsseg.console import configure_console, is_main_module
from wsseg.errors import format_suggestion, raise_input_errors
from wsseg.hardware import keep_freed_memory
from wsseg.planning import Plan
from wsseg.user_code import UserCode, read_user_code

# Ids that are valid although no reference in a config points to them.
STANDARD_IDS = {
    "_meta_",
    "imports",
    "initialize",
    "training",
    "run",
    "finalize",
    "bundle_root",
    "code_dir",
    "pretrained",
    "spatial_dims",
    "max_spatial_dims",
    "anisotropy",
    "classes",
    "input_channels",
    "save_execute_config",
}
# Ids whose values depend on the data and the hardware, so a run stores their results in place of their components.
DERIVED_IDS = ("plan", "encoder", "width", "channels", "classes")
# The ids that MONAI's option `--tracking mlflow` adds for its own handler.
STOCK_TRACKING_IDS = ("experiment_name", "run_name", "is_not_rank0")
PATH_IDS = ("bundle_root", "code_dir", "dataset_dir", "output_dir", "pretrained")
USER_CODE_ADVICE = (
    " Its module must be installed, or lie beside the method's JSON file, or in the run's directory code."
)

_imported_code: WeakKeyDictionary[ConfigParser, UserCode] = WeakKeyDictionary()


def initialize(seed: int = 0) -> None:
    """Prepare the running bundle: migrate and validate its config, import its code, and seed the initial weights.

    MONAI itself ignores an unknown override. Under `python -m monai.bundle`, this also turns on console output.

    Raises:
        InputError: for each unknown id, and each argument of a wsseg component that is unknown or of the wrong type.
    """
    if is_main_module("monai.bundle"):
        configure_console()
    parser = get_running_parser()
    parser[""] = migrate_train_config(parser.get())
    raise_input_errors(find_moved_id_errors(parser.get()))
    _remove_stock_tracking(parser)
    _convert_path_settings(parser)
    _imported_code[parser] = find_user_code(parser)
    _imported_code[parser].import_modules()
    if "train" in parser:
        parser[""] = _disable_replaced_ids(complete_stock_parts(select_resumed_config(parser.get())))
    workflow = _find_caller(ConfigWorkflow)
    entry_ids = [workflow.init_id, workflow.run_id, workflow.final_id] if workflow else list(parser.get())
    raise_input_errors([*_find_unused_id_errors(parser.get()), *_find_argument_errors(parser, entry_ids)])
    keep_freed_memory()
    torch.manual_seed(seed)


def get_running_parser() -> ConfigParser:
    """Return the parser that is instantiating the caller. MONAI gives a component no other access to the config."""
    parser = _find_caller(ConfigParser)
    if parser is None:
        raise RuntimeError("This component reads its bundle's config, so only a ConfigParser can instantiate it.")
    return parser


def find_user_code(parser: ConfigParser) -> UserCode:
    """Read the files in `code_dir`, relative to `bundle_root`, that the config's components need."""
    if not parser.get("code_dir"):
        return UserCode()
    directory = (Path(parser["bundle_root"]).expanduser() / Path(parser["code_dir"]).expanduser()).resolve()
    targets = [
        node
        for id, node in walk_config(parser.get())
        if isinstance(node, str) and (id.endswith("_target_") or id in PART_IDS)
    ]
    return read_user_code(directory, targets)


def get_imported_code(parser: ConfigParser) -> UserCode:
    """Return the code that `initialize` has imported for the config in `parser`."""
    return _imported_code.get(parser, UserCode())


def resolve_config_references(parser: ConfigParser, id: str) -> Any:
    """Return the config at `id`, with each reference and expression replaced by its value."""
    if id in DERIVED_IDS:
        value = parser.get_parsed_content(id)
        return {"_target_": "wsseg.planning.Plan", **asdict(value)} if isinstance(value, Plan) else value
    node = parser[id]
    if isinstance(node, dict):
        return {key: resolve_config_references(parser, f"{id}::{key}") for key in node}
    if isinstance(node, list):
        return [resolve_config_references(parser, f"{id}::{index}") for index in range(len(node))]
    if isinstance(node, str) and node.startswith("@"):
        return resolve_config_references(parser, node[1:])
    if isinstance(node, str) and node.startswith("$"):
        return parser.get_parsed_content(id)
    return node


def walk_config(node: Any, id: str = "") -> Iterator[tuple[str, Any]]:
    """Yield `node` and each of its descendants outside `_meta_`, with ids such as `optimizer#lr`."""
    yield id, node
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if key != "_meta_":
                yield from walk_config(child, f"{id}#{key}".lstrip("#"))


def _find_caller[T](caller_type: type[T]) -> T | None:
    """Return the innermost instance of `caller_type` that has a method on the call stack."""
    callers = (frame_info.frame.f_locals.get("self") for frame_info in inspect.stack(context=0))
    return next((caller for caller in callers if isinstance(caller, caller_type)), None)


def _remove_stock_tracking(parser: ConfigParser) -> None:
    """Undo `--tracking mlflow`. wsseg tracks every training itself, and MONAI's handler cannot read its outputs."""
    if "is_not_rank0" not in parser or "train#handlers" not in parser:
        return
    parser["train#handlers"] = [node for node in parser["train#handlers"] if not _is_stock_tracking_handler(node)]
    parser[""] = {id: node for id, node in parser.get().items() if id not in STOCK_TRACKING_IDS}


def _is_stock_tracking_handler(node: Any) -> bool:
    return isinstance(node, dict) and node.get("_target_") == "MLFlowHandler"


def _convert_path_settings(parser: ConfigParser) -> None:
    """Replace path strings by `Path`s. In a string, MONAI turns # into :: and evaluates a leading $ or @."""
    for id in PATH_IDS:
        value = parser.get(id)
        if type(value) not in (str, int):
            continue
        references = ReferenceResolver.match_refs_pattern(str(value))
        if not (references and all(reference in parser for reference in references)):
            parser[id] = Path(str(value).replace("::", "#"))


def _collect_used_ids(config: dict[str, Any]) -> set[str]:
    references = {
        reference.replace("::", "#")
        for _, node in walk_config(config)
        if isinstance(node, str)
        for reference in ReferenceResolver.match_refs_pattern(node)
    }
    return STANDARD_IDS | references | {reference.partition("#")[0] for reference in references}


def _disable_replaced_ids(config: dict[str, Any]) -> dict[str, Any]:
    """Set to null the recipe's ids that only a replaced part read. One that the command overrides stays an error."""
    has_stock_part = any(is_stock_node(config.get(id)) for id in PART_IDS) or "transform" in config["preprocessing"]
    unused_ids = (config.keys() & RECIPE_IDS) - _collect_used_ids(config) - find_overrides(config).keys()
    if not has_stock_part:  # a literal width or encoder is then an override, even if another method has its value
        unused_ids -= {id for id in ("width", "encoder") if not isinstance(config.get(id), dict)}
    return config | dict.fromkeys(unused_ids)


def _find_unused_id_errors(config: dict[str, Any]) -> Iterator[str]:
    used_ids = _collect_used_ids(config)
    nodes = config | {f"train#{key}": node for key, node in config.get("train", {}).items()}
    for id, node in nodes.items():
        if id not in used_ids and node is not None:  # an overlay sets the ids that its method lacks to null
            suggestion = format_suggestion(id, used_ids & set(nodes) - {"_meta_"})
            yield f"{id!r} is not a setting of this bundle and method. {suggestion}"


def collect_reachable_nodes(parser: ConfigParser, entry_ids: list[str]) -> dict[str, Any]:
    """Return, by id, the config nodes that evaluating `entry_ids` would resolve."""
    nodes: dict[str, Any] = {}
    pending_ids = list(entry_ids)
    while pending_ids:
        root_id = pending_ids.pop().replace("::", "#")
        if root_id in nodes or root_id not in parser:
            continue
        for id, node in walk_config(parser[root_id], root_id):
            nodes[id] = node
            if isinstance(node, str):
                pending_ids += ReferenceResolver.match_refs_pattern(node)
    return nodes


def _find_argument_errors(parser: ConfigParser, entry_ids: list[str]) -> Iterator[str]:
    """Check only the components that `entry_ids` reach, so that re-evaluation needs no training component."""
    for id, node in sorted(collect_reachable_nodes(parser, entry_ids).items()):
        target_name = node.get("_target_") if isinstance(node, dict) else None
        if not (isinstance(target_name, str) and "." in target_name):  # MONAI looks up a bare name itself
            continue
        target: Any = locate(target_name)
        is_own_component = target_name.startswith("wsseg.")
        if target is None:
            yield f"{id}: there is no component {target_name}.{'' if is_own_component else USER_CODE_ADVICE}"
        if target is None or not is_own_component:
            continue
        type_hints = get_type_hints(target.__init__ if inspect.isclass(target) else target, include_extras=True)
        type_hints.pop("return", None)
        for key in node:
            if key in type_hints:
                yield from _find_type_errors(parser, f"{id}#{key}", type_hints[key])
            elif not key.startswith("_"):
                yield f"'{id}#{key}' is not a setting of this bundle. {format_suggestion(key, type_hints)}"


def _find_type_errors(parser: ConfigParser, id: str, type_hint: Any) -> Iterator[str]:
    value = parser[id]
    while isinstance(value, str) and value.startswith("@") and value[1:] in parser:
        id = value[1:]
        value = parser[id]
    if any(isinstance(node, dict) or str(node).startswith(("$", "@")) for _, node in walk_config(value)):
        return  # the type of a component or an expression is unknown until it is resolved
    adapter = TypeAdapter(tuple[type_hint], config=ConfigDict(arbitrary_types_allowed=True))
    try:
        adapter.validate_python((value,), strict=True)
    except ValidationError as error:
        yield f"{id} cannot be {value!r}. {error.errors()[0]['msg']}."
