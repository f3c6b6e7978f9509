"""Traces a network to the float ONNX graph that every export starts from."""

import copy
import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from edgedet.core.contract import InputSpec
from edgedet.export.graph import INPUT, OPSET, tidy
from edgedet.models.network import Network


class _FromPixels(nn.Module):
    """Takes uint8 BGR pixels, channels last. The first convolution absorbs the scale and channel order."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.net = copy.deepcopy(network).cpu().float().eval()
        first = self.net.first_convolution()
        first.weight.data = first.weight.data.flip(1) / 255

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.net(images.float().permute(0, 3, 1, 2))


def trace(network: Network, spec: InputSpec) -> onnx.ModelProto:
    """A graph with static shapes and batch norm folded into the convolutions."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The TorchScript exporter is deprecated, but it is many times faster than its successor, and its
        # warnings about constant shapes describe just what is wanted here.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _FromPixels(network).eval(),
            (torch.zeros(spec.shape, dtype=torch.uint8),),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT],
            opset_version=OPSET,
            dynamo=False,
        )
    return tidy(onnx.load_from_string(buffer.getvalue()))
