"""One model's calibration, cached by content, and the INT8 graphs that follow from it."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import sha256 as hash_bytes
from pathlib import Path

import onnx

from edgedet import __version__
from edgedet.core.contract import Contract
from edgedet.core.errors import EdgedetError, counted
from edgedet.core.files import fingerprint, sha256
from edgedet.core.media.pixel_range import PixelRange
from edgedet.core.parallel import mapped, usable_cores
from edgedet.core.target import Target
from edgedet.data.frames import POOL_PER_CHOICE, varied
from edgedet.export.graph import Graph
from edgedet.export.quantization.calibration import Calibration, calibrate
from edgedet.export.quantization.drift import with_raised_logits
from edgedet.export.quantization.gptq import CompensatedRounding
from edgedet.export.quantization.layer_samples import LayerSamples
from edgedet.export.quantization.placement import weighted_layers
from edgedet.export.quantization.profile import CalibrationProfile
from edgedet.export.quantization.quantize import QuantParams, layer_grids
from edgedet.export.quantization.sensitivity import FloatReference, layer_sensitivity
from edgedet.export.quantization.wide_layers import wide_layers, widest_first
from edgedet.export.targets.base import Artifact, Lowering, UnsupportedGraphError
from edgedet.export.targets.table import calibrated_tensors
from edgedet.metrics.budget import Budget, Judgement
from edgedet.runtime.backends import cache
from edgedet.runtime.backends.base import Session

logger = logging.getLogger(__name__)

_FALLBACK_STEPS = (1, 2, 4, 8, 16)  # how many layers go back to float
_SUSPECTS = 12  # the layers with the widest inputs
_MOST_OF_SUSPECTS = 4  # more layers than this are chosen from all
_CHOICE_IMAGES = 32
_NEAR = 2**0.5  # errors add in squares, so look-alike activations then do no more harm than INT8 itself
_DOUBTFUL_SHARE = 0.5  # of the budget, for those that do more

# Gives the float graph of a model fine-tuned for the grids of its layers.
Retrain = Callable[[Mapping[str, QuantParams]], onnx.ModelProto]


@dataclass(frozen=True)
class Int8Graph:
    artifact: Artifact
    float_layers: list[str]
    change: str | None  # what was done beyond calibration, for the bundle's notes
    judgement: Judgement | None


@dataclass(frozen=True)
class _Plan:
    """One way to quantise a float graph for a back end."""

    lowering: Lowering
    model: onnx.ModelProto
    record: Calibration
    float_layers: list[str]
    roundings: Mapping[str, CompensatedRounding] = field(default_factory=dict)
    change: str | None = None
    exact: "_Plan | None" = None  # for a plan that approximates its activations, the one that does not

    @cached_property
    def quantized(self) -> onnx.ModelProto:
        return self.lowering.quantize(self.model, self.record, keep_float=self.float_layers, roundings=self.roundings)

    def load_dense(self, threads: int | None = None) -> Session:
        return self.lowering.load_dense(self.quantized, threads)


class Calibrator:
    def __init__(
        self,
        model: onnx.ModelProto,
        contract: Contract,
        images: Sequence[Path],
        profile: CalibrationProfile,
        tile: int | None = None,
    ) -> None:
        """`tile` is for a model that will run on tiles of the images, and not only on whole ones."""
        self._tile = tile
        self._model = model
        self.graph = Graph(model)
        self._has_scores = bool(contract.output.score_channels(len(contract.class_names)))  # as logits, to correct
        self._contract = contract
        self._images = _calibration_images(images, profile.images, contract.input.pixel_range)
        self._kept_float = _matching_layers(self.graph, profile)
        tensors = calibrated_tensors(model)
        self._cache_key = fingerprint(
            __version__,
            hash_bytes(model.SerializeToString()).hexdigest(),
            contract.model_dump(mode="json"),
            [sha256(image) for image in self._images],
            profile.model_dump(),
            tensors,
            tile,
        )
        stored = cache.get("calibration", self._cache_key)
        if stored is not None:
            self.record = Calibration.model_validate_json(stored)
        else:
            self._keep(calibrate(model, contract, self._images, profile, tensors, tile))
        self._measured = dict(self.record.sensitivity)

    def sensitivity(self) -> dict[str, float]:
        """Of every layer, the worst first."""
        if not self.record.sensitivity:
            measured = self._measure_layers([node.name for node in weighted_layers(self.graph)])
            self._keep(self.record.model_copy(update={"sensitivity": measured}))
        return self.record.sensitivity

    def int8_graph(
        self, lowering: Lowering, budget: Budget | None, targets: Sequence[Target] = (), retrain: Retrain | None = None
    ) -> Int8Graph:
        """The first graph that meets the budget, or else the most accurate one tried.

        Raises `UnsupportedGraphError` if the back end cannot take the first.
        """
        failures: list[tuple[float, Int8Graph]] = []
        for plan in self._plans(lowering, retrain):
            try:
                artifact = lowering.lower(plan.quantized, "int8", self._contract, targets)
            except UnsupportedGraphError:
                if not failures:
                    raise
                continue
            judgement = None
            if budget:
                with closing(lowering.open(artifact, self._contract)) as pipeline:
                    judgement = budget.judge(pipeline)
                if judgement.drop > _DOUBTFUL_SHARE * budget.max_drop and self._is_doubtful(plan):
                    continue
            tried = Int8Graph(artifact, float_layers=plan.float_layers, change=plan.change, judgement=judgement)
            if judgement is None or judgement.breach is None:
                return tried
            how = plan.change or f"has {counted(len(plan.float_layers), 'layer')} in float"
            logger.info(f"Tried a graph for {lowering.backend}-int8 that {how}: {judgement.breach} on the tuning split")
            failures.append((judgement.drop, tried))
        _, most_accurate = min(failures, key=lambda failure: failure[0])
        return most_accurate

    def timing_graph(self, lowering: Lowering, targets: Sequence[Target] = ()) -> Int8Graph:
        """A graph as fast as the first that `int8_graph` would try, without the work that only serves accuracy."""
        model = self._cheaper_model(lowering) or self._model
        plan = _Plan(lowering, model, self.record, float_layers=self._first_float_layers(lowering))
        artifact = lowering.lower(plan.quantized, "int8", self._contract, targets)
        return Int8Graph(artifact, float_layers=plan.float_layers, change=None, judgement=None)

    def _plans(self, lowering: Lowering, retrain: Retrain | None) -> Iterator[_Plan]:
        """Ever costlier ways to INT8: cheap activations, exact ones, corrected scores, float layers, fine-tuning."""
        float_layers = self._first_float_layers(lowering)
        record = self._closest_record(lowering, float_layers)
        plain = _Plan(lowering, self._model, record, float_layers, roundings=self._layer_samples.roundings)
        cheaper_model = self._cheaper_model(lowering)
        if cheaper_model:
            cheap = replace(plain, model=cheaper_model, change="approximates its activations for speed", exact=plain)
            yield self._with_scores_corrected(cheap)
        if not self._has_scores:
            yield plain
        elif lowering.rules.every_tensor:  # with outputs rounded too, one level's scores can sink far below another's
            yield self._with_scores_corrected(plain)
        else:
            yield plain
            yield self._with_scores_corrected(replace(plain, change="has its scores raised to the float graph's level"))
        if lowering.runs_float_layers:
            for worst in self._worst_layers(plain):
                yield replace(plain, float_layers=float_layers + worst)
        if retrain:
            yield self._fine_tuned(plain, retrain)

    def _first_float_layers(self, lowering: Lowering) -> list[str]:
        """Those that the profile names and, for symmetric INT8, those with the widest inputs.

        An activation's values are hardly ever far below zero, so a symmetric grid has steps twice as coarse.
        """
        if not lowering.rules.symmetric:
            return self._kept_float
        record = self.record.model_copy(update={"ranges": self.record.tight_ranges or self.record.ranges})
        grids = layer_grids(self._model, record, lowering.rules, keep_float=self._kept_float)
        return self._kept_float + wide_layers(self.graph, grids, most_share=record.profile.float_share)

    def _worst_layers(self, plan: _Plan) -> Iterator[list[str]]:
        """Ever more of the plan's most sensitive integer layers.

        Measuring every layer takes longer than the rest of an export, so the first few are sought among the widest.
        """
        grids = layer_grids(self._model, plan.record, plan.lowering.rules, keep_float=plan.float_layers)
        for count in _FALLBACK_STEPS:
            if count <= _MOST_OF_SUSPECTS:
                suspects = widest_first(self.graph, grids)[:_SUSPECTS]
                ranked = self._measure_layers(suspects)
            else:
                ranked = self.sensitivity()
            yield [layer for layer in ranked if layer not in plan.float_layers][:count]

    def _measure_layers(self, layers: list[str]) -> dict[str, float]:
        """The sensitivity of each, the worst first. None is measured twice."""
        if unmeasured := [layer for layer in layers if layer not in self._measured]:
            self._measured |= layer_sensitivity(
                self._model, self._contract, self.record, layers=unmeasured, images=self._images, tile=self._tile
            )
        return {layer: self._measured[layer] for layer in sorted(layers, key=lambda layer: -self._measured[layer])}

    def _is_doubtful(self, plan: _Plan) -> bool:
        """Whether its look-alike activations do more harm than INT8, so that it may use only a part of the budget."""
        if plan.exact is None:
            return False
        approximated, exact = self._distances([plan, plan.exact])
        return approximated > _NEAR * exact

    def _cheaper_model(self, lowering: Lowering) -> onnx.ModelProto | None:
        """The graph with look-alike activations, if they pay and its scores can be brought back to their level."""
        if lowering.fuses_cheap_activations and self._has_scores and not self.record.profile.exact_activations:
            return self._layer_samples.cheaper_model
        return None

    def _with_scores_corrected(self, plan: _Plan) -> _Plan:
        with closing(plan.load_dense()) as session:
            shortfalls = self._reference.shortfalls(session)
        return replace(plan, model=with_raised_logits(plan.model, shortfalls))

    def _fine_tuned(self, plain: _Plan, retrain: Retrain) -> _Plan:
        logger.info("Fine-tuning with INT8 rounding")
        tuned = retrain(layer_grids(self._model, plain.record, plain.lowering.rules, keep_float=plain.float_layers))
        # The tuned weights have learnt to live with their rounding, so their biases need no correction.
        zero_means = {name: [0.0] * len(means) for name, means in plain.record.channel_means.items()}
        record = plain.record.model_copy(update={"channel_means": zero_means})
        change = "was fine-tuned with INT8 rounding, as calibration alone lost too much"
        return replace(plain, model=tuned, record=record, roundings={}, change=change)

    def _closest_record(self, lowering: Lowering, float_layers: list[str]) -> Calibration:
        """Where the record has two sets of ranges, the one with which this back end stays nearer the float graph."""
        if not self.record.tight_ranges:
            return self.record
        tight = self.record.model_copy(update={"ranges": self.record.tight_ranges})
        plans = [_Plan(lowering, self._model, record, float_layers) for record in (self.record, tight)]
        wide_distance, tight_distance = self._distances(plans)
        return tight if tight_distance < wide_distance else self.record

    def _distances(self, plans: Sequence[_Plan]) -> list[float]:
        """How far each plan moves the detections. They run side by side, since loading one keeps to a single core."""
        reference = self._reference
        threads = max(1, usable_cores() // len(plans))

        def distance(plan: _Plan) -> float:
            with closing(plan.load_dense(threads)) as session:
                return reference.distance(session)

        return list(mapped(distance, plans, workers=len(plans)))

    @cached_property
    def _layer_samples(self) -> LayerSamples:
        return LayerSamples(self._model, self._contract, self._images, self._tile)

    @cached_property
    def _reference(self) -> FloatReference:
        return FloatReference(self._model, self._contract, self._images[:_CHOICE_IMAGES], self._tile)

    def _keep(self, record: Calibration) -> None:
        self.record = record
        cache.put("calibration", self._cache_key, record.model_dump_json().encode())


def _calibration_images(images: Sequence[Path], count: int, pixel_range: PixelRange | None) -> list[Path]:
    """`varied`'s choice. It is cached, as hashing the candidates takes a fraction of the time of decoding them."""
    pool = list(images[: POOL_PER_CHOICE * count])
    key = fingerprint(__version__, [sha256(path) for path in pool], count, pixel_range)
    stored = cache.get("calibration", key)
    if stored is not None:
        return [pool[index] for index in json.loads(stored)]
    chosen = varied(pool, count, pixel_range)
    cache.put("calibration", key, json.dumps([pool.index(path) for path in chosen]).encode())
    return chosen


def _matching_layers(graph: Graph, profile: CalibrationProfile) -> list[str]:
    layers = [node.name for node in weighted_layers(graph)]
    for pattern in profile.keep_float:
        if not any(fnmatchcase(layer, pattern) for layer in layers):
            raise EdgedetError(f"keep_float pattern '{pattern}' matches no layer: names look like {layers[0]}")
    return [layer for layer in layers if any(fnmatchcase(layer, pattern) for pattern in profile.keep_float)]
