"""The value and gradient of every loss term, as its overlay configures it, against the formula in docs/methods.md.

The reference formulas use nothing from `wsseg.losses`. Each draws random numbers in the same order as its stage.
"""

import math

import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional as F

from tests import literal
from tests.methods.overlays import METHOD_NAMES, build_batch, build_method
from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.methods import BackgroundPriorLoss

CLASS_COUNT = 3
PATCH_SIZE = (32, 32)
RELATIVE_TOLERANCE = 1e-3
APPROXIMATED_TERM_TOLERANCES = {("bayesian", "crf"): 0.1}  # the permutohedral lattice approximates the exact sum


def compute_cross_entropy(logits, label):
    is_labeled = label[:, 0] < CLASS_COUNT
    return F.cross_entropy(logits.movedim(1, -1)[is_labeled], label[:, 0][is_labeled])


def compute_dice_loss(probabilities, class_indices, exponent):
    """For probabilities (pixels, classes), which are raised to `exponent` in the denominator."""
    one_hot = F.one_hot(class_indices, CLASS_COUNT)
    return 1 - (2 * (probabilities * one_hot).sum(0) / (probabilities**exponent + one_hot).sum(0)).mean()


def compute_dense_crf_energy(probabilities, image):
    probabilities = F.interpolate(probabilities, scale_factor=0.5, mode="bilinear")
    positions = torch.cartesian_prod(*map(torch.arange, probabilities.shape[2:])).float()
    intensities = 255 * F.interpolate(image, scale_factor=0.5, mode="bilinear").flatten(2).mT
    spatial_kernel = torch.exp(-(torch.cdist(positions, positions) ** 2) / (2 * 50**2))
    intensity_kernel = torch.exp(-(torch.cdist(intensities, intensities) ** 2) / (2 * 15**2))
    agreement = probabilities.flatten(2).mT @ probabilities.flatten(2)
    return -0.58 * (spatial_kernel * intensity_kernel * agreement).sum() / len(image)


def compute_pce_terms(method, image, label):
    return {"pce": compute_cross_entropy(method.network(image), label)}


def compute_full_terms(method, image, label):
    logits = method.network(image)
    probabilities = logits.softmax(1).movedim(1, -1)[label[:, 0] != IGNORE]
    return {
        "ce": compute_cross_entropy(logits, label),
        "dice": compute_dice_loss(probabilities, label[label != IGNORE], exponent=1),
    }


def compute_entropy_terms(method, image, label):
    logits = method.network(image)
    mean_entropy = Categorical(logits=logits.movedim(1, -1)).entropy().mean()
    return {"pce": compute_cross_entropy(logits, label), "entropy": 0.1 * mean_entropy / math.log(CLASS_COUNT)}


def compute_gated_crf_terms(method, image, label):
    logits = method.network(image)
    return {
        "pce": compute_cross_entropy(logits, label),
        "crf": 0.1 * literal.compute_gated_crf_loss(logits.softmax(1), image),
    }


def compute_dmpls_terms(method, image, label):
    features = method.network.encoder(image)
    main_logits = literal.forward_decoder(method.network.decoder, features)
    auxiliary_logits = literal.forward_decoder(method.second, [F.dropout2d(feature, 0.5) for feature in features])
    mixing_weight = torch.rand(())
    mixture = (1 - mixing_weight) * main_logits.softmax(1) + mixing_weight * auxiliary_logits.softmax(1)
    pseudo_label = mixture.argmax(1).flatten()

    loss_terms = {"pce": 0, "pseudo": 0}
    for logits in (main_logits, auxiliary_logits):
        probabilities = logits.softmax(1).movedim(1, -1).reshape(-1, CLASS_COUNT)
        loss_terms["pce"] += compute_cross_entropy(logits, label) / 2
        loss_terms["pseudo"] += 0.5 * compute_dice_loss(probabilities, pseudo_label, exponent=2) / 2
    return loss_terms


def compute_mean_teacher_terms(method, image, label):
    noise = (0.1 * torch.randn_like(image)).clamp(-0.2, 0.2)
    teacher_probabilities = method.teacher(image + noise).softmax(1)
    logits = method.network(image)
    squared_error = (logits.softmax(1) - teacher_probabilities).square().mean()
    return {"pce": compute_cross_entropy(logits, label), "consistency": 0.1 * squared_error}


def compute_bayesian_generator_terms(method, image, label):
    output = method.generator(image)
    posterior = Normal(output.mean, (output.log_variance / 2).exp())
    return {
        "pce": compute_cross_entropy(output.probabilities.log(), label),
        "kl": 1e-3 * kl_divergence(posterior, Normal(0, 1)).sum() / len(image),
        "reconstruction": 0.1 * (output.reconstruction - image).square().mean(),
        "crf": 1e-8 * compute_dense_crf_energy(output.probabilities, image),
    }


def compute_bayesian_segmenter_terms(method, image, label):
    pseudo_label = method.generator(image).probabilities.argmax(1, keepdim=True)
    pseudo_label[label != IGNORE] = label[label != IGNORE]
    return {"ce": compute_cross_entropy(method.network(image), pseudo_label)}


def compute_head_logits(network, image):
    return network.compute_head_logits(image) if hasattr(network, "compute_head_logits") else [network(image)]


def compute_weak_terms(head_logits, label):
    has_scribbles = (label != IGNORE).flatten(1).any(1)
    dense_label = label.masked_fill(label == IGNORE, BACKGROUND)[has_scribbles]
    return {
        "partial": sum(compute_cross_entropy(logits, label) for logits in head_logits),
        "foreground": 0.5 * sum(compute_cross_entropy(logits[has_scribbles], dense_label) for logits in head_logits),
    }


def compute_logit_consistency(head_logits, teacher_logits):
    teacher_log_odds = teacher_logits[:, 1:] - teacher_logits[:, :1]
    return sum(F.l1_loss(logits[:, 1:] - logits[:, :1], teacher_log_odds) for logits in head_logits)


def compute_defseg_teacher_terms(method, image, label):
    return compute_weak_terms(compute_head_logits(method.teacher, image), label)


def compute_defseg_student_terms(method, image, label):
    head_logits = compute_head_logits(method.network, image)
    consistency = compute_logit_consistency(head_logits, method.teacher(image))
    return compute_weak_terms(head_logits, label) | {"consistency": 0.1 * consistency}


def build_prior_mask(label):
    prior_mask = label == IGNORE
    prior_mask[:, :, 8:] = False
    return prior_mask


def compute_auto_terms(method, image, label):
    logits = method.network(image)
    scribbles = label[:, 0]
    prior_mask = build_prior_mask(label)[:, 0]
    class_weights = scribbles[scribbles != IGNORE].bincount() ** -0.3

    confidence, pseudo_label = method.teacher(image).softmax(1).max(1)
    has_pseudo_label = (confidence >= 0.6) & (scribbles == IGNORE) & ~prior_mask
    pseudo_label_losses = F.cross_entropy(logits, pseudo_label, reduction="none")
    return {
        "strokes": F.cross_entropy(logits, scribbles, class_weights, ignore_index=IGNORE),
        "remote": -logits.softmax(1)[:, BACKGROUND][prior_mask].log().mean(),
        "teacher": (pseudo_label_losses * has_pseudo_label).mean(),
    }


REFERENCE_FORMULAS = {  # by method name and stage name
    "auto": {"train": compute_auto_terms},
    "bayesian": {"generator": compute_bayesian_generator_terms, "segmenter": compute_bayesian_segmenter_terms},
    "defseg": {"teacher": compute_defseg_teacher_terms, "student": compute_defseg_student_terms},
    "defseg_dino": {"teacher": compute_defseg_teacher_terms, "student": compute_defseg_student_terms},
    "dmpls": {"train": compute_dmpls_terms},
    "entropy": {"train": compute_entropy_terms},
    "full": {"train": compute_full_terms},
    "gated_crf": {"train": compute_gated_crf_terms},
    "mean_teacher": {"train": compute_mean_teacher_terms},
    "pce": {"train": compute_pce_terms},
}


@pytest.fixture
def image():
    """Three smooth grayscale images, so that the CRF kernels are far from 0."""
    return 0.5 + 0.1 * F.interpolate(torch.randn(3, 1, 6, 6), PATCH_SIZE, mode="bilinear")


@pytest.fixture
def label():
    """Sparse labels with imbalanced classes. The last image is unlabeled."""
    values = torch.tensor([0] * 6 + [1] * 2 + [2] + [IGNORE] * 41)
    label = values[torch.randint(len(values), (3, 1, *PATCH_SIZE))]
    label[-1] = IGNORE
    return label


def build_grayscale_method(method_name, **overrides):
    method = build_method(method_name, channels=1, classes=CLASS_COUNT, crop=PATCH_SIZE, **overrides)
    method.stage_fraction = 0.9  # every ramp is at 1
    return method


def build_auto_with_active_teacher():
    """The scribbles count as fitted, and the teacher's confidence exceeds 0.6 in the dark and the bright pixels."""
    convolution = {"_target_": "torch.nn.Conv2d", "in_channels": 1, "out_channels": CLASS_COUNT, "kernel_size": 1}
    method = build_grayscale_method("auto", network_def=convolution)
    method.supervision.loss_average.zero_()
    method.supervision.background_prior = BackgroundPriorLoss()
    method.teacher.weight.data = torch.tensor([-30.0, 0.0, 30.0]).view(CLASS_COUNT, 1, 1, 1)
    method.teacher.bias.data = torch.tensor([15.0, 0.0, -15.0])
    return method


def compute_gradient(loss_term, stage):
    parameters = list(stage.trainable_modules.parameters())
    gradients = torch.autograd.grad(loss_term, parameters, retain_graph=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("method_name", METHOD_NAMES)
def test_stage_returns_values_and_gradients_of_reference_formulas(method_name, image, label):
    if method_name == "auto":
        method = build_auto_with_active_teacher()
        pseudo_label = method.predict_pseudo_labels(image, label)
        batch = build_batch(image, label, background_prior_mask=build_prior_mask(label), pseudo_label=pseudo_label)
    else:
        batch = build_batch(image, label)
        method = build_grayscale_method(method_name)
    stages = method.build_stages()
    assert [stage.name for stage in stages] == list(REFERENCE_FORMULAS[method_name])

    for stage in stages:
        torch.manual_seed(1)
        loss_terms = stage.train()(batch)
        torch.manual_seed(1)
        expected_terms = REFERENCE_FORMULAS[method_name][stage.name](method, image, label)
        assert loss_terms.keys() == expected_terms.keys(), "Each loss term needs a formula in REFERENCE_FORMULAS."

        for term_name, expected_term in expected_terms.items():
            tolerance = APPROXIMATED_TERM_TOLERANCES.get((method_name, term_name), RELATIVE_TOLERANCE)
            assert (loss_terms[term_name] / expected_term).item() == pytest.approx(1, abs=tolerance), term_name
            expected_gradient = compute_gradient(expected_term, stage)
            gradient_error = compute_gradient(loss_terms[term_name], stage) - expected_gradient
            assert gradient_error.norm() < tolerance * expected_gradient.norm(), term_name


@pytest.mark.parametrize("method_name", ["defseg", "defseg_dino"])
def test_defseg_student_weights_consistency_by_beta2_for_unlabeled_batch(method_name, image, label):
    method = build_grayscale_method(method_name).eval()
    loss_terms = method.build_stages()[-1](build_batch(image, torch.full_like(label, IGNORE)))
    consistency = compute_logit_consistency(compute_head_logits(method.network, image), method.teacher(image))
    zero = torch.zeros(())
    torch.testing.assert_close(loss_terms, {"partial": zero, "foreground": zero, "consistency": 0.5 * consistency})
