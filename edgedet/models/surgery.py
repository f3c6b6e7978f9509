"""Reads and redoes what pruning changes in a network: channel counts and replaced layers."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import nn

Replacement = Literal["identity", "hardswish", "cropped", "removed"]

_FIELDS = {
    nn.Conv2d: ("in_channels", "out_channels"),
    nn.ConvTranspose2d: ("in_channels", "out_channels"),
    nn.Linear: ("in_features", "out_features"),
    nn.BatchNorm2d: ("num_features", "num_features"),
}


def replace_layers(network: nn.Module, replacements: Mapping[str, Replacement]) -> None:
    """Swap layers by name, in order."""
    for name, kind in replacements.items():
        parent, _, key = name.rpartition(".")
        if kind == "removed":
            delattr(network.get_submodule(parent), key)
        elif kind == "cropped":
            _crop_kernel(network.get_submodule(name))
        else:
            network.set_submodule(name, nn.Identity() if kind == "identity" else nn.Hardswish(inplace=True))


def _crop_kernel(layer: Any) -> None:
    """Take the outer ring off a convolution's kernel."""
    layer.weight = nn.Parameter(layer.weight.detach()[..., 1:-1, 1:-1].clone())
    layer.kernel_size, layer.padding = tuple(layer.weight.shape[2:]), tuple(side - 1 for side in layer.padding)


def layer_widths(network: nn.Module) -> dict[str, tuple[int, int]]:
    """Each weighted layer's (input, output) channels, by name."""
    return {
        name: (getattr(layer, inputs), getattr(layer, outputs))
        for name, layer in network.named_modules()
        for kind, (inputs, outputs) in _FIELDS.items()
        if isinstance(layer, kind)
    }


def set_layer_widths(network: nn.Module, widths: dict[str, tuple[int, int]]) -> None:
    """Resize the layers whose widths differ. Their weights are zeros until a state dict is loaded."""
    current = layer_widths(network)
    for name, (inputs, outputs) in widths.items():
        if current.get(name) == (inputs, outputs):
            continue
        layer = network.get_submodule(name)
        fields = next(fields for kind, fields in _FIELDS.items() if isinstance(layer, kind))
        setattr(layer, fields[0], inputs)
        setattr(layer, fields[1], outputs)
        matrix = (inputs, outputs) if isinstance(layer, nn.ConvTranspose2d) else (outputs, inputs)
        for tensor in (*layer.parameters(), *layer.buffers()):
            if tensor.ndim:
                tensor.data = torch.zeros((outputs,) if tensor.ndim == 1 else (*matrix, *tensor.shape[2:]))
