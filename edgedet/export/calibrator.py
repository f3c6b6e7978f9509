"""One model's calibration, cached by content, and the INT8 graphs that follow from it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import sha256 as hash_bytes
from pathlib import Path

import onnx

from edgedet import __version__
from edgedet.bench.scoring import detect_all
from edgedet.core.contract import Contract
from edgedet.core.errors import EdgedetError
from edgedet.core.files import cache_folder, fingerprint, sha256, write_text
from edgedet.core.profiles import MOST_CANDIDATES, CalibrationProfile
from edgedet.core.progress import note
from edgedet.export.calibration import Calibration, calibrate
from edgedet.export.graph import Graph
from edgedet.export.lowering import lower
from edgedet.export.placement import RULES, weighted_layers
from edgedet.export.quantize import quantize
from edgedet.export.sensitivity import layer_sensitivity
from edgedet.metrics.budget import Budget, Verdict
from edgedet.runtime.backends import load_backend, runs_on_this_cpu, simulator
from edgedet.runtime.pipeline import Pipeline

_FALLBACK_STEPS = (1, 2, 4, 8, 16)  # how many layers go back to float


@dataclass(frozen=True)
class Int8Graph:
    model: onnx.ModelProto
    float_layers: list[str]
    verdict: Verdict | None


class Calibrator:
    def __init__(
        self, model: onnx.ModelProto, contract: Contract, images: Sequence[Path], profile: CalibrationProfile
    ) -> None:
        self._model, self._contract, self._images = model, contract, images[: profile.images]
        self._kept = _matching_layers(model, profile)
        key = fingerprint(
            __version__,
            hash_bytes(model.SerializeToString()).hexdigest(),
            contract.model_dump(mode="json"),
            [sha256(image) for image in self._images],
            profile.model_dump(),
        )
        self._cached = cache_folder("calibration") / f"{key}.json"
        try:
            self.record = Calibration.model_validate_json(self._cached.read_bytes())
        except (OSError, ValueError):
            self._keep(calibrate(model, contract.input, self._images, profile))

    def sensitivity(self) -> dict[str, float]:
        if not self.record.sensitivity:
            measured = layer_sensitivity(self._model, self._contract, self.record, self._images)
            self._keep(self.record.model_copy(update={"sensitivity": measured}))
        return self.record.sensitivity

    def int8_graph(self, backend: str, budget: Budget | None, candidates: int = MOST_CANDIDATES) -> Int8Graph:
        """The graph with the fewest float layers that meets the budget, or else the most accurate one tried."""
        tries = [self._attempt(backend, self._kept, budget, candidates)]
        for count in _FALLBACK_STEPS:
            verdict = tries[-1].verdict
            if verdict is None or verdict.breach is None:
                return tries[-1]
            note(f"{backend}-int8: {verdict.breach} on the tuning split; leaving the worst {count} layers in float")
            worst = [layer for layer in self.sensitivity() if layer not in self._kept][:count]
            tries.append(self._attempt(backend, self._kept + worst, budget, candidates))
        return min(
            tries,
            key=lambda tried: (tried.verdict and (tried.verdict.breach is not None, tried.verdict.drop)) or (),
        )

    def _attempt(self, backend: str, float_layers: list[str], budget: Budget | None, candidates: int) -> Int8Graph:
        model = quantize(self._model, self.record, RULES[backend], float_layers)
        model = lower(model, backend, self._contract, candidates)
        if budget is None:
            return Int8Graph(model, float_layers, None)
        graph = model.SerializeToString()
        runner = load_backend(backend, graph) if runs_on_this_cpu(backend) else simulator(graph)
        return Int8Graph(
            model, float_layers, budget.judge(detect_all(Pipeline(runner, self._contract), budget.samples))
        )

    def _keep(self, record: Calibration) -> None:
        self.record = record
        with suppress(OSError):
            write_text(self._cached, record.model_dump_json())


def _matching_layers(model: onnx.ModelProto, profile: CalibrationProfile) -> list[str]:
    layers = [node.name for node in weighted_layers(Graph(model))]
    for pattern in profile.keep_float:
        if not any(fnmatchcase(layer, pattern) for layer in layers):
            raise EdgedetError(f"keep_float pattern '{pattern}' matches no layer: names look like {layers[0]}")
    return [layer for layer in layers if any(fnmatchcase(layer, pattern) for pattern in profile.keep_float)]
