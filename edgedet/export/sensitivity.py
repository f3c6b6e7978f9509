"""Finds the layers that INT8 hurts most."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from edgedet.core.contract import Contract
from edgedet.core.detections import Detections
from edgedet.core.images import read_image
from edgedet.core.progress import track
from edgedet.export.calibration import Calibration
from edgedet.export.graph import Graph
from edgedet.export.placement import RULES, weighted_layers
from edgedet.export.quantize import quantize
from edgedet.metrics.agreement import disagreement
from edgedet.runtime.backends import float_backend
from edgedet.runtime.pipeline import Pipeline

_IMAGES = 6
_COMPARED = 50  # each image's best candidates
_LEAST_SCORE = 0.01


def layer_sensitivity(
    model: onnx.ModelProto, contract: Contract, calibration: Calibration, images: Sequence[Path]
) -> dict[str, float]:
    """How far quantising each layer alone moves the float graph's best candidates. The worst come first."""
    frames = [read_image(path) for path in images[:_IMAGES]]

    def candidates(graph: onnx.ModelProto) -> list[Detections]:
        pipeline, found = Pipeline(float_backend(graph.SerializeToString()), contract), []
        for frame in frames:
            pipeline.prepare([frame])
            found.append(pipeline.decode([output[0] for output in pipeline.backend.run()], _LEAST_SCORE))
        return found

    references = [found[np.argsort(-found.scores)[:_COMPARED]] for found in candidates(model)]
    layers = [node.name for node in weighted_layers(Graph(model))]
    losses = {}
    for layer in track(layers, "Measuring each layer"):
        alone = quantize(model, calibration, RULES["openvino"], keep_float=set(layers) - {layer})
        losses[layer] = float(np.mean(list(map(disagreement, references, candidates(alone)))))
    return dict(sorted(losses.items(), key=lambda item: -item[1]))
