"""Sets several results side by side."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from edgedet.bench.report.tables import CHANGE_HEADINGS, Row, Table, change_cells, rate
from edgedet.bench.result import BenchResult, EvaluationResult, Result
from edgedet.core.figures import number, signed
from edgedet.core.schema import Schema
from edgedet.metrics.comparison import Change
from edgedet.metrics.evidence import Evidence


def by_data(results: Sequence[Result]) -> list[list[Result]]:
    """Groups whose accuracy may be set side by side. Results that were not scored come last."""
    groups: dict[str | None, list[Result]] = {}
    for result in sorted(results, key=lambda result: result.dataset is None):
        groups.setdefault(result.dataset.digest if result.dataset else None, []).append(result)
    return list(groups.values())


def benches(results: Sequence[Result]) -> list[BenchResult]:
    return [result for result in results if isinstance(result, BenchResult)]


def caveats(results: Sequence[Result]) -> list[str]:
    """What keeps several results from being compared as they stand."""
    found = []
    if sum(group[0].dataset is not None for group in by_data(results)) > 1:
        found.append("These results were scored on different data or classes, so their mAP is in separate tables.")
    sources = [result.frame_source for result in benches(results)]
    if not all(source.same_as(sources[0]) for source in sources):
        found.append("They were timed on different frames, which changes the pre- and post-processing times.")
    return found


def settings(results: Sequence[Result]) -> Table:
    """Only a bench records its bundle, machine and threads."""
    bench_headings = ["Bundle", "Machine", "Threads"] if benches(results) else []
    rows: list[Row] = []
    for result in results:
        how: Row = ["–", "–", number(None)] if bench_headings else []
        if isinstance(result, BenchResult):
            how = [result.bundle_digest[:8], result.machine.title, number(result.variants[0].threads, digits=0)]
        rows.append([result.name, result.model, *how, result.created[:16].replace("T", " ")])
    return Table(
        title="What was measured",
        caption=("A bundle is named by the start of its hash. " if bench_headings else "") + "Times are UTC.",
        headings=["Result", "Model", *bench_headings, "Time"],
        rows=rows,
        minor=("Model", "Machine") if bench_headings else (),
    )


def variants(group: Sequence[Result]) -> Table:
    """For results that were scored on the same data, or not at all."""
    dataset = group[0].dataset
    headings = ["Result", "Variant", "Input", "p50", "p99", "FPS"]
    caption = "Latency is in milliseconds."
    if dataset:
        headings += ["mAP", "Change"]
        caption += " Each change in mAP is the whole of it, from that result's own source model."
    rows: list[Row] = []
    for result in group:
        rows += _bench_rows(result) if isinstance(result, BenchResult) else [_evaluation_row(result)]
    if not benches(group):  # `eval` measures no speed and no change
        columns = [headings.index(heading) for heading in ("Result", "Variant", "Input", "mAP")]
        headings = [headings[column] for column in columns]
        rows = [[row[column] for column in columns] for row in rows]
        caption = "These results were scored, and not timed."
    return Table(
        title=f"On {dataset.name} (digest {dataset.digest[:8]})" if dataset else "Not scored",
        caption=caption,
        headings=headings,
        rows=rows,
        minor=("p99", "FPS"),
    )


class Pair(Schema):
    """Two results on the same images and labels."""

    first: str
    second: str
    change: Change  # in COCO mAP, from the first to the second
    better: str | None  # None where it cannot be told

    def conclusion(self) -> str:
        if self.change.value is None:
            return "Cannot tell: they hold no resamples in common, so measure both again"
        return f"{self.better} is better" if self.better else "Cannot tell"


def compare_pairs(results: Sequence[Result]) -> Iterator[Pair]:
    for first, second in combinations(results, 2):
        same_digest = first.dataset and second.dataset and first.dataset.digest == second.dataset.digest
        if same_digest or _same_resamples(first, second):
            change, better = _which_is_better(first, second)
            yield Pair(first=first.name, second=second.name, change=change, better=better)


def pairs(results: Sequence[Result]) -> Table | None:
    """For each two results that were scored on the same images and labels, which is the more accurate."""
    compared = list(compare_pairs(results))
    if not compared:
        return None
    return Table(
        title="Which is more accurate",
        caption="The change in COCO mAP from the first result's deployed model to the second's, with a paired "
        "interval: both are scored on the same resamples of the images.",
        headings=["First", "Second", "Conclusion", *CHANGE_HEADINGS],
        rows=[[pair.first, pair.second, pair.conclusion(), *change_cells(pair.change)] for pair in compared],
        changes=[pair.change for pair in compared],
    )


def _which_is_better(first: Result, second: Result) -> tuple[Change, str | None]:
    if not (first.diagnosis and second.diagnosis and _same_resamples(first, second)):
        return Change(), None
    before = first.diagnosis.resampled_map
    change = before.change_to(second.diagnosis.resampled_map)
    # Against a budget of zero, a change is proven once it exceeds the evidence's uncertainty.
    evidence = Evidence.weigh(change, max_drop=0, counts=before.counts, source_map50=None)
    if evidence.drop is None or abs(evidence.drop) <= evidence.uncertainty:
        return change, None
    return change, (first if evidence.drop > 0 else second).name


def _same_resamples(first: Result, second: Result) -> bool:
    if not (first.diagnosis and second.diagnosis):
        return False
    return first.diagnosis.resampled_map.key == second.diagnosis.resampled_map.key


def _bench_rows(result: BenchResult) -> Iterator[Row]:
    size = _input(result.input.height, result.input.width, tile=result.tile, batch=result.input.batch)
    speeds = {name: [number(None)] * 3 for name in result.simulated}
    for variant in result.variants:
        timing = variant.latency_ms
        speeds[variant.name] = [number(timing.total.p50, 2), number(timing.total.p99, 2), rate(timing.fps)]
    for name, speed in speeds.items():
        row: Row = [result.name, name, size, *speed]
        if result.dataset:
            row += [number(result.accuracies[name].map), signed(result.changes.get(name, Change()).value)]
        yield row


def _evaluation_row(result: EvaluationResult) -> Row:
    runner = result.runner if result.protocol == "coco" else f"{result.runner}, {result.protocol} protocol"
    untimed = [number(None)] * 3
    return [result.name, runner, _input(*result.input, tile=result.tile), *untimed, number(result.map), number(None)]


def _input(height: int, width: int, tile: int | None, batch: int = 1) -> str:
    return f"{height}×{width}" + (f", batch {batch}" if batch > 1 else "") + (f", tile {tile}" if tile else "")
