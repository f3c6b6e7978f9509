"""The geometry of a page's charts. The templates draw them as inline SVG."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edgedet.bench.report.axes import Axis
from edgedet.bench.report.parity_tables import map_change
from edgedet.bench.result import BIN_RATIO, BenchResult, Curve, Soak, Timing
from edgedet.metrics.bootstrap import Estimate

_TAIL = 1.3  # how far past the slowest p99 a histogram reaches


class Lines(NamedTuple):
    title: str
    x: Axis
    y: Axis
    points: dict[str, str]  # for a polyline, by its name


class Point(NamedTuple):
    name: str
    series: int  # which result it is of
    latency_ms: float
    map: float
    low: float | None
    high: float | None


class Scatter(NamedTuple):
    x: Axis
    y: Axis
    points: list[Point]
    source: float | None  # the mAP of the source model, where there is but one
    floor: float | None  # the least mAP within its budget


def latency_axis(result: BenchResult) -> Axis | None:
    timings = [variant.latency_ms for variant in result.variants]
    if not all(timing.histogram for timing in timings):
        return None
    fastest = BIN_RATIO ** min(min(timing.histogram) for timing in timings)
    return Axis(fastest / 1.1, _TAIL * max(timing.total.p99 for timing in timings), log=True)


def bars(timing: Timing, axis: Axis) -> str:
    """A histogram as an SVG path, 100 high at its tallest. Runs past the axis are drawn at its end."""
    tallest, outlines = max(timing.histogram.values()), []
    for index, count in timing.histogram.items():
        end = min(BIN_RATIO ** (index + 1), axis.high)
        top = 100 - max(4, round(100 * count / tallest))  # so that a lone run shows
        outlines.append(f"M{axis.at(end / BIN_RATIO)} 100V{top}H{axis.at(end)}V100Z")
    return "".join(outlines)


def change_axis(changes: Iterable[Estimate], *marks: float) -> Axis:
    """Holds zero, the marks and every interval. Changes with no interval are wild, and count only if all are so."""
    listed = list(changes)
    ends = [end for change in listed if change.low is not None for end in (change.low, change.value, change.high)]
    return Axis.around([0, *marks, *(ends or [change.value for change in listed])])


def tradeoff(group: Sequence[BenchResult]) -> Scatter | None:
    """For results that were scored on the same data. Bars are the interval of the change from the source model."""
    points = []
    for series, result in enumerate(group):
        for variant in result.variants:
            if variant.accuracy and (own := variant.accuracy.map) is not None:
                change = map_change(result, variant.name)
                low, high = (
                    None if end is None else own + end - (change.value or 0) for end in (change.low, change.high)
                )
                name = f"{result.label}: {variant.name}" if len(group) > 1 else variant.name
                points.append(Point(name, series, variant.latency_ms.total.p50 / result.input.batch, own, low, high))
    if not points:
        return None
    references = {(round(next(iter(result.stages.values())).map or 0, 2), result.max_drop) for result in group}
    source, budget = references.pop() if len(references) == 1 else (None, 0)
    floor = None if source is None else max(0, source - budget)
    heights = [source, floor, *(end for point in points for end in (point.map, point.low, point.high))]
    return Scatter(Axis.from_zero(p.latency_ms for p in points), Axis.around(heights, 0.15), points, source, floor)


def precision_recall(curve: Curve) -> Lines:
    recalls = [100 * index / (len(curve.before) - 1) for index in range(len(curve.before))]
    return _lines(curve.title, recalls, {"source": curve.before, "deployed": curve.after}, Axis(0, 100), Axis(0, 100))


def soak(run: Soak) -> list[Lines]:
    """Latency, and each quantity that a sensor gave throughout."""
    seconds, sensed = [window.end_s for window in run.windows], [window.telemetry for window in run.windows]
    x = Axis(0, seconds[-1])
    times = {key: [getattr(window.latency_ms, key) for window in run.windows] for key in ("p99", "p50")}
    found = [_lines("Latency, ms", seconds, times, x, Axis.from_zero(times["p99"]))]
    quantities = {
        "Hottest sensor, °C": [max(t.temperature_c.values()) for t in sensed if t.temperature_c],
        "Power, W": [t.watts for t in sensed if t.watts],
    }
    for clock in sensed[0].clock_mhz or ():
        quantities[f"{clock} clock, MHz"] = [t.clock_mhz[clock] for t in sensed if t.clock_mhz and clock in t.clock_mhz]
    for title, values in quantities.items():
        if len(values) == len(seconds):
            found.append(_lines(title, seconds, {title: values}, x, Axis.around(values, least=max(values) / 10 or 1)))
    return found


def _lines(title: str, xs: Sequence[float], series: dict[str, list[float]], x: Axis, y: Axis) -> Lines:
    points = {
        name: " ".join(f"{x.at(across):g},{y.down(up):g}" for across, up in zip(xs, values, strict=True))
        for name, values in series.items()
    }
    return Lines(title, x, y, points)
