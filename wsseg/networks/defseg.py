"""The networks of Ren et al., "Towards Automated Polyp Segmentation Using Weakly- and Semi-Supervised Learning and
Deformable Transformers", CVPR Workshops 2023."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.networks.backbone import Backbone, TraceableNetwork
from wsseg.networks.dten import DTEN


class DefSegNet(TraceableNetwork):
    """Maps images (B, in_channels, H, W) of any size to logits (B, out_channels, H, W).

    It is 2D, as in the paper, so a volume must be passed as a batch of slices.

    For two classes, each head predicts one logit and the background's is 0, so the softmax equals the paper's sigmoid.

    Args:
        encoder, pretrained, in_channels: `name`, `pretrained` and `in_channels` of `Backbone`.
        neck: whether to use `DTEN`. Without it, the auxiliary head is the only head.

    Example:
        >>> import torch
        >>> network = DefSegNet(out_channels=2, encoder="resnet18", pretrained=False)
        >>> network(torch.rand(2, 3, 64, 96)).shape
        torch.Size([2, 2, 64, 96])
    """

    spatial_dims = 2

    def __init__(
        self,
        out_channels: int,
        encoder: str = "res2net50d",
        pretrained: bool | str | Path = True,
        neck: bool = True,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        logit_count = _get_logit_count(out_channels)
        self.in_channels = in_channels
        self.backbone = Backbone(encoder, pretrained, in_channels)
        self.auxiliary = nn.Conv2d(self.backbone.channel_count, logit_count, 1)
        self.neck = DTEN(self.backbone.channel_count, logit_count) if neck else None

    def forward(self, x: Tensor) -> Tensor:
        self.validate_input(x)
        features = self.backbone(x)
        logits = self.neck(features, x.shape[2:]) if self.neck else self.auxiliary(features)
        return _upsample_logits(logits, x.shape[2:])

    def compute_head_logits(self, x: Tensor) -> list[Tensor]:
        """Return the logits (B, out_channels, H, W) of each head, with the main head first."""
        self.validate_input(x)
        features = self.backbone(x)
        head_logits = [self.neck(features, x.shape[2:])] if self.neck else []
        head_logits.append(self.auxiliary(features))
        return [_upsample_logits(logits, x.shape[2:]) for logits in head_logits]


class DinoSegNet(TraceableNetwork):
    """The paper's variant: a DINO vision transformer with a convolutional head. Shapes are as in `DefSegNet`.

    It is 2D, as in the paper, so a volume must be passed as a batch of slices.

    Args:
        encoder, pretrained, in_channels: `name`, `pretrained` and `in_channels` of `Backbone`.
        channels: the width of the head's hidden layers.

    Example:
        >>> import torch
        >>> network = DinoSegNet(out_channels=2, encoder="vit_tiny_patch16_224", pretrained=False)
        >>> network(torch.rand(2, 3, 64, 96)).shape
        torch.Size([2, 2, 64, 96])
    """

    spatial_dims = 2

    def __init__(
        self,
        out_channels: int,
        encoder: str = "vit_small_patch16_224.dino",
        pretrained: bool | str | Path = True,
        channels: int = 128,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.backbone = Backbone(encoder, pretrained, in_channels)
        self.head = nn.Sequential(
            *_build_conv_bn_relu(self.backbone.channel_count, channels),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            *_build_conv_bn_relu(channels, channels),
            nn.Conv2d(channels, _get_logit_count(out_channels), 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        self.validate_input(x)
        return _upsample_logits(self.head(self.backbone(x)), x.shape[2:])


def _build_conv_bn_relu(in_channels: int, out_channels: int) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    ]


def _get_logit_count(class_count: int) -> int:
    return 1 if class_count == 2 else class_count


def _upsample_logits(logits: Tensor, spatial_shape: Sequence[int]) -> Tensor:
    """Resize logits (B, K, h, w) to `spatial_shape`. If K is 1, prepend a background logit of 0."""
    logits = F.interpolate(logits, tuple(spatial_shape), mode="bilinear")
    return F.pad(logits, (0, 0, 0, 0, 1, 0)) if logits.shape[1] == 1 else logits
