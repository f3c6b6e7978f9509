"""An exponential moving average of a network's weights, which is what gets scored and saved."""

import copy

import torch

from edgedet.models.network import Network

_MOST_DECAY = 0.9999


class ModelEma:
    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network).eval()
        self._averages = _float_tensors(self.network)
        self._current = _float_tensors(network)

    def update(self, step: int) -> None:
        """The window is about a tenth of the steps so far, so that it suits short and long runs alike."""
        decay = min(_MOST_DECAY, step / (step + 10))
        torch._foreach_lerp_(self._averages, self._current, 1 - decay)


def _float_tensors(network: Network) -> list[torch.Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
