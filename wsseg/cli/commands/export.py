"""`wsseg export`."""

from argparse import Namespace


def run_export_command(arguments: Namespace) -> None:
    """Write a run's network as a torch.export program or as ONNX, with a description of its input and output."""
    from wsseg import load

    path = load(arguments.run).export(arguments.out)
    print(f"The network is in {path}, and its output agrees with PyTorch. Its description: {path}.json")
