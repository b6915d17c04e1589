"""Training methods, one per module. They do not depend on Ignite, MLflow or the file system."""

from wsseg.methods.auto import Auto
from wsseg.methods.background_prior import BackgroundPriorLoss
from wsseg.methods.bayesian import Bayesian
from wsseg.methods.defseg import DefSeg, DefSegTeacher
from wsseg.methods.dmpls import DMPLS
from wsseg.methods.entropy import EntropyMinimisation
from wsseg.methods.full import FullSupervision
from wsseg.methods.gated_crf import GatedCRF
from wsseg.methods.mean_teacher import MeanTeacher
from wsseg.methods.method import Method, Stage
from wsseg.methods.pce import PartialCrossEntropy

__all__ = [
    "DMPLS",
    "Auto",
    "BackgroundPriorLoss",
    "Bayesian",
    "DefSeg",
    "DefSegTeacher",
    "EntropyMinimisation",
    "FullSupervision",
    "GatedCRF",
    "MeanTeacher",
    "Method",
    "PartialCrossEntropy",
    "Stage",
]
