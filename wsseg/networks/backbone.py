"""Encoders built from timm models."""

import math
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.errors import InputError, format_suggestion
from wsseg.networks.pretrained_weights import fetch_hub_weights, find_local_weights

DYNAMIC_SIZE_TIMM_MODULES = ("vision_transformer", "deit", "eva")  # their models accept `dynamic_img_size`
TRACING_SPATIAL_SHAPES = {2: (100, 76), 3: (12, 36, 44)}  # by `spatial_dims`
RGB_CHANNEL_COUNT = 3
MAX_MESSAGE_LENGTH = 300  # characters
MAX_REASON_LENGTH = 200  # characters of timm's exception that an error message quotes


class Backbone(nn.Module):
    """Maps images (B, in_channels, H, W) in [0, 1] to the last feature map (B, `channel_count`, h, w).

    Args:
        name: a timm model, such as `resnet18` or `vit_small_patch16_224.dino`.
        pretrained: True for the Hugging Face Hub's weights, False for random weights, or a directory that contains
            `<name>.safetensors`, `<name>/model.safetensors` or `model.safetensors`.
        in_channels: with 1 or 3, the model is the RGB one, and takes both grayscale and RGB images. With any other
            count, timm repeats and rescales the first layer's weights, so that channel i is read as color i % 3.
        options: keyword arguments of `timm.create_model`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool | str | Path = True, in_channels: int = 3, **options: Any) -> None:
        super().__init__()
        model_channel_count = RGB_CHANNEL_COUNT if in_channels == 1 else in_channels
        self.model = _create_timm_model(name, pretrained, in_chans=model_channel_count, **options)
        self.in_channels = in_channels
        self.pretrained = bool(pretrained)
        model_config = self.model.pretrained_cfg
        has_fixed_size = model_config.get("fixed_input_size") and not getattr(self.model, "dynamic_img_size", False)
        self.fixed_input_shape = model_config["input_size"][1:] if has_fixed_size else None
        for statistic in ("mean", "std"):
            channel_values = list(islice(cycle(model_config[statistic]), model_channel_count))
            self.register_buffer(statistic, torch.tensor(channel_values)[:, None, None])

    @property
    def channel_count(self) -> int:
        """The number of channels of the last feature map."""
        return self.model.num_features

    def forward(self, image: Tensor) -> Any:
        features = self.model.forward_features(self._preprocess_image(image))
        if features.ndim == 4:
            return self._convert_to_channels_first(features)
        prefix_token_count = getattr(self.model, "num_prefix_tokens", 0)
        tokens = features[:, prefix_token_count:]
        if self.fixed_input_shape:
            row_count = math.isqrt(tokens.shape[1])
        else:
            patch_height = self.model.patch_embed.patch_size[0]
            row_count = (image.shape[2] + patch_height - 1) // patch_height
        return tokens.reshape(tokens.shape[0], row_count, -1, tokens.shape[2]).movedim(-1, 1)

    def _preprocess_image(self, image: Tensor) -> Tensor:
        image = (image - self.mean) / self.std  # also broadcasts one channel to three
        if self.fixed_input_shape:
            image = F.interpolate(image, self.fixed_input_shape, mode="bilinear")
        return image.contiguous(memory_format=torch.channels_last)

    def _convert_to_channels_first(self, features: Tensor) -> Tensor:
        return features.movedim(-1, 1) if getattr(self.model, "output_fmt", None) == "NHWC" else features


class MultiScaleBackbone(Backbone):
    """Returns the three feature maps before the last, fine to coarse, with `widths` channels. Later layers are removed.

    Args:
        name, pretrained, in_channels: as in `Backbone`.
        thrifty: freeze all pretrained weights except the last level's that are not depthwise. On a CPU, the frozen
            weights' gradients cost more time than their updates are worth. With more than three channels, the first
            layer is also trained, since its repeated weights cannot distinguish channel i from channel i + 3.
    """

    def __init__(
        self, name: str, pretrained: bool | str | Path = True, thrifty: bool = False, in_channels: int = 3
    ) -> None:
        super().__init__(name, pretrained, in_channels, features_only=True, out_indices=(-4, -3, -2))
        self.widths: list[int] = self.model.feature_info.channels()
        if pretrained and thrifty:
            self._freeze_early_and_depthwise_layers()

    def forward(self, image: Tensor) -> list[Tensor]:
        feature_maps = self.model(self._preprocess_image(image))
        return [self._convert_to_channels_first(features) for features in feature_maps]

    @torch.enable_grad()
    def _freeze_early_and_depthwise_layers(self) -> None:
        self.eval()
        feature_maps = self(torch.zeros(1, self.in_channels, 32, 32))
        feature_maps[-2].sum().backward()  # sets `grad` on exactly the parameters before the last level
        self.train()
        for layer in self.modules():
            is_depthwise = isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels
            for parameter in layer.parameters(recurse=False):
                is_in_last_level = parameter.grad is None
                parameter.requires_grad = is_in_last_level and not is_depthwise
                parameter.grad = None
        if self.in_channels > RGB_CHANNEL_COUNT:
            first_layer = next(layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
            first_layer.requires_grad_()


class TraceableNetwork(nn.Module):
    """A network for which `torch.jit.script` (as in MONAI's `ckpt_export`) returns a trace, to support timm models."""

    in_channels: int
    spatial_dims: int

    def validate_input(self, x: Tensor) -> None:
        """Raise `InputError` unless `x` has a batch axis, a channel axis and `spatial_dims` further axes."""
        if x.ndim != self.spatial_dims + 2:
            expected_axes = "(B, C, H, W)" if self.spatial_dims == 2 else "(B, C, D, H, W)"
            raise InputError(
                f"This {type(self).__name__} is {self.spatial_dims}D and takes batches {expected_axes}, "
                f"but the input's shape is {tuple(x.shape)}."
            )

    def __prepare_scriptable__(self) -> nn.Module:
        spatial_shape = TRACING_SPATIAL_SHAPES[self.spatial_dims]
        example = torch.rand(2, self.in_channels, *spatial_shape, device=next(self.parameters()).device)
        return nn.Sequential(torch.jit.trace(self.eval().requires_grad_(False), example))


def _create_timm_model(name: str, pretrained: bool | str | Path, **options: Any) -> Any:
    import timm  # the import takes seconds, and the U-Net does not need it

    if not timm.is_model(name):
        message = f"timm has no encoder {name!r}. {format_suggestion(name, timm.list_models())}"
        raise InputError(message[:MAX_MESSAGE_LENGTH])
    if timm.models.is_model_in_modules(name, DYNAMIC_SIZE_TIMM_MODULES):
        options |= {"dynamic_img_size": True, "dynamic_img_pad": True}
    try:
        overlay = _find_weights_overlay(name, pretrained)
        model: Any = timm.create_model(name, pretrained=bool(pretrained), pretrained_cfg_overlay=overlay, **options)
    except InputError:
        raise
    except Exception as error:  # the Hub client, the HTTP client and the state-dict loader raise unrelated types
        reason = str(error).strip().partition("\n")[0][:MAX_REASON_LENGTH] or type(error).__name__
        raise InputError(
            f"The encoder {name!r} and its weights could not be loaded ({reason}). Pass another --encoder, "
            "--pretrained DIRECTORY with its weights, or --pretrained False to start from random weights."
        ) from error
    if "features_only" not in options:
        # With `num_classes=0`, `create_model` would load another model's weights without an error.
        model.reset_classifier(0)
    return model


def _find_weights_overlay(name: str, pretrained: bool | str | Path) -> dict[str, Any]:
    """Return the entries of timm's pretrained config that name a local file, so that timm makes no request itself."""
    import timm

    if not isinstance(pretrained, bool):
        return _build_file_overlay(find_local_weights(Path(pretrained).expanduser(), name))
    config = timm.get_pretrained_cfg(name)
    if not (pretrained and config and config.hf_hub_id):
        return {}
    try:
        return _build_file_overlay(fetch_hub_weights(config.hf_hub_id))
    except EntryNotFoundError:  # the hub answers, and has the weights under another name, which timm knows
        return {}


def _build_file_overlay(weights_path: Path) -> dict[str, Any]:
    """With `custom_load`, which many ViT configs have, timm would read any local file as a NumPy archive."""
    return {"file": str(weights_path), "custom_load": weights_path.suffix == ".npz"}
