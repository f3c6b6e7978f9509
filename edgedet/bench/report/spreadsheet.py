"""Results as one CSV table: a row for each stage and variant, followed by one for each of its classes."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgedet.bench.report.speed_tables import STAGES
from edgedet.bench.result import BenchResult, VariantResult
from edgedet.core.spreadsheet import inert
from edgedet.metrics.comparison import Change

LEADING_COLUMNS = ("result", "model", "machine", "frames", "dataset", "dataset_digest", "variant", "class", "verdict")
Row = dict[str, Any]


def render_csv(results: Sequence[BenchResult]) -> str:
    rows = [row for result in results for row in _rows(result)]
    text = io.StringIO()
    text.write("\ufeff")  # without this mark, Excel garbles all but Latin letters
    columns = dict.fromkeys([*LEADING_COLUMNS, *(column for row in rows for column in row)])
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    return round(value, 4) if isinstance(value, float) else inert(value)


def _rows(result: BenchResult) -> Iterator[Row]:
    timed, accuracies = {variant.name: variant for variant in result.variants}, result.accuracies
    for name in {**timed, **accuracies}:
        shared = {"result": result.label, "model": result.model, "frames": result.frames, "variant": name}
        shared["machine"] = result.machine.title if name in timed else None
        if result.dataset:
            shared |= {"dataset": result.dataset.name, "dataset_digest": result.dataset.digest}
        row: Row = shared | {"verdict": result.parity if name == result.judged else None}
        if result.gates and name == result.variants[0].name:
            row["gates"] = "met" if all(gate.passed for gate in result.gates) else "missed"
        row |= _speed(timed[name]) if name in timed else {}
        accuracy, comparison = accuracies.get(name), result.comparisons.get(name)
        row |= accuracy.model_dump(exclude={"classes", "ar_by_cap", "protocol", "detection_cap"}) if accuracy else {}
        row |= _changes(comparison.overall) if comparison else {}
        if agreed := result.agreements.get(name) or (comparison and comparison.agreement):
            for key in ("kept", "confirmed", "overlap", "score_shift"):
                estimate = getattr(agreed, key)
                row |= {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}
        yield row
        for class_name, own in accuracy.classes.items() if accuracy else ():
            if own.objects:
                changes = _changes(comparison.classes[class_name]) if comparison else {}
                yield shared | {"class": class_name} | changes | own.model_dump()


def _speed(variant: VariantResult) -> Row:
    timing = variant.latency_ms
    row = {f"{stage}_{key}_ms": value for stage in ("total", *STAGES) for key, value in getattr(timing, stage)}
    extras = variant.model_dump(include={"pipelined_fps", "cold_start_s", "peak_memory_mib", "energy_mj", "threads"})
    return row | {"fps": timing.fps} | extras


def _changes(changes: Mapping[str, Change]) -> Row:
    row: Row = {}
    for key, change in changes.items():
        row |= {key: change.after, f"{key}_change": change.value}
        row |= {f"{key}_change_low": change.low, f"{key}_change_high": change.high}
    return row
