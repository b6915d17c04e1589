"""`UNet`, `BayesianUNet` and their `Dropout`."""

import pytest
import torch

from tests import literal
from wsseg.networks import BayesianUNet, UNet
from wsseg.networks.dropout import Dropout

NO_DROPOUT = [0] * 5


@pytest.mark.parametrize(("spatial_shape", "anisotropy"), [((32, 48), 1), ((16, 16, 32), 1), ((8, 16, 32), 5)])
def test_unet_matches_literal_logits(spatial_shape, anisotropy):
    network = UNet(3, 5, 4, NO_DROPOUT, len(spatial_shape), anisotropy).double()
    image = torch.rand(2, 3, *spatial_shape, dtype=torch.float64)
    torch.testing.assert_close(network(image), literal.forward_unet(network, image))


def test_unet_defaults_to_widths_and_dropout_of_paper():
    network = UNet(1, 4)
    assert [block[0].out_channels for block in network.encoder.blocks] == [16, 32, 64, 128, 256]
    dropout_probabilities = [module.p for module in network.modules() if isinstance(module, Dropout)]
    assert dropout_probabilities == [0.05, 0.1, 0.2, 0.3, 0.5, 0, 0, 0, 0]


def test_unet_downsamples_slices_once_spacings_are_within_factor_of_two():
    feature_maps = UNet(1, 2, width=2, spatial_dims=3, anisotropy=5).encoder(torch.rand(2, 1, 8, 32, 32))
    assert [features.shape[2:4] for features in feature_maps] == [(8, 32), (8, 16), (8, 8), (4, 4), (2, 2)]


@pytest.mark.parametrize("spatial_shape", [(20, 30), (5, 20, 30)])
def test_unet_compiles_to_torchscript(spatial_shape):
    network = UNet(1, 2, width=4, spatial_dims=len(spatial_shape), anisotropy=3).eval()
    image = torch.rand(1, 1, *spatial_shape)
    torch.testing.assert_close(torch.jit.script(network)(image), network(image))


@pytest.mark.parametrize(
    ("channel_count", "class_count", "spatial_shape"),
    [(1, 2, (5, 9)), (3, 13, (33, 50)), (5, 3, (16, 16)), (2, 3, (1, 9, 20)), (64, 2, (19, 5, 7))],
)
def test_unets_accept_any_spatial_shape_and_channel_count(channel_count, class_count, spatial_shape, device):
    image = torch.rand(2, channel_count, *spatial_shape, device=device)
    network = UNet(channel_count, class_count, width=4, spatial_dims=len(spatial_shape)).to(device)
    assert network(image).shape == (2, class_count, *spatial_shape)
    output = BayesianUNet(channel_count, class_count, spatial_shape, width=4).to(device)(image)
    assert output.reconstruction.shape == image.shape
    assert output.mean.shape == output.log_variance.shape == (2, 256)
    torch.testing.assert_close(output.probabilities.sum(1), torch.ones(2, *spatial_shape, device=device))


@pytest.mark.parametrize("spatial_shape", [(32, 48), (8, 32, 32)])
def test_bayesian_unet_averages_full_decoder_passes_over_latent_samples(spatial_shape):
    network = BayesianUNet(3, 4, spatial_shape, width=4, dropout=NO_DROPOUT, anisotropy=5)
    image = torch.rand(2, 3, *spatial_shape)
    torch.manual_seed(1)
    output = network(image)
    torch.manual_seed(1)
    torch.testing.assert_close(tuple(output), literal.forward_bayesian_unet(network, image), atol=1e-4, rtol=0)

    # The comparison is meaningful only if the latent sample changes the probabilities by more than the tolerance.
    network.draws = 1
    first_probabilities = literal.forward_bayesian_unet(network, image)[0]
    second_probabilities = literal.forward_bayesian_unet(network, image)[0]
    assert not torch.allclose(first_probabilities, second_probabilities, atol=1e-3)


@pytest.mark.parametrize("probability", [0.05, 0.5])
@pytest.mark.parametrize("spatial_shape", [(99, 101), (9, 11, 101)])
def test_dropout_zeroes_elements_independently_and_preserves_mean(probability, spatial_shape):
    features = torch.ones(4, *spatial_shape, 7).movedim(-1, 1)
    output = Dropout(probability)(features)
    is_dropped = output == 0
    assert is_dropped.float().mean() == pytest.approx(probability, abs=0.003)
    assert (is_dropped[:, 1:] & is_dropped[:, :-1]).float().mean() == pytest.approx(probability**2, abs=0.003)
    assert output.mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(Dropout(probability).eval()(features), features)
