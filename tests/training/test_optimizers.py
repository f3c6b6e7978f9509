import pytest
import torch

from edgedet.core.recipe import TrainSpec, load_recipe
from edgedet.models.families.table import build_network
from edgedet.training.optimizers import Muon, make_optimizers, orthogonalised


@pytest.mark.parametrize("shape", [(3, 8, 72), (2, 40, 16)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_their_basis = left.mT @ orthogonalised(matrices) @ right.mT
    values = in_their_basis.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(in_their_basis, torch.diag_embed(values), atol=1e-3, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.3


def test_muon_moves_kernels_the_way_that_pytorchs_moves_matrices():
    torch.manual_seed(0)
    kernels = [torch.randn(8, 4, 3, 3).to(memory_format=torch.channels_last).requires_grad_() for _ in range(2)]
    matrices = [kernel.detach().flatten(1).clone().requires_grad_() for kernel in kernels]
    start = torch.cat(matrices).detach()
    ours = Muon(kernels, TrainSpec(weight_decay=0), torch.float32)
    theirs = torch.optim.Muon(matrices, weight_decay=0, momentum=0.9)
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn_like(kernel)
            matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    our_change, their_change = torch.cat(kernels).flatten(1) - start, torch.cat(matrices) - start
    assert torch.cosine_similarity(our_change.flatten(), their_change.flatten(), dim=0) > 0.995


@pytest.mark.parametrize(("scale", "step"), [(0.05, 0.0002), (5, 0.02), (0, 0.00008)])
def test_a_muon_step_is_in_proportion_to_its_kernel_and_moves_one_of_zeros(scale, step):
    torch.manual_seed(0)
    start = scale * torch.randn(16, 16, 3, 3)
    kernel = start.clone().requires_grad_()
    kernel.grad = torch.randn_like(kernel)
    Muon([kernel], TrainSpec(weight_decay=0), torch.float32).step()
    assert (kernel - start).square().mean().sqrt().item() == pytest.approx(step, rel=0.25)


@pytest.mark.parametrize("name", ["yolov5n", "yolo11n", "faster-rcnn-uav"])
def test_every_parameter_has_one_optimiser_and_the_outermost_layers_have_adamw(name):
    network = build_network(load_recipe(name, ["model.width=0.125"]).model, 2)
    optimizers = make_optimizers(network, TrainSpec(optimizer="muon"), half=None)
    by_adamw, by_muon = ([id(p) for group in each.param_groups for p in group["params"]] for each in optimizers)
    assert sorted(by_adamw + by_muon) == sorted(map(id, network.parameters()))
    outermost = [network.first_convolution(), *network.output_layers()]
    assert by_muon and all(id(layer.weight) in by_adamw for layer in outermost)
