"""What a report says first, and what it says of how a result was measured."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from edgedet.bench.report import parity_tables as parity
from edgedet.bench.report import speed_tables as speed
from edgedet.bench.report.cells import Table, number, rate, signed
from edgedet.bench.result import BenchResult


class Headline(NamedTuple):
    words: str
    tone: Literal["pass", "fail", "doubt", "plain"]


def headline(result: BenchResult) -> Headline:
    """Its tone is `fail` exactly when `bench` exits with 1."""
    if result.parity == "fail":
        return Headline("Fail", "fail")
    if missed := dict.fromkeys(gate.option.split()[0] for gate in result.gates if not gate.passed):
        return Headline(f"Fail: missed {' and '.join(missed)}", "fail")
    if result.parity == "too few images":
        over = result.within_budget is False
        return (
            Headline("Over budget, with too few images to tell", "fail")
            if over
            else Headline("Too few images to tell", "doubt")
        )
    if result.parity == "pass":
        return Headline("Pass, in simulation" if result.simulated else "Pass", "pass")
    if result.within_budget is not None:  # a version 1 result has no interval
        return Headline("Within budget", "pass") if result.within_budget else Headline("Over budget", "fail")
    accuracy = "parity means nothing here" if result.dataset else "accuracy not scored"
    return Headline(f"Gates passed, {accuracy}", "pass") if result.gates else Headline(f"Timed, {accuracy}", "plain")


def title(result: BenchResult) -> str:
    return f"{result.model} on {result.machine.title}" + (f" ({result.label})" if result.label else "")


def key_figures(result: BenchResult) -> dict[str, str]:
    """Of the variant that `Detector` takes, by caption."""
    taken = result.variants[0]
    figures = {
        "p50 latency": f"{taken.latency_ms.total.p50:.2f} ms",
        "p99 latency": f"{taken.latency_ms.total.p99:.2f} ms",
        "One stream": f"{rate(taken.latency_ms.fps)} FPS",
    }
    if taken.peak_memory_mib:
        figures["Peak memory"] = f"{taken.peak_memory_mib:.0f} MiB"
    if taken.accuracy and taken.accuracy.objects and taken.drop is not None:
        figures |= {"mAP": str(number(taken.accuracy.map)), "mAP change": str(signed(-taken.drop))}
    elif (agreed := result.agreements.get(taken.name)) and agreed.kept.value is not None:
        figures["Float boxes kept"] = f"{agreed.kept.value:.1f}%"
    return figures


def setting(result: BenchResult) -> dict[str, str]:
    machine, spec = result.machine, result.input
    memory = f", {machine.memory_mib / 1024:.1f} GiB" if machine.memory_mib else ""
    threads = {variant.threads for variant in result.variants if variant.threads}
    busy = result.busy_percent
    facts = {
        "Machine": f"{machine.title}, {machine.cores} cores{memory}, {machine.system}",
        "Power mode": machine.power_mode or "unavailable",
        "Other work": None if busy is None else f"{busy:.0f}% of the cores during the timing",
        "Threads": f"up to {' or '.join(map(str, sorted(threads)))}" if threads else None,
        "Input": f"{spec.height}×{spec.width}, batch {spec.batch}"
        + (f", tiles of {result.tile} px" if result.tile else ""),
        "Frames": result.frames,
        "Data": result.dataset and f"{result.dataset.name}, digest {result.dataset.digest[:16]}",
        "Versions": ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
        "Weights": f"from {result.origin.name}; licence: {result.origin.licence}",
        "Bundle hash": result.bundle_digest,
        "Command": result.command,
        "Measured": result.created,
    }
    return {name: fact for name, fact in facts.items() if fact}


def by_data(results: Sequence[BenchResult]) -> list[list[BenchResult]]:
    """Groups whose accuracy may be set side by side. Results that were not scored come last."""
    groups: dict[str | None, list[BenchResult]] = {}
    for result in sorted(results, key=lambda result: result.dataset is None):
        groups.setdefault(result.dataset.digest if result.dataset else None, []).append(result)
    return list(groups.values())


def caveats(results: Sequence[BenchResult]) -> list[str]:
    """What keeps several results from being compared as they stand."""
    found = []
    if len({result.dataset.digest for result in results if result.dataset}) > 1:
        found.append("These results were scored on different data, so their mAP is not set side by side.")
    if len({result.frames for result in results}) > 1:
        found.append("They were timed on different frames, which changes the pre- and post-processing times.")
    return found


def remarks(result: BenchResult) -> list[str]:
    """The gates, warnings and notes, a sentence each."""
    gates = [f"{'Met' if gate.passed else 'Missed'} {gate.option}: {gate.detail}." for gate in result.gates]
    return gates + [f"Warning: {warning}" for warning in result.warnings] + result.notes


def tables(result: BenchResult, brief: bool = False) -> list[Table]:
    """For the formats that have no charts. A terminal gets the `brief` set."""
    makers = [
        speed.latency,
        speed.stage_medians if brief else speed.stage_percentiles,
        speed.resources,
        speed.sensors,
        speed.soak,
        parity.accuracy,
        parity.losses,
        *(() if brief else (parity.changes, parity.classes)),
        parity.agreement,
    ]
    return [table for make in makers if (table := make(result))]
