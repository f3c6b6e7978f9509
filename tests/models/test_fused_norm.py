"""The fused batch norm and activation, against PyTorch's own layers in float64."""

import copy

import pytest
import torch
from torch import nn

from edgedet.models.layers.blocks import LEAKY, LINEAR, MISH, SILU, Conv
from edgedet.models.layers.fused_norm import can_fuse, normalise_and_activate

pytestmark = [
    pytest.mark.avx512,
    pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="needs AVX-512"),
]

BF16 = {"rtol": 0.01, "atol": 0.02}


def layers_and_maps(shape, seed=0):
    torch.manual_seed(seed)
    norm = nn.BatchNorm2d(shape[1], eps=1e-3, momentum=0.03)
    for values in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(values, 0.5, 1)
    x = (3 * torch.randn(shape) + 5 * torch.randn(shape[1], 1, 1)).bfloat16()
    return norm, x.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("style", [SILU, MISH, LEAKY, LINEAR], ids=["silu", "mish", "leaky", "linear"])
@pytest.mark.parametrize("shape", [(2, 16, 5, 7), (3, 1, 4, 4), (1, 8, 9, 1), (2, 37, 61, 43), (5, 96, 1, 1)])
def test_outputs_gradients_and_statistics_are_pytorchs(style, shape):
    norm, x = layers_and_maps(shape)
    reference, exact_x = copy.deepcopy(norm).double(), x.double().requires_grad_()
    gradient = torch.randn(shape).bfloat16()
    expected = style.activation()(reference(exact_x))
    expected.backward(gradient.double())
    output = normalise_and_activate(x.requires_grad_(), norm, style.activation())
    output.backward(gradient)

    torch.testing.assert_close([output.double(), x.grad.double()], [expected, exact_x.grad], **BF16)
    for name, parameter in norm.named_parameters():
        torch.testing.assert_close(parameter.grad.double(), reference.get_parameter(name).grad, rtol=1e-3, atol=0.01)
    torch.testing.assert_close(norm.state_dict(), reference.float().state_dict())


@pytest.mark.parametrize("layout", ["slice of a concatenation", "channels first", "one value for all"])
def test_the_gradient_may_lie_in_memory_in_any_way(layout):
    norm, x = layers_and_maps((2, 24, 6, 5))
    wide = torch.randn(2, 40, 6, 5).bfloat16()
    gradient = {
        "slice of a concatenation": wide.contiguous(memory_format=torch.channels_last)[:, 3:27],
        "channels first": wide[:, :24],
        "one value for all": wide[0, 0, 0, 0].expand_as(x),
    }[layout]
    output = normalise_and_activate(x.requires_grad_(), norm, nn.SiLU())
    packed = gradient.clone(memory_format=torch.channels_last)
    results = [torch.autograd.grad(output, x, each, retain_graph=True) for each in (gradient, packed)]
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_a_teacher_uses_its_stored_statistics_and_leaves_them():
    norm, x = layers_and_maps((2, 20, 6, 5))
    before = copy.deepcopy(norm.eval().state_dict())
    assert not can_fuse(x, norm, nn.SiLU())
    with torch.no_grad():
        assert can_fuse(x, norm, nn.SiLU())
        output = normalise_and_activate(x.contiguous(), norm, nn.SiLU())
        torch.testing.assert_close(output.float(), nn.SiLU()(norm(x.float())), **BF16)
    torch.testing.assert_close(norm.state_dict(), before, atol=0, rtol=0)


def test_the_result_is_the_same_on_any_number_of_threads():
    threads, outputs = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            norm, x = layers_and_maps((2, 24, 70, 70))
            outputs.append(normalise_and_activate(x, norm, nn.SiLU()))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*outputs)


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_value_that_is_not_finite_shows_in_the_output(bad):
    norm, x = layers_and_maps((2, 8, 4, 4))
    x[1, 3, 2, 2] = bad
    output = normalise_and_activate(x, norm, nn.SiLU())
    assert output.isfinite().all(dim=(0, 2, 3)).tolist() == [channel != 3 for channel in range(8)]


def test_a_convolution_takes_it_in_bf16_only():
    block, images = Conv(3, 8), torch.rand(2, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert "FusedNorm" in block(images).grad_fn.name()
    assert "FusedNorm" not in block(images).grad_fn.name()
