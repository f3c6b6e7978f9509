"""Estimates what removing channels would cost in loss, from gradients (Molchanov et al., 2019)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from edgedet.models.network import to_network_input
from edgedet.training.loader import Batch


def gate_gradients(loss: nn.Module, layers: Sequence[nn.Module], batches: Iterable[Batch]) -> dict[nn.Module, Tensor]:
    """For each layer, (images, channels): how the loss changes as each output channel is scaled, image by image.

    Summed over a set of channels and squared, a row estimates the loss that removing the set adds.
    """
    gates: dict[nn.Module, Tensor] = {}
    gradients = defaultdict(list)
    images = torch.empty(0)

    def gate(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        channels = output.shape[1]
        if layer not in gates:  # a layer that runs on several levels keeps one gate
            gates[layer] = output.new_ones(len(images), channels, requires_grad=True)
        if output.ndim == 2:  # rows are regions, which cannot be told apart by image here
            return output * gates[layer].mean(0)
        return output * gates[layer][..., None, None]

    hooks = [layer.register_forward_hook(gate) for layer in layers]
    device = next(loss.parameters()).device
    try:
        for batch in batches:
            gates.clear()
            images = to_network_input(batch.images.to(device))
            total = torch.stack(list(loss(images, batch.labels).values())).sum()
            for layer, gradient in zip(gates, torch.autograd.grad(total, list(gates.values())), strict=True):
                gradients[layer].append(gradient.cpu())
    finally:
        for hook in hooks:
            hook.remove()
    return {layer: torch.cat(parts) for layer, parts in gradients.items()}
