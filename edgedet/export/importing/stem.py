"""Makes an imported graph take pixels: its first convolution absorbs the scale, the channel order and Focus."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from edgedet.core.errors import EdgedetError
from edgedet.export.graph import INPUT, Graph, attribute

_MOVES = {"Slice", "Concat", "SpaceToDepth", "Gather", "Reshape", "Transpose"}  # the ways to write Focus


def take_pixels(graph: Graph, unit_rgb: bool) -> None:
    """The nodes must be in running order."""
    batch, _, height, width = graph.shapes[graph.input]
    stem = next(node for node in graph.nodes if node.op_type not in _MOVES)
    if stem.op_type != "Conv" or attribute(stem, "group", 1) != 1:
        raise EdgedetError(f"it starts with {stem.op_type}, where a convolution of the image is expected")
    weight = graph.constants[stem.input[1]]
    if stem.input[0] != graph.input:
        weight = _absorb_focus(graph, stem, weight)
    stem.input[1] = graph.constant("stem/weight", weight[:, ::-1] / np.float32(255) if unit_rgb else weight)
    graph.set_input(TensorProto.UINT8, (batch, height, width, 3))
    step = graph.steps("pixels")
    stem.input[0] = step("Transpose", step("Cast", INPUT, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])


def _absorb_focus(graph: Graph, stem: onnx.NodeProto, weight: np.ndarray) -> np.ndarray:
    """A convolution of an image's stacked quarters is one of the image itself, with twice the kernel and stride."""
    shape = graph.shapes[graph.input]
    factor = shape[2] // graph.shapes[stem.input[0]][2]
    # Each pixel of the first image's corner holds its own number, so the result shows where each channel came from.
    numbered = np.zeros(shape, np.float32)
    numbered[0, :, :factor, :factor] = np.arange(3 * factor**2).reshape(3, factor, factor)
    front = Graph(graph.to_model())
    front.outputs = [stem.input[0]]
    session = onnxruntime.InferenceSession(front.to_model().SerializeToString(), providers=["CPUExecutionProvider"])
    numbers = session.run(None, {graph.input: numbered})[0][0, :, 0, 0].astype(int)

    wide = np.zeros((len(weight), 3, factor * weight.shape[2], factor * weight.shape[3]), np.float32)
    for index, (channel, row, column) in enumerate(zip(*np.unravel_index(numbers, (3, factor, factor)), strict=True)):
        wide[:, channel, row::factor, column::factor] = weight[:, index]
    geometry = {"pads": [0] * 4, "strides": [1, 1], "kernel_shape": weight.shape[2:]}
    scaled = {name: [factor * value for value in attribute(stem, name, usual)] for name, usual in geometry.items()}
    stem.ClearField("attribute")
    stem.attribute.extend(helper.make_attribute(name, values) for name, values in scaled.items())
    return wide
