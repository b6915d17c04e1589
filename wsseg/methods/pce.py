"""The baseline method: partial cross-entropy."""

from wsseg.methods.method import Method, Stage
from wsseg.methods.supervision import LossTerms
from wsseg.transforms import Sample


class PartialCrossEntropy(Method):
    """Cross-entropy on the scribbled pixels, with no regularizer."""

    def build_stages(self) -> list[Stage]:
        return [Stage("train", self.compute_loss_terms, self.network)]

    def compute_loss_terms(self, batch: Sample) -> LossTerms:
        return self.compute_supervised_terms("pce", self.network(batch["image"]), batch)
