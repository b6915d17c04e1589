"""Builds each method from its overlay in `bundles/methods/`, with a small network, and the batches that it takes."""

import torch
from monai.bundle import ConfigParser

from wsseg.bundle_files import find_method_overlays, get_config_paths

METHOD_NAMES = list(find_method_overlays())
SMALL_ENCODERS = {"res2net50d": "resnet10t", "vit_small_patch16_224.dino": "test_vit"}


def build_method(method_name, **overrides):
    """Instantiate `method` in the default recipe. `overrides` must set the ids channels, classes and crop."""
    config = ConfigParser.load_config_files([str(path) for path in get_config_paths(method_name, None)])
    encoder = config["encoder"]  # a name, null, or a component that needs the data to choose one
    small_encoder = SMALL_ENCODERS.get(encoder, encoder) if isinstance(encoder, str) else None
    config |= {
        "encoder": small_encoder,
        "width": 4,
        "pretrained": False,
        "device": "cpu",
        "anisotropy": 1.0,
        "neighbors": 0,
    }
    return ConfigParser(config | overrides).get_parsed_content("method")


def build_batch(image, label, **tensors):
    """Return a batch of scribbled samples, with any further keys in `tensors`."""
    return {"image": image, "label": label, "is_dense": torch.zeros(len(image), dtype=torch.bool)} | tensors
