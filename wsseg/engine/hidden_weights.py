"""Finding the weights of a network's hidden layers, which are the only ones that Muon orthogonalizes."""

from torch import nn
from torch.nn.modules.conv import _ConvNd

from wsseg.networks import BayesianUNet, UNet
from wsseg.networks.backbone import Backbone, TraceableNetwork
from wsseg.networks.pyramid import ResidualEncoder
from wsseg.networks.unet import Decoder, Encoder

WSSEG_NETWORKS = (TraceableNetwork, UNet, BayesianUNet, Decoder)
WSSEG_ENCODERS = (Backbone, ResidualEncoder, Encoder)

type Layer = _ConvNd | nn.Linear


def find_hidden_weights(module: nn.Module) -> set[nn.Parameter]:
    """Return the weight matrices and kernels of the hidden layers of a network, or of an `nn.ModuleList` of networks.

    Input layers, output layers, depthwise convolutions, biases and norms are excluded, as are the embeddings of a
    network from another library. A transposed convolution has the role that a convolution would have in its position.

    Example:
        >>> network = nn.Sequential(nn.Linear(5, 8), nn.Linear(8, 16), nn.Linear(16, 2))
        >>> [weight.shape for weight in find_hidden_weights(network)]
        [torch.Size([16, 8])]
    """
    if isinstance(module, WSSEG_NETWORKS):
        return _find_wsseg_hidden_weights(module)
    is_wrapper = any(isinstance(submodule, WSSEG_NETWORKS) for submodule in module.modules())
    if is_wrapper or isinstance(module, nn.ModuleList | nn.ModuleDict):
        return {weight for child in module.children() for weight in find_hidden_weights(child)}
    return _infer_hidden_weights(module)


def _find_wsseg_hidden_weights(network: nn.Module) -> set[nn.Parameter]:
    """In wsseg's networks, each encoder reads the image, and output layers are in an attribute named `head`."""
    weights = {
        parameter
        for name, parameter in network.named_parameters()
        if parameter.ndim > 1 and parameter.shape[1] > 1 and "head" not in name  # axis 1 of a depthwise kernel is 1
    }
    for encoder in network.modules():
        if isinstance(encoder, WSSEG_ENCODERS):
            layers = _list_layers(encoder)
            weights -= {layer.weight for layer in _find_input_layers(layers, _get_preserved_widths(layers[1:]))}
    return weights


def _infer_hidden_weights(network: nn.Module) -> set[nn.Parameter]:
    """Assume that `network` registers an input layer first and an output layer last, as MONAI's networks do."""
    layers = _list_layers(network)
    if not layers:
        return set()
    hidden_widths = _get_preserved_widths(layers[1:-1])
    excluded_layers = {
        *_find_input_layers(layers, hidden_widths),
        *_find_output_layers(layers, hidden_widths),
        *filter(_is_depthwise, layers),
    }
    return {layer.weight for layer in layers if layer not in excluded_layers and isinstance(layer.weight, nn.Parameter)}


def _find_input_layers(layers: list[Layer], hidden_widths: set[int]) -> list[Layer]:
    """Return the first layer, and parallel ones such as a residual shortcut, unless hidden layers have that width."""
    channel_count = _get_in_channels(layers[0])
    if channel_count in hidden_widths:
        return layers[:1]
    return [layer for layer in layers if _get_in_channels(layer) == channel_count]


def _find_output_layers(layers: list[Layer], hidden_widths: set[int]) -> list[Layer]:
    """Return the last layer, and parallel ones such as deep supervision's, unless hidden layers have that width."""
    class_count = _get_out_channels(layers[-1])
    if class_count in hidden_widths:
        return layers[-1:]
    return [layer for layer in layers if _get_out_channels(layer) == class_count]


def _get_preserved_widths(layers: list[Layer]) -> set[int]:
    """Return the channel counts of the layers that have as many output channels as input channels."""
    return {_get_in_channels(layer) for layer in layers if _get_in_channels(layer) == _get_out_channels(layer)}


def _list_layers(network: nn.Module) -> list[Layer]:
    return [module for module in network.modules() if isinstance(module, _ConvNd | nn.Linear)]


def _get_in_channels(layer: Layer) -> int:
    return layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels


def _get_out_channels(layer: Layer) -> int:
    return layer.out_features if isinstance(layer, nn.Linear) else layer.out_channels


def _is_depthwise(layer: Layer) -> bool:
    return isinstance(layer, _ConvNd) and layer.groups == layer.in_channels
