"""Lets the channels that stay stand in for those that are cut, by least squares (He et al., 2017)."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

_RIDGE = 1e-2
_MOST_PIXELS = 4096


class InputStatistics:
    """The covariance of each convolution's input channels."""

    @torch.no_grad()
    def __init__(self, network: nn.Module, images: Iterable[Tensor]) -> None:
        rows: dict[nn.Module, list[Tensor]] = {}

        def sample(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            pixels = inputs[0].permute(0, 2, 3, 1).flatten(0, 2)
            rows.setdefault(layer, []).append(pixels[:: len(pixels) // _MOST_PIXELS | 1].clone())

        layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.groups == 1]
        hooks = [layer.register_forward_pre_hook(sample) for layer in layers]
        for batch in images:
            network.eval()(batch)
        for hook in hooks:
            hook.remove()
        joined = {layer: torch.cat(parts) for layer, parts in rows.items()}
        self._moments = {layer: (x.mean(0), torch.atleast_2d(x.T.cov(correction=0))) for layer, x in joined.items()}

    @torch.no_grad()
    def absorb(self, layer: nn.Module, channels: Sequence[int]) -> None:
        """Move the weights of input channels that are about to be cut onto their best linear predictors."""
        if not isinstance(layer, nn.Conv2d) or layer not in self._moments:
            return
        mean, covariance = self._moments[layer]
        cut = sorted(set(channels))
        kept = [channel for channel in range(len(mean)) if channel not in cut]
        among_kept = covariance[kept][:, kept]
        ridge = torch.diag(_RIDGE * among_kept.diagonal() + 1e-6)
        mix = torch.linalg.solve(among_kept + ridge, covariance[kept][:, cut])
        layer.weight[:, kept] += torch.einsum("ocij,kc->okij", layer.weight[:, cut], mix)
        if layer.bias is not None:  # elsewhere, a batch norm takes up the shift
            layer.bias += layer.weight[:, cut].sum((2, 3)) @ (mean[cut] - mean[kept] @ mix)
        self._moments[layer] = mean[kept], among_kept
