"""Spares the copies that C2f blocks make by splitting a map and then joining its halves again."""

import numpy as np

from edgedet.export.graph import Graph, attribute


def skip_rejoined_halves(graph: Graph) -> None:
    """The concatenation takes the whole map, and only the half that other layers read is cut out."""
    readers = graph.consumers()
    for split in [node for node in graph.nodes if node.op_type == "Split" and len(node.output) == 2]:
        whole, (first, second), axis = split.input[0], split.output, attribute(split, "axis", 0)
        if [node.op_type for node in readers[first]] != ["Concat"]:
            continue
        (joined,) = readers[first]
        if joined.input[:2] == [first, second] and attribute(joined, "axis") == axis:
            joined.input[:2] = [whole]
            bounds = {"start": graph.shapes[first][axis], "end": graph.shapes[whole][axis], "axis": axis}
            operands = [graph.constant(f"{second}/{name}", np.array([v], np.int64)) for name, v in bounds.items()]
            graph.nodes.remove(split)
            graph.add("Slice", [whole, *operands], second)
