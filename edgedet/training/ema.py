"""An exponential moving average of a network's weights, which is what gets scored and saved."""

import copy

import torch

from edgedet.models.network import Network

_MOST_DECAY = 0.9999


class Ema:
    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network).eval()
        self._ours, self._theirs = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.network, network)
        )

    def update(self, step: int) -> None:
        """The window is about a tenth of the steps so far, so that it suits short and long runs alike."""
        torch._foreach_lerp_(self._ours, self._theirs, 1 - min(_MOST_DECAY, step / (step + 10)))
