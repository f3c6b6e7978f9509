"""The stored result of `edgedet bench`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgedet.core.contract import InputSpec, Origin
from edgedet.core.errors import EdgedetError
from edgedet.core.files import read_json
from edgedet.core.schema import Schema, validate_stored
from edgedet.metrics.accuracy import Accuracy

RESULT = "result.json"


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


class VariantResult(Schema):
    name: str
    latency_ms: Timing
    accuracy: Accuracy | None = None
    drop: float | None = None  # points of mAP below the first stage


class Machine(Schema):
    processor: str
    cores: int
    system: str
    versions: dict[str, str]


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
