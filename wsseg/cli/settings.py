"""Config overrides from the options of the commands that train."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from wsseg.errors import InputError

SWEEP_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|[][(){},]""")
DOTTED_TARGET_PATTERN = re.compile(r"(_target_['\"]?\s*:\s*)([\w.]+)")


def collect_settings(arguments: Namespace, *additional_options: str) -> dict[str, Any]:
    """Return config overrides from the options that `train` and `crossval` share, and from `additional_options`."""
    option_names = ("encoder", "minutes", "steps", *additional_options)
    settings = {id: value for id, value in vars(arguments).items() if id in option_names and value is not None}
    if arguments.pretrained is not None:
        weights_directory = Path(arguments.pretrained).expanduser()
        settings["pretrained"] = {"true": True, "false": False}.get(arguments.pretrained.lower(), weights_directory)
    return settings | {id: _parse_value(text) for id, text in arguments.set}


def collect_sweeps(arguments: Namespace) -> dict[str, list[Any]]:
    """Return the values of each id of `--sweep`."""
    sweeps: dict[str, list[Any]] = {}
    for id, text in arguments.sweep:
        value_texts = [value_text.strip() for value_text in _split_values(text)]
        if not all(value_texts):
            raise InputError(f"--sweep {id}={text} has an empty value. Write it as in width=16,32.")
        sweeps.setdefault(id, []).extend(map(_parse_value, value_texts))
    return sweeps


def _split_values(text: str) -> Iterator[str]:
    """Split `text` at each comma that is outside brackets and quotes."""
    depth = start = 0
    for match in SWEEP_TOKEN_PATTERN.finditer(text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == "," and depth == 0:
            yield text[start : match.start()]
            start = match.end()
    yield text[start:]


def _parse_value(text: str) -> Any:
    """Parse `text` as MONAI's command does. A component may also be JSON, or have an unquoted dotted `_target_`."""
    from fire.parser import DefaultParseValue

    if text.startswith("{") or text in ("true", "false", "null"):
        with suppress(ValueError):
            return json.loads(text)
        text = DOTTED_TARGET_PATTERN.sub(r'\1"\2"', text)
    return DefaultParseValue(text)
