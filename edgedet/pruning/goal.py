"""A speed goal, and how a model is held to it: as measured here, as predicted for a device, or as estimated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from edgedet.core.bundle import Bundle
from edgedet.core.errors import EdgedetError, parameter
from edgedet.core.recipe import PruneSpec
from edgedet.core.target import Target
from edgedet.data.dataset import Sample
from edgedet.data.input_size import fitted_size
from edgedet.models.checkpoint import Checkpoint
from edgedet.models.tracing import trace
from edgedet.pruning.cost import CostModel
from edgedet.pruning.latency_table import LatencyTable
from edgedet.pruning.probes import measure_table, network_digest
from edgedet.pruning.timing import only_runtime, race, timing_bundle, timing_bundles
from edgedet.runtime.backends.table import get_backend

_DEFAULT_SPEEDUP = 1.3
_RACE_MARGIN = 0.02  # of the time, so that a goal that was just met does not hang on timing noise
_RACE_SECONDS = 1.0


@dataclass(frozen=True)
class Goal:
    spec: PruneSpec
    target: Target
    table: LatencyTable | None = None

    def __post_init__(self) -> None:
        if self.spec.latency_ms and not (self.table or self.target.local):
            raise EdgedetError(
                f"a latency goal for {self.target.name} needs {parameter('latency_table')}: run `edgedet profile` on it"
            )
        if self.table and self.table.backend not in self.target.runtimes:
            raise EdgedetError(
                f"the latency table is of {self.table.backend}, which {self.target.name} does not use: "
                f"run `edgedet profile` on that device, or give the {parameter('target')} that the table is of"
            )


def goal_in_words(goal: PruneSpec) -> str:
    if goal.latency_ms:
        return f"{goal.latency_ms:g} ms"
    return f"{goal.speedup or _DEFAULT_SPEEDUP:g}× the source model's speed"


@dataclass(frozen=True)
class Speed:
    """A model's, end to end."""

    speedup: float  # over the source model
    latency_ms: float | None  # None in an estimate

    def excess(self, goal: PruneSpec) -> float:
        """Its time over the time that the goal allows: 1 or less if the goal is met."""
        if goal.latency_ms and self.latency_ms:
            return self.latency_ms / goal.latency_ms
        return (goal.speedup or _DEFAULT_SPEEDUP) / self.speedup


class Speedometer:
    """Predicts the speeds of models that were cut from `source`, from a device's table or else from their FLOPs."""

    margin = 0.0  # the share of the time by which to aim past a goal

    def __init__(
        self, source: Checkpoint, target: Target, samples: Sequence[Sample], table: LatencyTable | None
    ) -> None:
        """`samples` shape the input."""
        self._target, self._samples, self._table = target, samples, table
        if table:
            self.cost = CostModel.fit(table.probes, target.channel_alignment, get_backend(table.backend).lazy_boxes)
            self.basis = f"predicted from the table of {table.machine}"
        else:
            self.cost = CostModel.from_flops(target.channel_alignment, get_backend(target.runtimes[0]).lazy_boxes)
            self.basis = "an estimate from aligned FLOPs"
        self._source_layers_ms = self._layers_ms(source)

    def predict(self, model: Checkpoint) -> Speed:
        layers_share = self._layers_ms(model) / self._source_layers_ms
        if self._table is None:
            return Speed(speedup=1 / layers_share, latency_ms=None)
        total_ms = self._table.total_ms - (1 - layers_share) * self._table.inference_ms
        return Speed(speedup=self._table.total_ms / total_ms, latency_ms=total_ms)

    def measure(self, models: Sequence[Checkpoint]) -> list[Speed]:
        """The best that can be known of their speeds."""
        return [self.predict(model) for model in models]

    def _size_of(self, model: Checkpoint) -> tuple[int, int]:
        return fitted_size(model.info.imgsz, self._samples)

    def _layers_ms(self, model: Checkpoint) -> float:
        return self.cost.total_ms(self.cost.shapes(model.network, self._size_of(model)))


class LocalSpeedometer(Speedometer):
    """For this machine, where models can be exported and raced against the `dense` bundle of the source."""

    margin = _RACE_MARGIN

    def __init__(self, source: Checkpoint, target: Target, samples: Sequence[Sample], dense: Bundle) -> None:
        table = measure_table(dense, [sample.path for sample in samples])
        super().__init__(source, only_runtime(target, table.backend), samples, table)
        self.basis = f"measured with {table.backend}-{table.precision}"
        self._dense = dense

    def measure(self, models: Sequence[Checkpoint]) -> list[Speed]:
        sized = [(model, self._size_of(model)) for model in models]
        with timing_bundles(sized, self._target, self._samples) as bundles:
            dense, *others = race([self._dense, *bundles], self._samples, _RACE_SECONDS)
        return [Speed(speedup=dense.total.p50 / other.total.p50, latency_ms=other.total.p50) for other in others]


@contextmanager
def open_speedometer(source: Checkpoint, goal: Goal, samples: Sequence[Sample]) -> Iterator[Speedometer]:
    """`samples` shape the input, and are what is timed."""
    size = fitted_size(source.info.imgsz, samples)
    if goal.table and goal.table.network != network_digest(trace(source.network, source.contract(*size).input)):
        raise EdgedetError("the latency table is of another model or input size: profile this one's bundle")
    if goal.table or not goal.target.local:
        yield Speedometer(source, goal.target, samples, goal.table)
        return
    with timing_bundle(source, goal.target, size, samples) as dense:
        yield LocalSpeedometer(source, goal.target, samples, dense)
