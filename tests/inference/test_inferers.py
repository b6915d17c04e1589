"""`SoftmaxInferer` and `entropy`."""

import torch
from scipy.stats import entropy as scipy_entropy
from torch import nn

from wsseg.inference import SoftmaxInferer, entropy
from wsseg.networks import UNet


def test_softmax_inferer_averages_dropout_passes_without_changing_network_or_random_state(device):
    network = UNet(1, 3, width=4).to(device)
    image = torch.rand(2, 1, 16, 16, device=device)
    initial_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    initial_random_state = torch.get_rng_state()
    probabilities = SoftmaxInferer(passes=15, amp=False)(image, network)
    assert all(module.training for module in network.modules())
    assert torch.equal(torch.get_rng_state(), initial_random_state)
    torch.testing.assert_close(network.state_dict(), initial_state, atol=0, rtol=0)

    single_pass_probabilities = network.eval()(image).softmax(1)
    torch.testing.assert_close(SoftmaxInferer(amp=False)(image, network), single_pass_probabilities)
    for module in network.modules():
        module.training = isinstance(module, nn.Dropout)
    torch.manual_seed(0)
    torch.testing.assert_close(probabilities, sum(network(image).softmax(1) for _ in range(15)) / 15)
    assert not torch.equal(probabilities, single_pass_probabilities)


def test_entropy_uses_class_count_as_logarithm_base():
    soft_probabilities = torch.randn(2, 3, 4, 4).softmax(1)
    one_hot_probabilities = torch.eye(3)[torch.zeros(1, 4, 4).long()].movedim(-1, 1)
    probabilities = torch.cat([soft_probabilities, one_hot_probabilities])
    expected_entropy = torch.tensor(scipy_entropy(probabilities, base=3, axis=1)).float()
    torch.testing.assert_close(entropy(probabilities), expected_entropy)
