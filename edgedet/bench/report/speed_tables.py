"""The tables of a result's speed. Each is None where the result has nothing for it."""

from edgedet.bench.report.tables import Row, Table, rate
from edgedet.bench.result import UNAVAILABLE, BenchResult, Latency, Telemetry
from edgedet.core.figures import Number, number, signed

STAGES = {"preprocess": "Pre-process", "inference": "Inference", "postprocess": "Post-process"}
_PERCENTILES = ("p50", "p90", "p99", "max")


def latency(result: BenchResult) -> Table:
    batch = f"a batch of {result.input.batch} decoded frames" if result.input.batch > 1 else "a decoded frame"
    rows: list[Row] = [
        [variant.name, *_percentiles(variant.latency_ms.total), rate(variant.latency_ms.fps)]
        for variant in result.variants
    ]
    return Table(
        title="Latency" if result.judged_is_timed else "Latency of a stand-in on this CPU",
        caption=f"Milliseconds from {batch} to boxes, on {result.frames}. The variants took turns, and no run is "
        "left out.",
        headings=["Variant", *_PERCENTILES, "FPS"],
        rows=rows,
    )


def stage_medians(result: BenchResult) -> Table:
    rows: list[Row] = []
    for variant in result.variants:
        medians = [number(getattr(variant.latency_ms, stage).p50, digits=2) for stage in STAGES]
        rows.append([variant.name, *medians])
    return Table(title="Stages", caption="Median milliseconds.", headings=["Variant", *STAGES.values()], rows=rows)


def stage_percentiles(result: BenchResult) -> Table:
    rows: list[Row] = [
        [variant.name, heading, *_percentiles(getattr(variant.latency_ms, stage))]
        for variant in result.variants
        for stage, heading in STAGES.items()
    ]
    headings = ["Variant", "Stage", *_PERCENTILES]
    return Table(title="Percentiles by stage", caption="Milliseconds.", headings=headings, rows=rows)


def resources(result: BenchResult) -> Table:
    rows: list[Row] = [
        [
            variant.name,
            rate(variant.pipelined_fps),
            number(variant.cold_start_s, digits=2),
            number(variant.peak_memory_mib, digits=0),
            number(variant.graph_mib),
            number(variant.energy_mj),
        ]
        for variant in result.variants
    ]
    return Table(
        title="Throughput, start-up, memory and energy",
        caption="Pipelined frames overlap one another. The cold start is from starting Python to the first boxes, "
        "and the memory is that process's peak. Energy needs a power sensor.",
        headings=["Variant", "Pipelined FPS", "Cold start, s", "Memory, MiB", "File, MiB", "mJ a frame"],
        rows=rows,
    )


def sensors(result: BenchResult) -> Table:
    title = "Power and heat"
    if all(variant.telemetry == Telemetry() for variant in result.variants):
        return Table(title, caption="Power, temperature, clocks and throttling: unavailable.", headings=[], rows=[])
    return Table(
        title,
        caption="While each variant was timed: mean power and clocks, and the highest temperatures.",
        headings=["Variant", *Telemetry().described()],
        rows=[[variant.name, *variant.telemetry.described().values()] for variant in result.variants],
    )


def soak(result: BenchResult) -> Table | None:
    if not result.soak:
        return None
    sensed = [name for name, words in result.soak.last.telemetry.described().items() if words != UNAVAILABLE]
    rows: list[Row] = []
    for title, part in (("First fifth", result.soak.first), ("Last fifth", result.soak.last)):
        readings = part.telemetry.described()
        rows.append([title, *_percentiles(part.latency_ms), rate(part.fps), *(readings[name] for name in sensed)])
    return Table(
        title="Soak",
        caption=f"{result.variants[0].name} ran for {result.soak.last.end_s:.0f} s without a pause, and its median "
        f"latency changed by {signed(result.soak.drift_percent, 1)}%.",
        headings=["", *_PERCENTILES, "FPS", *sensed],
        rows=rows,
    )


def _percentiles(times: Latency) -> list[Number]:
    return [number(getattr(times, key), digits=2) for key in _PERCENTILES]
