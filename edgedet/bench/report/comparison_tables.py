"""The tables that set several results side by side."""

from collections.abc import Sequence

from edgedet.bench.report.cells import Row, Table, number, rate, signed
from edgedet.bench.report.parity_tables import map_change
from edgedet.bench.result import BenchResult


def variants(group: Sequence[BenchResult]) -> Table:
    """For results that were scored on the same data, or not at all."""
    dataset, rows = group[0].dataset, []
    for result in group:
        for variant in result.variants:
            timing, spec = variant.latency_ms, result.input
            size = f"{spec.height}×{spec.width}" + (f", batch {spec.batch}" if spec.batch > 1 else "")
            row: Row = [result.label or result.model, variant.name]
            row += [size + (f", tile {result.tile}" if result.tile else "")]
            row += [number(timing.total.p50, 2), number(timing.total.p99, 2), rate(timing.fps)]
            if variant.accuracy:
                row += [number(variant.accuracy.map), signed(map_change(result, variant.name).value)]
            rows.append(row)
    return Table(
        f"On {dataset.name} (digest {dataset.digest[:8]})" if dataset else "Not scored",
        "Latency is in milliseconds."
        + (" Each change in mAP is from that result's own source model." if dataset else ""),
        ["Result", "Variant", "Input", "p50", "p99", "FPS", *(("mAP", "Change") if dataset else ())],
        rows,
        minor=("p99", "Change"),
    )
