"""Fully supervised training."""

from monai.losses import DiceLoss

from wsseg.data.labels import IGNORE
from wsseg.methods.method import Method, Stage
from wsseg.methods.supervision import LossTerms
from wsseg.transforms import Sample


class FullSupervision(Method):
    """Cross-entropy and Dice loss on dense masks: the upper bound for the methods that train on scribbles."""

    def build_stages(self) -> list[Stage]:
        return [Stage("train", self.compute_loss_terms, self.network)]

    def compute_loss_terms(self, batch: Sample) -> LossTerms:
        logits = self.network(batch["image"]).float()
        dice_loss = DiceLoss(softmax=True, to_onehot_y=True, batch=True, ignore_index=IGNORE)
        return self.compute_supervised_terms("ce", logits, batch) | {"dice": dice_loss(logits, batch["label"])}
