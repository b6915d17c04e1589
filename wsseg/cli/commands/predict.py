"""`wsseg predict`."""

from argparse import Namespace


def run_predict_command(arguments: Namespace) -> None:
    """Write a mask for each image, volume or frame of a video."""
    from wsseg.experiment import predict_masks

    settings = {id: getattr(arguments, id) for id in ("uncertainty", "overlay", "overwrite")}
    settings["evaluator#confidence"] = arguments.confidence
    predict_masks(arguments.run, arguments.input, arguments.out, arguments.scribbles, arguments.method, **settings)
    print(f"The masks are in {arguments.out}")
