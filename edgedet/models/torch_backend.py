"""Runs a PyTorch network through the same pipeline as an exported graph."""

import numpy as np
import torch

from edgedet.models.checkpoint import Checkpoint
from edgedet.models.network import Network, to_network_input
from edgedet.runtime.pipeline import Pipeline


class TorchBackend:
    def __init__(self, network: Network, shape: tuple[int, ...]) -> None:
        self.input = np.zeros(shape, np.uint8)
        self._network = network
        self._device = next(network.parameters()).device

    @torch.inference_mode()
    def run(self) -> list[np.ndarray]:
        images = to_network_input(torch.from_numpy(self.input).to(self._device))
        return [output.contiguous().cpu().numpy() for output in self._network(images)]


def torch_pipeline(checkpoint: Checkpoint, height: int, width: int, batch: int = 1) -> Pipeline:
    """Float32, on the device that the network is on."""
    contract = checkpoint.contract(height, width, batch)
    return Pipeline(TorchBackend(checkpoint.network.eval(), contract.input.shape), contract)
