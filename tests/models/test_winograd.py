import pytest
import torch
from torch import nn

from redloop_models.winograd import with_winograd


@pytest.mark.parametrize("shape", [(1, 15, 18), (3, 9, 8), (1, 70, 66)])
def test_outputs_and_gradients_are_those_of_the_plain_convolution(shape):
    torch.manual_seed(0)
    plain = nn.Conv2d(128, 136, 3, padding=1).requires_grad_(False)
    network = with_winograd(nn.Sequential(plain))
    assert network[0] is not plain and network.state_dict().keys() == {"0.weight", "0.bias"}
    features = torch.randn(shape[0], 128, *shape[1:], requires_grad=True)
    expected, found = plain(features), network(features).mul_(1)  # in place, as a ReLU may be
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    weights = torch.randn_like(expected)
    gradients = [torch.autograd.grad(each, features, weights)[0] for each in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
