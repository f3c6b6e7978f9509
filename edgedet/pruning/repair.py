"""Refits a cut network to its source, layer by layer, by least squares (He et al., 2017).

Each convolution learns to give its source's outputs from the inputs that it now gets, so it also makes up for the
errors of the layers before it. The fit is made mostly where objects are. Boxes and classes matter only there, and a
fit to whole images, which are nearly all background, does more harm than the cuts themselves.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.network import to_network_input
from edgedet.training.loader import Batch

_PLACES = 12_000
_BACKGROUND_SHARE = 0.15
_SPREAD, _LEAST_SPREAD = 0.25, 4  # of places around an object's centre: a share of its size, plus pixels
_RIDGE = 0.01  # pulls towards the weights as they are
_UNCHANGED = 1e-8  # a layer whose errors have a smaller share of its variance is left alone


class Repairer:
    """Keeps count of which of the source's channels each of a network's layers still has.

    After a repair, `irreplaceable` gives for each batch norm's channels the share that the others cannot predict.
    """

    def __init__(self, network: nn.Module, source: nn.Module) -> None:
        self._network, self._source = network, source
        self._kept: dict[nn.Module, list[int]] = {}
        self.irreplaceable: dict[nn.Module, Tensor] = {}

    def note_cut(self, layer: nn.Module, channels: Collection[int]) -> None:
        """Call it before a layer's output `channels` are cut."""
        kept = self._kept.get(layer) or range(len(layer.get_parameter("weight")))
        self._kept[layer] = [original for index, original in enumerate(kept) if index not in channels]

    @torch.no_grad()
    def repair(self, batches: Sequence[Batch]) -> None:
        device = next(self._network.parameters()).device
        images = to_network_input(torch.cat([batch.images for batch in batches]).to(device))
        places = _choose_places(batches).to(device)
        wanted: dict[str, Tensor] = {}
        calls: Counter[str] = Counter()

        def record(name: str, layer: Any, x: Tensor) -> None:
            calls[name] += 1
            if isinstance(layer, nn.BatchNorm2d):
                wanted[name] = _gain_and_mean(layer, *_at(x, places))
            else:
                wanted[name] = _apply(layer, _patches(layer, x, places)[0])

        def refit(name: str, layer: Any, x: Tensor) -> None:
            if calls[name] != 1:  # one that serves several maps is left to fine-tuning
                return
            target = wanted.pop(name)[:, self._kept.get(layer, slice(None))]
            if isinstance(layer, nn.BatchNorm2d):
                (gain, mean), (values, shares) = target, _at(x, places)
                shift = mean - gain * (shares @ values)
                _restate(layer, x, gain, shift)
                self.irreplaceable[layer] = _unpredictable(functional.silu(gain * values + shift), shares).cpu()
            else:
                _regress(layer, *_patches(layer, x, places), target)

        for network, visit in ((self._source, record), (self._network, refit)):
            with _visiting(network, visit):
                network.eval()(images)


def _choose_places(batches: Sequence[Batch]) -> Tensor:
    """(places, 3): an image's number, and x and y as shares of its sides."""
    count, height, width, _ = batches[0].images.shape
    places = torch.rand(_PLACES, 3) * torch.tensor([count * len(batches), 1, 1])
    numbers = torch.cat([batch.labels[:, 0] + count * index for index, batch in enumerate(batches)])
    if len(numbers):
        chosen = torch.randint(len(numbers), (round(_PLACES * (1 - _BACKGROUND_SHARE)),))
        low, high = torch.cat([batch.labels[:, 2:] for batch in batches])[chosen].split(2, 1)
        points = (low + high) / 2 + torch.randn(low.shape) * (_SPREAD * (high - low) + _LEAST_SPREAD)
        places[: len(chosen)] = torch.column_stack([numbers[chosen], points / torch.tensor([width, height])])
    return places


@contextmanager
def _visiting(network: nn.Module, visit: Callable[[str, Any, Tensor], None]) -> Iterator[None]:
    """Calls `visit` with the name, the layer and its input before each plain convolution and batch norm runs."""
    hooks = [
        layer.register_forward_pre_hook(lambda layer, inputs, name=name: visit(name, layer, inputs[0]))
        for name, layer in network.named_modules()
        if isinstance(layer, nn.BatchNorm2d) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def _at(maps: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """The values in each cell of (images, channels, rows, columns, ...) maps that holds places, and their share."""
    images, _, rows, columns = maps.shape[:4]
    sides = places.new_tensor([images, columns, rows])
    image, column, row = (places * places.new_tensor([1, columns, rows])).clamp(0 * sides, sides - 1).long().T
    cells, counts = ((image * rows + row) * columns + column).unique(return_counts=True)
    return maps[cells // (rows * columns), :, cells // columns % rows, cells % columns].flatten(1), counts / len(places)


def _patches(layer: Any, x: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """`_at` for all that a convolution reads, as (cells, inputs × taps)."""
    above, beside = layer.padding
    windows = functional.pad(x, (beside, beside, above, above))
    for axis, side, stride, dilation in zip((2, 3), layer.kernel_size, layer.stride, layer.dilation, strict=True):
        windows = windows.unfold(axis, dilation * (side - 1) + 1, stride)[..., ::dilation]
    return _at(windows, places)


def _apply(layer: Any, patches: Tensor) -> Tensor:
    return functional.linear(patches, layer.weight.flatten(1), layer.bias)


def _regress(layer: Any, patches: Tensor, shares: Tensor, target: Tensor) -> None:
    errors, mean = target - _apply(layer, patches), shares @ patches
    if errors.square().mean() <= _UNCHANGED * target.square().mean():
        return
    centred = patches - mean
    change = torch.linalg.solve(_covariance(centred, shares), (centred.T * shares @ errors).double()).float()
    layer.weight += change.T.reshape(layer.weight.shape)
    if layer.bias is not None:  # elsewhere, a batch norm takes up the shift
        layer.bias += shares @ errors - mean @ change


def _covariance(centred: Tensor, shares: Tensor) -> Tensor:
    """With a ridge, which is higher where few samples say little."""
    covariance = (centred.T * shares @ centred).double()
    covariance.diagonal().mul_(1 + _RIDGE * (1 + 30 * len(covariance) / len(centred))).add_(1e-6)
    return covariance


def _unpredictable(values: Tensor, shares: Tensor) -> Tensor:
    """The share of each column's size that no linear mix of the others gives."""
    residual = 1 / _covariance(values - shares @ values, shares).inverse().diagonal().float()
    return (residual / (shares @ values.square() + 1e-6)).clamp(max=1).sqrt()


def _gain_and_mean(norm: Any, values: Tensor, shares: Tensor) -> Tensor:
    """What a batch norm multiplies by, and the mean of what it makes of these values."""
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    return torch.stack([gain, (shares @ values - norm.running_mean) * gain + norm.bias])


def _restate(norm: Any, x: Tensor, gain: Tensor, shift: Tensor) -> None:
    """Make a batch norm compute `gain × x + shift` from the statistics of `x`, so that training starts from that."""
    functional.batch_norm(x, norm.running_mean, norm.running_var, training=True, momentum=1.0)
    norm.weight.copy_(gain * (norm.running_var + norm.eps).sqrt())
    norm.bias.copy_(gain * norm.running_mean + shift)
