"""Export of a network as a `torch.export` program or as ONNX, with a description of its pre- and post-processing."""

import io
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim

from wsseg.data.labels.values import LabelValue
from wsseg.errors import InputError
from wsseg.inference.export_files import (
    INPUT_NAME,
    OUTPUT_NAME,
    mark_archive,
    mark_onnx,
    validate_export_path,
    write_export,
)
from wsseg.inference.segmenter import Segmenter
from wsseg.stock import is_stock_part
from wsseg.transforms import StockPreprocessd

AXIS_NAMES = ("slices", "height", "width")
# Odd and unequal, so that the trace specializes on no divisibility or symmetry.
TRACING_SPATIAL_SHAPES = {2: (203, 171), 3: (67, 75, 71)}
RELATIVE_TOLERANCE = 1e-3  # of the largest absolute logit
PROCESSING_STEPS = {
    "before": [
        "Turn a volume so that its slices, rows and columns run to superior, posterior and left. An axis that is 1.5 "
        "times as coarse as the others, or slice_axis, holds the slices instead. Apply a picture's EXIF rotation.",
        "For one channel, take 0.299 R + 0.587 G + 0.114 B. For three, repeat a gray image.",
        "If normalization is set and percentiles is not, scale each channel so that its two bounds become 0 "
        "and 1. They are Hounsfield units (after raising lower values to -1000), percentiles of the scan, or the full "
        "range of 8 or 16 bits. Replace a distance d beyond [0, 1] by log(1 + 2 d) / 2, and clip to [-1, 3].",
        "Otherwise scale the scan's percentiles to 0 and 1, and clip. Without percentiles, scale 8 or 16 bits from "
        "their full range, and other values from their least to their greatest. Round to 1/255 at the end.",
        "Resize each slice bilinearly, with antialiasing where it shrinks: to spacing mm a pixel if both the model and "
        "the scan have a spacing, otherwise to size (height, width), or else by scale. If spatial_dims is 3, "
        "also resample the slices to slice_spacing.",
        "If neighbors is n, replace each channel by its values in the slices from n before to n after.",
    ],
    "after": [
        "If the input's size is fixed and the image has another, blend the logits of windows that overlap by half.",
        "Take the softmax of the logits over axis 1.",
        "If flips lists axes (0 is up and down), average that with the same for the input flipped along all of them.",
        "If passes is above 1, wsseg averages that many passes with dropout. This file is one pass without it.",
        "If refinement is true, move the borders to the input's edges, as wsseg.transforms.refinement does.",
        "Resize the probabilities to the original slices in the same way, and take each pixel's most probable class.",
        "Keep only the largest connected piece of each class whose index largest_component lists (true is all).",
        "If largest_component is null and the mask is a volume, take each class whose largest component holds half of "
        "it. Remove its components whose highest probability is below min_peak_ratio times that of the largest.",
        "Write each class's value.",
    ],
}


type DynamicAxes = dict[int, Any]
type SerializedNetwork = tuple[bytes, Callable[[Tensor], Tensor]]  # the file's content, and that content loaded again


def export_network(segmenter: Segmenter, class_values: Mapping[str, LabelValue], path: Path) -> None:
    """Write the network to `path`, as a `torch.export` program if the suffix is `.pt2` and as ONNX otherwise.

    The serialized network is loaded and compared with the original before anything is written. `<path>.json` describes
    the input, the output and the processing steps that the file does not contain.
    """
    validate_export_path(path)
    network = deepcopy(segmenter.network).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    preprocessing = segmenter.preprocessing
    channel_count, *patch_size = segmenter.example_shape
    dynamic_axes: DynamicAxes = {0: Dim("batch")}
    # A static shape optimizes better, and a stock network runs in windows of one size.
    static_shape: Sequence[int] | None = patch_size if is_stock_part(network) else None
    if not (static_shape or preprocessing.spacing) and preprocessing.spatial_dims == 2:
        static_shape = preprocessing.size
    spatial_shape: list[Any]
    if static_shape:
        example_shape = probe_shape = spatial_shape = list(static_shape)
    else:
        dynamic_axes |= dict.fromkeys(range(2, 2 + len(patch_size)), Dim.AUTO)
        example_shape = list(TRACING_SPATIAL_SHAPES[len(patch_size)])
        probe_shape = [length + 7 for length in patch_size]  # an arbitrary other shape, to verify the dynamic axes
        spatial_shape = list(AXIS_NAMES[-len(patch_size) :])

    serialize_network = _serialize_program if path.suffix.lower() == ".pt2" else _serialize_onnx
    example = torch.rand(2, channel_count, *example_shape)
    content, run_exported_network = serialize_network(network, example, dynamic_axes)
    probe = torch.rand(3, channel_count, *probe_shape)
    with torch.no_grad():
        expected_logits = network(probe)
        tolerance = RELATIVE_TOLERANCE * expected_logits.abs().max().item()
        if not torch.allclose(run_exported_network(probe), expected_logits, atol=tolerance):
            raise InputError(f"The exported network's logits differ from the run's, so {path} was not written.")

    input_shape = ["batch", channel_count, *spatial_shape]
    description = {
        "input": {"name": INPUT_NAME, "type": "float32", "shape": input_shape, "range": preprocessing.value_range},
        "output": {"name": OUTPUT_NAME, "type": "float32", "shape": ["batch", len(class_values), *spatial_shape]},
        "classes": [{"name": name, "value": value} for name, value in class_values.items()],
        "before": _describe_part(preprocessing) | {"steps": PROCESSING_STEPS["before"]},
        "after": _describe_part(segmenter.inferer)
        | _describe_part(segmenter.postprocessing)
        | {"refinement": segmenter.has_refinement, "steps": PROCESSING_STEPS["after"]},
    }
    write_export(content, description, path)


def _describe_part(part: Any) -> dict[str, Any]:
    """Return the settings of one of wsseg's parts. Those of a stock part are in the run's `inference.json`."""
    if is_stock_part(part) or isinstance(part, StockPreprocessd):
        return {type(part).__name__: "as in the run's configs/inference.json"}
    return dict(vars(part))


def _serialize_program(network: nn.Module, example: Tensor, dynamic_axes: DynamicAxes) -> SerializedNetwork:
    program = torch.export.export(network, (example,), dynamic_shapes=(dynamic_axes,))
    # With its example, a loaded program also enforces the trace's choices of memory format, which reject small inputs.
    program.example_inputs = None
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # it has the absolute paths of source files
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    content = mark_archive(buffer.getvalue())
    return content, torch.export.load(io.BytesIO(content)).module()


def _serialize_onnx(network: nn.Module, example: Tensor, dynamic_axes: DynamicAxes) -> SerializedNetwork:
    program = torch.onnx.export(
        network,
        (example,),
        dynamic_shapes=(dynamic_axes,),
        input_names=[INPUT_NAME],
        output_names=[OUTPUT_NAME],
        verbose=False,
    )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces have the absolute paths of source files
    content = mark_onnx(program.model_proto.SerializeToString())
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda image: torch.from_numpy(session.run(None, {INPUT_NAME: image.numpy()})[0])
