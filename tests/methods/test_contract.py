"""The contract of every method's overlay. A new overlay is tested without a change to this file."""

import pytest
import torch

from tests.methods.overlays import METHOD_NAMES, build_batch, build_method
from wsseg.data.labels import IGNORE
from wsseg.inference import MixedPrecisionInferer

PATCH_SIZE = (36, 50)


@pytest.fixture(params=METHOD_NAMES)
def method(request):
    return build_method(request.param, channels=3, classes=3, crop=PATCH_SIZE)


def clone_state_dict(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


@pytest.mark.parametrize("labeled_fraction", [0.0, 0.1], ids=["unlabeled", "scribbles"])
def test_stage_returns_finite_loss_terms_and_updates_only_trainable_modules(method, labeled_fraction, device):
    image = torch.rand(2, 3, *PATCH_SIZE, device=device)
    label = torch.randint(3, (2, 1, *PATCH_SIZE))
    label = label.masked_fill(torch.rand(label.shape) >= labeled_fraction, IGNORE).to(device)
    stages = method.to(device).build_stages()
    assert stages[-1].network is method.network
    for stage in stages:
        method.zero_grad()
        initial_frozen_state = clone_state_dict(stage.frozen_module) if stage.frozen_module else {}
        loss_terms = MixedPrecisionInferer()(build_batch(image, label), stage.train())
        assert all(loss.isfinite() and loss.dtype == torch.float32 and loss.ndim == 0 for loss in loss_terms.values())
        sum(loss_terms.values()).backward()
        parameters_with_gradient = {parameter for parameter in method.parameters() if parameter.grad is not None}
        assert parameters_with_gradient == set(stage.trainable_modules.parameters())
        assert all(parameter.grad.isfinite().all() for parameter in parameters_with_gradient)
        if stage.frozen_module:
            assert not any(module.training for module in stage.frozen_module.modules())
            torch.testing.assert_close(stage.frozen_module.state_dict(), initial_frozen_state, atol=0, rtol=0)


def test_network_returns_logits_for_any_spatial_shape(method):
    assert method.network.eval()(torch.rand(1, 3, 41, 23)).shape == (1, 3, 41, 23)
