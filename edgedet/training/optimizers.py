"""The optimisers that a recipe can name."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgedet.core.recipe import TrainSpec
from edgedet.models.network import Network

_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_MUON_GAIN = 4  # at the default rate of 0.001, an update changes a kernel by 0.4%
_LEAST_RMS = 0.02  # a kernel with smaller weights moves as if it had these, so that one of zeros can learn


def make_optimizers(network: Network, spec: TrainSpec, half: torch.dtype | None) -> list[torch.optim.Optimizer]:
    """Each parameter is in one of them. `half` is the 16-bit type that the device computes in, if any."""
    kernels = _hidden_kernels(network) if spec.optimizer == "muon" else []
    taken = set(kernels)
    others = [parameter for parameter in network.parameters() if parameter not in taken]
    groups = [  # biases and batch-norm scales are not decayed
        {"params": [parameter for parameter in others if parameter.ndim > 1], "weight_decay": spec.weight_decay},
        {"params": [parameter for parameter in others if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    if spec.optimizer == "sgd":
        return [torch.optim.SGD(groups, spec.lr, spec.momentum, nesterov=True, foreach=True)]
    adamw = torch.optim.AdamW(groups, spec.lr, (spec.momentum, 0.999), fused=True)
    if not kernels:
        return [adamw]
    return [adamw, Muon(kernels, spec, dtype=torch.bfloat16 if half == torch.bfloat16 else torch.float32)]


def _hidden_kernels(network: Network) -> list[Tensor]:
    """Muon suits kernels that mix channels inside the network. Those that end a head are known by their bias."""
    first = network.first_convolution()
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer is not first]
    return [layer.weight for layer in convolutions if layer.groups == 1 and layer.bias is None]


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal so that a kernel learns as fast in its weak directions as in its strong ones.

    It is from Jordan et al. (2024). Here an update is in proportion to its kernel: the batch norm after it undoes any
    scale, so published weights come in very different ones, and only that proportion matters. PyTorch's own Muon takes
    no convolutions, and computes in bf16 even where that is emulated.
    """

    def __init__(self, kernels: Sequence[Tensor], spec: TrainSpec, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": spec.lr})
        self._spec, self._dtype = spec, dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)  # kernels of one shape are made orthogonal together, which is faster
        for kernel in group["params"]:
            if kernel.grad is not None:
                by_shape[kernel.shape].append(kernel)

        for kernels in by_shape.values():
            matrices = torch.stack([self._look_ahead(kernel).flatten(1) for kernel in kernels])
            directions = orthogonalised(matrices.to(self._dtype))
            to_unit_rms = math.sqrt(max(matrices.shape[1:]))
            for kernel, direction in zip(kernels, directions, strict=True):
                rms = kernel.square().mean().sqrt().clamp(min=_LEAST_RMS)
                kernel.mul_(1 - group["lr"] * self._spec.weight_decay)
                kernel.addcmul_(direction.reshape(kernel.shape), rms, value=-group["lr"] * _MUON_GAIN * to_unit_rms)

    def _look_ahead(self, kernel: Tensor) -> Tensor:
        """Advance the kernel's momentum, and return Nesterov's direction."""
        state, gradient = self.state[kernel], kernel.grad
        assert gradient is not None
        if not state:
            state["momentum"] = torch.zeros_like(kernel)
        state["momentum"].lerp_(gradient, 1 - self._spec.momentum)
        return gradient.lerp(state["momentum"], self._spec.momentum)


def orthogonalised(matrices: Tensor) -> Tensor:
    """A batch of matrices with the same singular vectors, whose singular values are all roughly 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x
