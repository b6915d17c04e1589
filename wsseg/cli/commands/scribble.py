"""`wsseg scribble`."""

from argparse import Namespace


def run_scribble_command(arguments: Namespace) -> None:
    """Simulate scribbles from dense masks."""
    from wsseg.data.dataset_config import format_encoding_yaml
    from wsseg.data.scribble_generation import generate_scribbles

    encoding = generate_scribbles(arguments.masks, arguments.out, arguments.style, arguments.seed, arguments.overwrite)
    print(f"The simulated scribbles are in {arguments.out}, with these values:")
    print(format_encoding_yaml(encoding), end="")
