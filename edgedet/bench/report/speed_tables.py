"""The tables of a result's speed. Each is None where the result has nothing for it."""

from edgedet.bench.report.cells import Number, Row, Table, number, rate
from edgedet.bench.result import UNAVAILABLE, BenchResult, Latency, Telemetry

STAGES = {"preprocess": "Pre-process", "inference": "Inference", "postprocess": "Post-process"}
_PERCENTILES = ("p50", "p90", "p99", "max")


def latency(result: BenchResult) -> Table:
    batch = f"a batch of {result.input.batch} decoded frames" if result.input.batch > 1 else "a decoded frame"
    return Table(
        "Latency",
        f"Milliseconds from {batch} to boxes, on {result.frames}. The variants took turns, and no run is left out.",
        ["Variant", *_PERCENTILES, "FPS"],
        [[v.name, *_percentiles(v.latency_ms.total), rate(v.latency_ms.fps)] for v in result.variants],
    )


def stage_medians(result: BenchResult) -> Table:
    rows: list[Row] = [
        [v.name, *(number(getattr(v.latency_ms, stage).p50, 2) for stage in STAGES)] for v in result.variants
    ]
    return Table("Stages", "Median milliseconds.", ["Variant", *STAGES.values()], rows)


def stage_percentiles(result: BenchResult) -> Table:
    rows: list[Row] = [
        [variant.name, heading, *_percentiles(getattr(variant.latency_ms, stage))]
        for variant in result.variants
        for stage, heading in STAGES.items()
    ]
    return Table("Percentiles by stage", "Milliseconds.", ["Variant", "Stage", *_PERCENTILES], rows)


def resources(result: BenchResult) -> Table | None:
    if result.variants[0].cold_start_s is None:
        return None
    return Table(
        "Throughput, start-up, memory and energy",
        "Pipelined frames overlap one another. The cold start is from starting Python to the first boxes, and the "
        "memory is that process's peak. Energy needs a power sensor.",
        ["Variant", "Pipelined FPS", "Cold start, s", "Memory, MiB", "mJ a frame"],
        [
            [
                v.name,
                rate(v.pipelined_fps),
                number(v.cold_start_s, 2),
                number(v.peak_memory_mib, 0),
                number(v.energy_mj),
            ]
            for v in result.variants
        ],
    )


def sensors(result: BenchResult) -> Table:
    if all(variant.telemetry == Telemetry() for variant in result.variants):
        return Table("Power and heat", "Power, temperature, clocks and throttling: unavailable.", [], [])
    return Table(
        "Power and heat",
        "While each variant was timed: mean power and clocks, and the highest temperatures.",
        ["Variant", *Telemetry().described()],
        [[variant.name, *variant.telemetry.described().values()] for variant in result.variants],
    )


def soak(result: BenchResult) -> Table | None:
    if not result.soak:
        return None
    parts = {"First fifth": result.soak.first, "Last fifth": result.soak.last}
    sensed = [name for name, words in result.soak.last.telemetry.described().items() if words != UNAVAILABLE]
    return Table(
        "Soak",
        f"{result.variants[0].name} ran for {result.soak.last.end_s:.0f} s without a pause, and its median latency "
        f"changed by {result.soak.drift_percent:+.1f}%.",
        ["", *_PERCENTILES, "FPS", *sensed],
        [
            [name, *_percentiles(part.latency_ms), rate(part.fps), *map(part.telemetry.described().__getitem__, sensed)]
            for name, part in parts.items()
        ],
    )


def _percentiles(times: Latency) -> list[Number]:
    return [number(getattr(times, key), 2) for key in _PERCENTILES]
