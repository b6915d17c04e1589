"""The `wsseg` command: arguments and printing only. Each command imports what it needs, so that help is instant."""

import sys
import time
from collections.abc import Sequence
from contextlib import closing

from wsseg.cli.arguments import build_parser
from wsseg.console import ConsoleProgress
from wsseg.errors import InputError
from wsseg.progress import use_progress_callback


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    arguments.start_time = time.monotonic()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with closing(ConsoleProgress()) as console, use_progress_callback(console):
            arguments.command(arguments)
    except (InputError, OSError) as error:
        print(f"wsseg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("wsseg: interrupted", file=sys.stderr)
        return 130
    return 0
