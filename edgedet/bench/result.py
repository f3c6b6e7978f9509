"""The stored results of `edgedet bench` and `edgedet eval`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from edgedet.bench.diagnosis import Diagnosis
from edgedet.bench.pictures import Picture
from edgedet.bench.result_upgrade import upgrade_result
from edgedet.core.bundle import Stage
from edgedet.core.contract import InputSpec, Origin
from edgedet.core.errors import EdgedetError
from edgedet.core.files import is_file, read_json
from edgedet.core.schema import Schema, validate_stored
from edgedet.metrics.accuracy import Accuracy
from edgedet.metrics.agreement import Agreement
from edgedet.metrics.bootstrap import Estimate
from edgedet.metrics.comparison import Change, Comparison
from edgedet.metrics.evidence import Evidence
from edgedet.metrics.parity import stage_title

RESULT = "result.json"
UNAVAILABLE = "unavailable"
BIN_RATIO = 1.015  # each bin of a latency histogram ends at this multiple of its start

ParityVerdict = Literal["pass", "fail", "too few images"]
Cause = Literal["input shape", "pruning", "export", "precision"]


class Latency(Schema):
    """Milliseconds, with no outliers dropped."""

    p50: float
    p90: float
    p99: float
    max: float
    mean: float

    @classmethod
    def of(cls, times_ms: Sequence[float] | np.ndarray) -> "Latency":
        p50, p90, p99, longest = np.percentile(times_ms, [50, 90, 99, 100]).tolist()
        return cls(p50=p50, p90=p90, p99=p99, max=longest, mean=float(np.mean(times_ms)))


class Timing(Schema):
    """From decoded BGR frames to boxes in source pixels, for one batch."""

    runs: int
    fps: float
    total: Latency
    preprocess: Latency
    inference: Latency
    postprocess: Latency
    rounds: list[float] = Field(default_factory=list)  # the median total of each turn
    histogram: dict[int, int] = Field(default_factory=dict)  # runs by bin; bin n starts at BIN_RATIO ** n ms


class Telemetry(Schema):
    """By sensor, while a variant was timed. None where no sensor could be read."""

    power_w: dict[str, float] | None = None  # the mean
    temperature_c: dict[str, float] | None = None  # the highest
    clock_mhz: dict[str, float] | None = None  # the mean
    throttling: list[str] | None = None  # the limits that were active

    @property
    def watts(self) -> float | None:
        """The whole board's power, or else that of the processors that have a sensor."""
        if not self.power_w:
            return None
        return self.power_w.get("board", sum(self.power_w.values())) or None

    def described(self) -> dict[str, str]:
        """Each quantity in a few words, by heading."""

        def listed(values: dict[str, float] | None, form: str) -> str:
            return ", ".join(f"{name} {form.format(value)}" for name, value in (values or {}).items()) or UNAVAILABLE

        hottest = dict(sorted((self.temperature_c or {}).items(), key=lambda zone: -zone[1])[:2])
        return {
            "Power": listed(self.power_w, "{:.1f} W"),
            "Temperature": listed(hottest, "{:.0f} °C"),
            "Clocks": listed(self.clock_mhz, "{:.0f} MHz"),
            "Throttling": UNAVAILABLE if self.throttling is None else ", ".join(self.throttling) or "none",
        }


class VariantResult(Schema):
    name: str
    """The back end and precision, such as `compiled-int8`."""
    latency_ms: Timing
    """`p50`, `p90`, `p99`, `max` and `mean` under `total`, `preprocess`, `inference` and `postprocess`; and `fps`."""
    telemetry: Telemetry = Telemetry()
    """Power, temperatures, clocks and throttling by sensor, or null where none could be read."""
    accuracy: Accuracy | None = None
    """Its accuracy on the validation split."""
    drop: float | None = None
    """Points of mAP below the stage that the budget counts from."""
    threads: int | None = None
    """The most CPU threads that its runtime could use."""
    pipelined_fps: float | None = None
    """Frames a second when two are in flight at once."""
    cold_start_s: float | None = None
    """Seconds from starting Python to the first boxes."""
    peak_memory_mib: float | None = None
    """The peak resident size of that process."""
    energy_mj: float | None = None
    """Millijoules for each frame."""
    graph_mib: float | None = None
    """The size of its file."""


class OnnxBaselineResult(Schema):
    """An ONNX file that was run as it is on ONNX Runtime, taking turns with the bundle's first variant."""

    name: str
    input: InputSpec
    latency_ms: Timing
    bundle_latency_ms: Timing  # in the same race
    accuracy: Accuracy | None = None


class SoakWindow(Schema):
    end_s: float
    fps: float
    latency_ms: Latency
    telemetry: Telemetry


class Soak(Schema):
    """The first variant, run without a pause. `first` and `last` are over a fifth of the time each."""

    windows: list[SoakWindow] = Field(min_length=1)
    first: SoakWindow
    last: SoakWindow
    drift_percent: float  # of the median latency, from `first` to `last`


class Loss(Schema):
    """One step on the way to the deployed graph."""

    cause: Cause
    start: str
    end: str
    map: Change


class Curve(Schema):
    """Points of precision at evenly spaced recalls from 0 to 100."""

    title: str
    before: list[float]
    after: list[float]


class Gate(Schema):
    flag: str  # such as --min-fps
    option: str  # for output: the flag with its limit
    passed: bool
    detail: str
    estimate: Estimate | None = None  # of the figure that an accuracy gate is on


class BuiltModel(Schema):
    name: str
    ships: bool
    input: str
    parameters: int
    gflops: float
    map: float | None  # of its checkpoint, on the validation split
    variant: str | None = None  # its fastest on the first target, which the figures below are of
    deployed_map: float | None = None  # on the validation split
    tuning_drop: float | None = None  # from the dense model
    latency_ms: float | None = None  # None for a target that is not this machine
    speedup: float | None = None  # over the dense model
    objection: str | None = None  # for output: why it may not ship unasked


class BuildInfo(Schema):
    """What `build` chose the bundle from."""

    recipe: str
    models: list[BuiltModel]
    speed_basis: str | None = None  # for output: where the speed-ups come from, if they were not measured


class Machine(Schema):
    processor: str
    cores: int
    system: str
    versions: dict[str, str]
    accelerators: list[str] = Field(default_factory=list)
    power_mode: str | None = None
    memory_mib: float | None = None

    @property
    def title(self) -> str:
        return " with ".join([self.processor, *self.accelerators])


class DatasetInfo(Schema):
    name: str
    digest: str


class FrameSource(Schema):
    """What was timed on."""

    kind: Literal["source", "dataset", "generated"]
    name: str = ""
    digest: str | None = None  # of its content, where that is known

    def same_as(self, other: "FrameSource") -> bool:
        if self.digest and other.digest:
            return (self.kind, self.digest) == (other.kind, other.digest)
        return (self.kind, self.name) == (other.kind, other.name)


class BenchResult(Schema):
    """Stages are stored under their `Stage.label`, and variants under their names."""

    format_version: int = 3

    # What was measured, and where.
    created: str
    """When it was measured."""
    command: str | None = None
    """The command, with its paths cut to names. Null if it was part of a build."""
    label: str | None = None
    """What tells it from other results: its host in a fleet, or the folder that it was read from."""
    model: str
    """The model's name."""
    bundle_digest: str
    """The hash of the bundle's manifest."""
    build: BuildInfo | None = None
    """After `build`: the `recipe`, and the `models` that it chose from."""
    input: InputSpec
    """The network's `height`, `width` and `batch`."""
    tile: int | None = None
    """The tiles' long side, if any were used."""
    origin: Origin
    """The name and licence of the starting weights."""
    machine: Machine
    """The hardware, its power mode, and the libraries' versions."""
    frames: str
    """`frame_source` in words."""
    frame_source: FrameSource
    """What was timed on: its `kind`, `name` and `digest`."""
    dataset: DatasetInfo | None
    """The `name` and `digest` of the labelled images."""

    # Speed.
    variants: list[VariantResult] = Field(min_length=1)
    """Each variant that was timed, starting with the one that `Detector` takes."""
    busy_percent: float | None = None
    """The share of the cores that other processes took during the timing."""
    soak: Soak | None = None
    """With `--duration`: `windows`, the `first` and `last` fifths, and `drift_percent`."""
    onnx_baseline: OnnxBaselineResult | None = None
    """The latency and accuracy of an ONNX file given as `--baseline`."""

    # Accuracy.
    stages: dict[str, Accuracy] = Field(default_factory=dict)
    """The accuracy of each stage before the variants, starting with the one that the budget counts from. After `export
    --imgsz`, `source model` is at the exported size and `trained shape` at its own."""
    simulated: dict[str, Accuracy] = Field(default_factory=dict)
    """The accuracy of another device's variants, scored on this CPU."""
    changes: dict[str, Change] = Field(default_factory=dict)
    """By stage and variant, the whole change in mAP from the model that you gave."""
    evidence: dict[str, Evidence] = Field(default_factory=dict)
    """By variant, the `change` that the budget covers, and its `verdict`: `within`, `over` or `cannot_tell`."""
    compared_with: str | None = None
    """The stage that `comparisons`, `curves` and `pictures` start from."""
    comparisons: dict[str, Comparison] = Field(default_factory=dict)
    """By stage and variant: every figure's change under `overall` and `classes`, and the boxes' `agreement`."""
    agreements: dict[str, Agreement] = Field(default_factory=dict)
    """By variant, on `--source`: estimates of `kept`, `confirmed`, `overlap` and `score_shift`."""
    judged: str | None = None
    """The variant that `verdict`, `losses`, `curves`, `pictures` and `diagnosis` are of."""
    losses: list[Loss] = Field(default_factory=list)
    """The steps that add up to the whole change, each with its `cause`."""
    curves: list[Curve] = Field(default_factory=list)
    """Precision against recall, before and after."""
    pictures: list[Picture] = Field(default_factory=list)
    """With `--pictures N`, the images on which the two disagree most."""
    diagnosis: Diagnosis | None = None
    """Where it fails, in the keys that an eval result has from `map_interval` on."""

    # The conclusion.
    max_drop: float
    """The budget, in points of mAP."""
    within_budget: bool | None = None
    """Whether the measured drop keeps to the budget, whatever its interval."""
    parity: ParityVerdict | None = None
    """By the interval: `pass`, `fail` or `too few images`. Null where parity is unmeasured or means nothing."""
    verdict: str
    """The conclusion as a sentence, for people."""
    gates: list[Gate] = Field(default_factory=list)
    """Each gate's `flag`, `option`, `passed` and `detail`."""
    warnings: list[str] = Field(default_factory=list)
    """Reasons to doubt the figures."""
    notes: list[str]
    """Other remarks, the bundle's own among them."""

    @property
    def missed(self) -> bool:
        return self.within_budget is False or not all(gate.passed for gate in self.gates)

    @property
    def name(self) -> str:
        return self.label or self.model

    @property
    def subject(self) -> str:
        """The variant that the verdict, the key figures and the charts are of."""
        return self.judged or self.variants[0].name

    @property
    def judged_is_timed(self) -> bool:
        """False where another device's variant was simulated, and the times are of a stand-in."""
        return self.subject == self.variants[0].name

    @property
    def accuracies(self) -> dict[str, Accuracy]:
        """Of every stage and variant that was scored, from the model that the user gave onwards."""
        given = {self.given_stage: self.stages[self.given_stage]} if self.stages else {}
        timed = {variant.name: variant.accuracy for variant in self.variants if variant.accuracy}
        return given | self.stages | timed | self.simulated

    @property
    def resized(self) -> bool:
        """Whether the user asked for another input size than the model's own, a change that is outside the budget."""
        return Stage.TRAINED_SHAPE.label in self.stages

    @property
    def given_stage(self) -> str:
        """The model that the user gave, or the earliest that could be scored."""
        return Stage.TRAINED_SHAPE.label if self.resized else next(iter(self.stages), Stage.FLOAT.label)

    def without_pictures(self) -> "BenchResult":
        diagnosis = self.diagnosis.without_pictures() if self.diagnosis else None
        return self.model_copy(update={"pictures": [], "diagnosis": diagnosis})

    def title_of(self, name: str) -> str:
        """What to call a stage or variant."""
        return stage_title(name, self.stages, self.input)


class EvaluationResult(Diagnosis, Accuracy):
    """One model's accuracy, where it fails, and how that was measured."""

    format_version: int = 3
    created: str
    """When it was measured."""
    label: str | None = None
    """What tells it from other results in a report."""
    model: str
    """The model's name."""
    dataset: DatasetInfo
    """The `name` and `digest` of the labelled images."""
    runner: str
    """What ran the model, such as `compiled-int8`."""
    input: tuple[int, int]
    """The network's height and width."""
    split: str
    """The split that was scored."""
    nms_iou: float
    """The overlap above which NMS dropped a box."""
    tile: int | None
    """The tiles' long side, if any were used."""
    gates: list[Gate]
    """Each gate's `flag`, `option`, `passed` and `detail`."""
    verdict: str
    """The conclusion as a sentence, for people."""

    @property
    def missed(self) -> bool:
        return not all(gate.passed for gate in self.gates)

    @property
    def name(self) -> str:
        return self.label or self.model

    @property
    def diagnosis(self) -> Diagnosis:
        return self


Result = BenchResult | EvaluationResult


def read_result(path: Path) -> BenchResult:
    first, *others = read_results(path)
    if others:
        raise EdgedetError(f"{path} holds {len(others) + 1} results: give one of them, as its {RESULT}")
    if isinstance(first, EvaluationResult):
        raise EdgedetError(f"{path} is a result of eval, which times nothing: make one with `edgedet bench --out`")
    return first


def read_results(path: Path) -> list[Result]:
    """A result file, the folder that holds one, or a JSON report."""
    file = path / RESULT if path.is_dir() else path
    if not is_file(file):
        raise EdgedetError(f"result {file} does not exist: make one with `edgedet bench --out` or `edgedet eval --out`")
    stored = read_json(file)
    several = stored.get("results") if isinstance(stored, dict) else None
    results: list[Result] = []
    for values in several if several and isinstance(several, list) else [stored]:
        if isinstance(values, dict) and "runner" in values:
            results.append(validate_stored(EvaluationResult, values, file))
        else:
            results.append(validate_stored(BenchResult, values, file, upgrade_result))
    return results
