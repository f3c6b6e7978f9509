"""Selects a YOLO head's best rows inside the graph, so that little has to be copied from a GPU."""

import math

import numpy as np
import onnx

from edgedet.core.contract import Contract
from edgedet.core.decode import OBJECTNESS
from edgedet.export.graph import Graph


def select_candidates(model: onnx.ModelProto, contract: Contract, most: int) -> onnx.ModelProto:
    """Give the `most` rows of highest objectness, best first, in place of every level's.

    The outputs are (batch, rows, 5 + classes) FP16 logits and (batch, rows) row numbers. Boxes are decoded later
    in float32, where rounding a logit moves a side by under a tenth of a percent.
    """
    graph = Graph(model)
    batch, width = contract.input.batch, OBJECTNESS + 1 + len(contract.class_names)
    total = sum(math.prod(graph.shapes[name][1:]) for name in graph.outputs) // width

    def add(op_type: str, source: str, operand: object, name: str, **attributes: int) -> str:
        constant = graph.constant(f"select/{name}/operand", np.array(operand, np.int64))
        return graph.add(op_type, [source, constant], f"select/{name}", **attributes)

    levels = [add("Reshape", name, [batch, -1, width], f"level{index}") for index, name in enumerate(graph.outputs)]
    rows = graph.add("Concat", levels, "select/rows", axis=1)
    objectness = add("Gather", rows, OBJECTNESS, "objectness", axis=2)
    add("TopK", objectness, [min(most, total)], "best", axis=1)
    graph.nodes[-1].output.append(numbers := "select/numbers")
    flat_numbers = add("Add", numbers, np.arange(batch)[:, None] * total, "flat_numbers") if batch > 1 else numbers
    best = graph.add("Gather", [add("Reshape", rows, [-1, width], "flat_rows"), flat_numbers], "select/logits", axis=0)
    graph.outputs = [
        graph.add("Cast", [best], "logits", to=onnx.TensorProto.FLOAT16),
        graph.add("Cast", [numbers], "rows", to=onnx.TensorProto.INT32),  # TensorRT 8 has no int64
    ]
    return graph.to_model()
