"""The stored result of `edgedet bench`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from edgedet.core.contract import InputSpec, Origin
from edgedet.core.errors import EdgedetError
from edgedet.core.files import read_json
from edgedet.core.schema import Schema, validate_stored
from edgedet.metrics.accuracy import Accuracy

RESULT = "result.json"
UNAVAILABLE = "unavailable"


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


class Telemetry(Schema):
    """By sensor, while a variant was timed. None where no sensor could be read."""

    power_w: dict[str, float] | None = None  # the mean
    temperature_c: dict[str, float] | None = None  # the highest
    clock_mhz: dict[str, float] | None = None  # the mean
    throttling: list[str] | None = None  # the limits that were active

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
    latency_ms: Timing
    telemetry: Telemetry = Telemetry()
    accuracy: Accuracy | None = None
    drop: float | None = None  # points of mAP below the first stage


class Machine(Schema):
    processor: str
    cores: int
    system: str
    versions: dict[str, str]
    accelerators: list[str] = Field(default_factory=list)
    power_mode: str | None = None

    @property
    def title(self) -> str:
        return " with ".join([self.processor, *self.accelerators])


class DatasetInfo(Schema):
    name: str
    digest: str


class BenchResult(Schema):
    format_version: int = 1
    created: str
    model: str
    bundle_digest: str
    input: InputSpec
    origin: Origin
    machine: Machine
    frames: str
    dataset: DatasetInfo | None
    stages: dict[str, Accuracy]  # the source model first
    variants: list[VariantResult]  # the one that `Detector` takes first
    simulated: dict[str, Accuracy] = Field(default_factory=dict)  # another device's variants, scored on this CPU
    max_drop: float
    within_budget: bool | None
    verdict: str
    notes: list[str]


def read_result(path: Path) -> BenchResult:
    """A result file, or the folder that holds one."""
    file = path / RESULT if path.is_dir() else path
    if not file.is_file():
        raise EdgedetError(f"result {file} does not exist: make one with `edgedet bench --out`")
    return validate_stored(BenchResult, read_json(file), file)
