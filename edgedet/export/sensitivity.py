"""Measures how far INT8 moves a float graph's best candidates, which needs no labels."""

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
from edgedet.runtime.backends import Backend, float_backend
from edgedet.runtime.pipeline import Pipeline

_LAYER_IMAGES = 6
_COMPARED = 50  # each image's best candidates
_LEAST_SCORE = 0.01


class FloatReference:
    def __init__(self, model: onnx.ModelProto, contract: Contract, images: Sequence[Path]) -> None:
        self._contract, self._images = contract, images
        found = self._candidates(float_backend(model.SerializeToString()))
        self._best = [candidates[np.argsort(-candidates.scores)[:_COMPARED]] for candidates in found]

    def distance(self, backend: Backend) -> float:
        return float(np.mean(list(map(disagreement, self._best, self._candidates(backend)))))

    def _candidates(self, backend: Backend) -> list[Detections]:
        pipeline, found = Pipeline(backend, self._contract), []
        for path in self._images:
            pipeline.prepare([read_image(path)])
            found.append(pipeline.decode([output[0] for output in backend.run()], _LEAST_SCORE))
        return found


def layer_sensitivity(
    model: onnx.ModelProto, contract: Contract, calibration: Calibration, images: Sequence[Path]
) -> dict[str, float]:
    """The effect of quantising each layer alone. The worst come first."""
    reference = FloatReference(model, contract, images[:_LAYER_IMAGES])
    layers = [node.name for node in weighted_layers(Graph(model))]
    losses = {}
    for layer in track(layers, "Measuring each layer"):
        alone = quantize(model, calibration, RULES["openvino"], keep_float=set(layers) - {layer})
        losses[layer] = reference.distance(float_backend(alone.SerializeToString()))
    return dict(sorted(losses.items(), key=lambda item: -item[1]))
