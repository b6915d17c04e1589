"""The workloads of `steps`. Each builder takes a `form`: "literal", "PyMIC", "float32" or "bfloat16"."""

from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tests import literal
from wsseg.data.labels import IGNORE
from wsseg.engine import OptimizerFactory
from wsseg.hardware import choose_device
from wsseg.inference import MixedPrecisionInferer, SoftmaxInferer, prepare_for_inference
from wsseg.methods import Bayesian, DefSegTeacher, GatedCRF, Method, PartialCrossEntropy
from wsseg.networks import BayesianUNet, DefSegNet, UNet
from wsseg.networks.unet import DROPOUT_PROBABILITIES, get_level_widths
from wsseg.transforms import Sample

DEVICE = choose_device()
BASELINE_FORMS = ("literal", "PyMIC")
FRAME_SHAPE = (240, 432)
POLYP_SHAPE = (352, 352)
LABELED_FRACTION = 0.02
DROPOUT_PASS_COUNT = 15

Workload = Callable[[], object]


def generate_batch(
    batch_size: int, channel_count: int, spatial_shape: tuple[int, int], class_count: int
) -> tuple[Tensor, Tensor]:
    """Return images and sparse labels. The images are smooth, as the dense CRF's cost depends on their color count."""
    label = torch.randint(class_count, (batch_size, 1, *spatial_shape))
    label[torch.rand(label.shape) > LABELED_FRACTION] = IGNORE
    image = F.interpolate(torch.rand(batch_size, channel_count, 6, 6), spatial_shape, mode="bilinear")
    return image.to(DEVICE), label.to(DEVICE)


def build_optimizer_step(optimizer: torch.optim.Optimizer, compute_loss: Callable[[], Tensor]) -> Workload:
    """Return one forward pass, backward pass and update."""

    def run_step() -> None:
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    return run_step


def build_stage_step(
    method: Method, optimizer_factory: OptimizerFactory, image: Tensor, label: Tensor, form: str, stage_index: int = 0
) -> Workload:
    """Return one step of a stage of `method`, as wsseg's trainer runs it."""
    stage = method.to(DEVICE, memory_format=torch.channels_last).build_stages()[stage_index].train()
    inferer = MixedPrecisionInferer(amp=form == "bfloat16")
    optimizer = optimizer_factory.build_optimizer(stage.trainable_modules)
    batch = Sample(image=image, label=label, is_dense=torch.zeros(len(image), dtype=torch.bool, device=DEVICE))
    return build_optimizer_step(optimizer, lambda: sum(inferer(batch, stage).values()))


def build_inference(network: nn.Module, image: Tensor, form: str, pass_count: int = 1) -> Workload:
    """Return one prediction, as `wsseg predict` runs it."""
    inferer = SoftmaxInferer(pass_count, amp=form == "bfloat16")
    optimized_network = prepare_for_inference(network, image.shape[1:], DEVICE, inferer.amp)
    return lambda: inferer(image, optimized_network)


def build_baseline_unet(
    form: str, channel_count: int, class_count: int
) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """Return the U-Net of a baseline `form`, and its forward function."""
    if form == "literal":
        network = UNet(channel_count, class_count).to(DEVICE)
        return network, lambda image: literal.forward_unet(network, image)
    from pymic.net.net2d.unet2d import UNet2D

    options = {
        "in_chns": channel_count,
        "class_num": class_count,
        "feature_chns": get_level_widths(16),
        "dropout": DROPOUT_PROBABILITIES,
        "up_mode": 2,
        "multiscale_pred": False,
    }
    with redirect_stdout(None):  # UNet2D prints its options
        pymic_network = UNet2D(options).to(DEVICE)
    return pymic_network, pymic_network


def compute_baseline_crf_loss(form: str, probabilities: Tensor, image: Tensor) -> Tensor:
    """Return the gated CRF loss of a baseline `form`."""
    if form == "literal":
        return literal.compute_gated_crf_loss(probabilities, image)
    from pymic.loss.seg.gatedcrf import GatedCRFLoss

    kernels = [{"weight": 1, "xy": literal.CRF_SPATIAL_SIGMA, "rgb": literal.CRF_INTENSITY_SIGMA}]
    return GatedCRFLoss()(probabilities, kernels, 5, {"rgb": image}, *image.shape[2:])["loss"]


def build_unet_step(form: str, use_crf: bool = False) -> Workload:
    """Return a U-Net step with partial cross-entropy."""
    image, label = generate_batch(8, 1, (256, 256), class_count=4)
    if form not in BASELINE_FORMS:
        method_class = GatedCRF if use_crf else PartialCrossEntropy
        return build_stage_step(method_class(UNet(1, 4)), OptimizerFactory("SGD", 1e-2), image, label, form)
    network, forward_network = build_baseline_unet(form, 1, 4)

    def compute_loss() -> Tensor:
        logits = forward_network(image)
        loss = F.cross_entropy(logits, label[:, 0], ignore_index=IGNORE)
        if use_crf:
            loss = loss + 0.1 * compute_baseline_crf_loss(form, logits.softmax(1), image)
        return loss

    return build_optimizer_step(torch.optim.SGD(network.parameters(), lr=1e-2, momentum=0.9), compute_loss)


def build_gated_crf_step(form: str) -> Workload:
    """Return a U-Net step with partial cross-entropy and the gated CRF loss."""
    return build_unet_step(form, use_crf=True)


def build_bayesian_step(form: str, stage_index: int = 0) -> Workload:
    """Return a step of `Bayesian`. The literal form omits the dense CRF, which its authors import as an extension."""
    image, label = generate_batch(8, 3, FRAME_SHAPE, class_count=13)
    method = Bayesian(UNet(3, 13), BayesianUNet(3, 13, FRAME_SHAPE)).to(DEVICE)
    if form != "literal":
        return build_stage_step(method, OptimizerFactory("Adam", 1e-4), image, label, form, stage_index)

    def compute_generator_loss() -> Tensor:
        probabilities, reconstruction, mean, log_variance = literal.forward_bayesian_unet(method.generator, image)
        cross_entropy = F.nll_loss(probabilities.log(), label[:, 0], ignore_index=IGNORE)
        return cross_entropy + 1e-3 * method.kl(mean, log_variance) + 0.1 * F.mse_loss(reconstruction, image)

    def compute_segmenter_loss() -> Tensor:
        with torch.no_grad():
            pseudo_label = literal.forward_bayesian_unet(method.generator.eval(), image)[0].argmax(1)
        logits = literal.forward_unet(method.network, image)
        return F.cross_entropy(logits, label[:, 0].where(label[:, 0] != IGNORE, pseudo_label))

    optimizer = torch.optim.Adam(method.build_stages()[stage_index].network.parameters(), 1e-4)
    return build_optimizer_step(optimizer, (compute_generator_loss, compute_segmenter_loss)[stage_index])


def build_bayesian_segmenter_step(form: str) -> Workload:
    """Return a step of `Bayesian`'s second stage."""
    return build_bayesian_step(form, stage_index=1)


def build_dropout_inference(form: str) -> Workload:
    """Return a prediction with Monte Carlo dropout."""
    image, _ = generate_batch(1, 3, FRAME_SHAPE, class_count=13)
    if form not in BASELINE_FORMS:
        return build_inference(UNet(3, 13), image, form, DROPOUT_PASS_COUNT)
    network, forward_network = build_baseline_unet(form, 3, 13)
    for module in network.modules():
        module.training = isinstance(module, nn.Dropout)
    return torch.no_grad()(lambda: sum(forward_network(image).softmax(1) for _ in range(DROPOUT_PASS_COUNT)))


def build_defseg_step(form: str) -> Workload:
    """Return a step of WS-DefSegNet's teacher."""
    network = DefSegNet(2, pretrained=False).to(DEVICE)
    image, label = generate_batch(4, 3, POLYP_SHAPE, class_count=2)
    if form != "literal":
        optimizer_factory = OptimizerFactory("SGD", lr=1e-4, weight_decay=5e-4, bias_rate=2)
        return build_stage_step(DefSegTeacher(network), optimizer_factory, image, label, form)

    def compute_loss() -> Tensor:
        return sum(literal.compute_weak_loss(logit, label) for logit in literal.forward_defseg_heads(network, image))

    optimizer = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9, weight_decay=5e-4)
    return build_optimizer_step(optimizer, compute_loss)


def build_defseg_inference(form: str) -> Workload:
    """Return a prediction of WS-DefSegNet."""
    network = DefSegNet(2, pretrained=False).to(DEVICE).eval()
    image, _ = generate_batch(1, 3, POLYP_SHAPE, class_count=2)
    if form == "literal":
        return torch.no_grad()(lambda: literal.forward_defseg_heads(network, image)[0].sigmoid())
    return build_inference(network, image, form)


WORKLOAD_BUILDERS = {
    "U-Net step with pCE, 8×1×256×256": build_unet_step,
    "The same with gated CRF": build_gated_crf_step,
    "Bayesian stage 1 step, 8×3×240×432": build_bayesian_step,
    "Bayesian stage 2 step": build_bayesian_segmenter_step,
    "15 dropout passes, one 432×240 frame": build_dropout_inference,
    "WS-DefSegNet teacher step, 4×3×352×352": build_defseg_step,
    "WS-DefSegNet inference, one frame": build_defseg_inference,
}
PYMIC_BUILDERS = (build_unet_step, build_gated_crf_step, build_dropout_inference) if find_spec("pymic") else ()
