"""`wsseg label`."""

from argparse import Namespace
from importlib.util import find_spec

from wsseg.errors import InputError


def run_label_command(arguments: Namespace) -> None:
    """Start a MONAI Label server, to draw scribbles, train and correct in 3D Slicer."""
    if not find_spec("monailabel"):
        raise InputError(
            "MONAI Label is not installed. In wsseg's checkout, run: "
            "uv pip install '.[label]' && python -m pip install --no-deps monailabel==0.8.5 pydicom-seg"
        )
    from wsseg.label.serve import start_server

    start_server(arguments.data, arguments.port, arguments.run)
