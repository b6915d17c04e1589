"""Trying a segmenter's parts on an example, so that one that does not fit is refused before training."""

from copy import deepcopy

import numpy as np
import torch

from wsseg.errors import InputError
from wsseg.inference.inferers import SoftmaxInferer, predict_probabilities
from wsseg.inference.segmenter import Segmenter
from wsseg.stock import is_stock_part, report_part_errors
from wsseg.transforms.stock import PostprocessingPipeline

EXAMPLE_BATCH_SIZE = 2


def validate_segmenter(segmenter: Segmenter, class_count: int) -> None:
    """Raise `InputError` unless the network, inferer and post-processing give a patch `class_count` classes."""
    example = torch.zeros(EXAMPLE_BATCH_SIZE, *segmenter.example_shape, device=segmenter.device)
    expected_shape = (EXAMPLE_BATCH_SIZE, class_count, *example.shape[2:])
    advice = f"It must map {tuple(example.shape)} to logits {expected_shape}. Change its arguments, or set crop."
    with report_part_errors("network_def", advice):
        output_shapes = {"network_def": SoftmaxInferer(amp=False)(example, segmenter.network).shape}
        if is_stock_part(segmenter.network):  # with deep supervision, the output differs in training
            with torch.no_grad(), torch.random.fork_rng([]):
                output_shapes["network_def in training"] = deepcopy(segmenter.network).train()(example).shape
    if is_stock_part(segmenter.inferer):
        output_shapes["inferer"] = predict_probabilities(
            segmenter.inferer, example, segmenter.wrap_network(segmenter.network)
        ).shape
    for name, shape in output_shapes.items():
        if shape != expected_shape:
            raise InputError(f"{name} returns the shape {tuple(shape)}. {advice}")

    mask = np.zeros([1, *example.shape[2:]][-3:], np.uint8)
    mask.flat[:class_count] = range(class_count)
    PostprocessingPipeline(segmenter.postprocessing)(mask, class_count)
