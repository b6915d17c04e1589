"""Dynamically mixed pseudo-labels (Luo et al., MICCAI 2022)."""

import torch
from monai.losses import DiceLoss
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.errors import InputError
from wsseg.methods.method import Method, Stage
from wsseg.methods.supervision import LossTerms
from wsseg.networks import UNet
from wsseg.networks.unet import Decoder, get_level_widths
from wsseg.transforms import Sample

CHANNEL_DROPOUT_PROBABILITY = 0.5


class DMPLS(Method):
    """Trains the U-Net's decoder and an auxiliary decoder on the scribbles and on shared pseudo-labels.

    The auxiliary decoder's input has channel dropout. The pseudo-labels are the argmax of a random convex combination
    of both decoders' probabilities.

    Args:
        weight: the weight of the Dice loss on the pseudo-labels.
    """

    network: UNet

    def __init__(self, network: nn.Module, weight: float = 0.5) -> None:
        if not isinstance(network, UNet):
            raise InputError("dmpls adds a decoder to wsseg.networks.UNet, so network_def must be that network.")
        super().__init__(network)
        self.weight = weight
        self.second = Decoder(
            get_level_widths(network.width)[-1],
            network.out_channels,
            network.width,
            network.spatial_dims,
            network.anisotropy,
        )

    def build_stages(self) -> list[Stage]:
        return [Stage("train", self.compute_loss_terms, self.network, auxiliary_modules=[self.second])]

    def compute_loss_terms(self, batch: Sample) -> LossTerms:
        feature_maps = self.network.encoder(batch["image"])
        drop_channels = F.dropout3d if self.network.spatial_dims == 3 else F.dropout2d
        perturbed_maps = [drop_channels(features, CHANNEL_DROPOUT_PROBABILITY) for features in feature_maps]
        main_logits = _decode_features(self.network.decoder, feature_maps)
        auxiliary_logits = _decode_features(self.second, perturbed_maps)
        main_probabilities = main_logits.softmax(1)
        auxiliary_probabilities = auxiliary_logits.softmax(1)

        mixing_weight = torch.rand(()).item()
        mixture = main_probabilities.detach().lerp(auxiliary_probabilities.detach(), mixing_weight)
        pseudo_label = mixture.max(1, keepdim=True).indices

        dice = DiceLoss(to_onehot_y=True, squared_pred=True, batch=True)
        loss_terms = self.compute_supervised_terms("pce", main_logits, batch)
        pce_sum = loss_terms["pce"] + self.supervision.loss(auxiliary_logits, batch["label"])
        dice_sum = dice(main_probabilities, pseudo_label) + dice(auxiliary_probabilities, pseudo_label)
        return loss_terms | {"pce": pce_sum / 2, "pseudo": self.weight * dice_sum / 2}


def _decode_features(decoder: Decoder, feature_maps: list[Tensor]) -> Tensor:
    *skips, bottleneck = feature_maps
    return decoder([bottleneck], skips)[0].float()
