"""What a report says first, and what it says of how a result was measured."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from edgedet.bench.report import diagnosis_tables, parity_tables, speed_tables
from edgedet.bench.report.tables import Row, Table, interval, rate
from edgedet.bench.result import BenchResult, Gate, ParityVerdict
from edgedet.core.errors import abridged, counted
from edgedet.core.figures import number, signed
from edgedet.metrics.comparison import Change

Tone = Literal["pass", "fail", "doubt", "plain"]


class Headline(NamedTuple):
    words: str
    tone: Tone


_PARITY_HEADLINES: dict[tuple[ParityVerdict | None, bool | None], Headline] = {  # by `parity` and `within_budget`
    ("pass", True): Headline("Pass", "pass"),
    ("fail", False): Headline("Fail", "fail"),
    ("too few images", True): Headline("Too few images to tell", "doubt"),
    ("too few images", False): Headline("Over budget, with too few images to tell", "fail"),
    (None, True): Headline("Within budget as measured", "doubt"),
    (None, False): Headline("Over budget as measured", "fail"),
}


def headline(result: BenchResult) -> Headline:
    """Its tone is `fail` exactly when `bench` exits with 1."""
    words, tone = _standing(result)
    if result.simulated and result.within_budget is not None:
        words += ", in simulation"
    if tone != "fail" and (losers := list(proven_class_losses(result))):
        words, tone = f"{words}; a proven loss in {abridged(losers, 3)}", "doubt"
    whole_change = result.changes.get(result.judged or "", Change()).value
    if result.resized and whole_change is not None:
        size = f"{result.input.height}×{result.input.width}"
        words = f"{signed(whole_change)} mAP from the source model in all. At {size}: {words}"
        if tone == "pass" and -whole_change > result.max_drop:
            tone = "doubt"
    return Headline(words, tone)


def _standing(result: BenchResult) -> Headline:
    if result.parity != "fail" and (missed := missed_gates(result.gates)):
        return missed
    if by_parity := _PARITY_HEADLINES.get((result.parity, result.within_budget)):
        return by_parity
    accuracy = "parity means nothing here" if result.dataset else "accuracy not scored"
    if result.gates:
        return Headline(f"Gates passed, {accuracy}", "pass")
    return Headline(f"Timed, {accuracy}", "plain")


def missed_gates(gates: Sequence[Gate]) -> Headline | None:
    flags = dict.fromkeys(gate.flag for gate in gates if not gate.passed)
    return Headline(f"Fail: missed {' and '.join(flags)}", "fail") if flags else None


def proven_class_losses(result: BenchResult) -> dict[str, Change]:
    """The classes whose whole interval lies beyond the budget, the worst first.

    A loss that is merely above zero would not do: of 80 sound classes, about two would show one by chance.
    """
    comparison = result.comparisons.get(result.judged or "")
    changes = {name: own["map"] for name, own in comparison.classes.items()} if comparison else {}
    proven = [name for name, change in changes.items() if change.high is not None and change.high < -result.max_drop]
    return {name: changes[name] for name in sorted(proven, key=lambda name: changes[name].value or 0)}


def title(result: BenchResult) -> str:
    return f"{result.model} on {result.machine.title}" + (f" ({result.label})" if result.label else "")


def tiles(result: BenchResult) -> dict[str, str]:
    """The key figures of the variant that the verdict is of, by caption."""
    name = result.subject
    figures = {}
    if accuracy := result.accuracies.get(name):
        if accuracy.objects:
            figures["mAP"] = str(number(accuracy.map))
            figures["mAP change"] = str(signed(result.changes[name].value))
    elif name in result.agreements and result.agreements[name].kept.value is not None:
        figures["Float boxes kept"] = f"{result.agreements[name].kept.value:.1f}%"
    if not result.judged_is_timed:
        return figures | {"Latency": "not timed"}
    timed = result.variants[0]
    figures["p50 latency"] = f"{timed.latency_ms.total.p50:.2f} ms"
    figures["p99 latency"] = f"{timed.latency_ms.total.p99:.2f} ms"
    figures["One stream"] = f"{rate(timed.latency_ms.fps)} FPS"
    if timed.peak_memory_mib:
        figures["Peak memory"] = f"{timed.peak_memory_mib:.0f} MiB"
    return figures


def setting(result: BenchResult) -> dict[str, str]:
    machine, size = result.machine, result.input
    memory = f", {machine.memory_mib / 1024:.1f} GiB" if machine.memory_mib else ""
    threads = sorted({variant.threads for variant in result.variants if variant.threads})
    tiling = f", tiles of {result.tile} px" if result.tile else ""
    busy = result.busy_percent
    facts = {
        "Machine": f"{machine.title}, {counted(machine.cores, 'core')}{memory}, {machine.system}",
        "Power mode": machine.power_mode or "unavailable",
        "Other work": None if busy is None else f"{busy:.0f}% of the cores during the timing",
        "Threads": f"up to {' or '.join(map(str, threads))}" if threads else None,
        "Input": f"{size.height}×{size.width}, batch {size.batch}{tiling}",
        "Frames": result.frames,
        "Data": f"{result.dataset.name}, digest {result.dataset.digest[:16]}" if result.dataset else None,
        "Versions": ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
        "Weights": f"from {result.origin.name}; licence: {result.origin.licence}",
        "Bundle hash": result.bundle_digest,
        "Recipe": result.build.recipe if result.build else None,
        "Command": result.command,
        "Measured": result.created,
    }
    return {name: fact for name, fact in facts.items() if fact}


def warnings(result: BenchResult) -> list[str]:
    losses = [
        f"{name} lost {-(change.value or 0):.1f} points of AP (95% interval of the change: {interval(change)})"
        for name, change in proven_class_losses(result).items()
    ]
    return ([f"{abridged(losses, 5)}."] if losses else []) + result.warnings


def notes(result: BenchResult) -> list[str]:
    """Without the backticks that set off a command on a terminal."""
    return [note.replace("`", "") for note in result.notes]


def remarks(result: BenchResult) -> list[str]:
    """The gates, warnings and notes, a sentence each."""
    return gate_remarks(result.gates) + [f"Warning: {warning}" for warning in warnings(result)] + notes(result)


def gate_remarks(gates: Sequence[Gate]) -> list[str]:
    return [f"{'Met' if gate.passed else 'Missed'} {gate.option}: {gate.detail}." for gate in gates]


def built_models(result: BenchResult) -> Table | None:
    if not result.build:
        return None
    rows: list[Row] = [
        [
            model.name,
            "ships" if model.ships else "rejected" if model.objection else "not chosen",
            model.input,
            number(model.parameters / 1e6, digits=2),
            number(model.gflops, digits=2),
            number(model.map),
            model.variant or "–",
            number(model.deployed_map),
            number(model.latency_ms, digits=2),
            number(model.speedup, digits=2),
        ]
        for model in result.build.models
    ]
    basis = f" The speed-up is {result.build.speed_basis}." if result.build.speed_basis else ""
    size_headings = ["Input", "Parameters, M", "GFLOPs", "Float mAP", "Variant"]
    return Table(
        title="The models that were built",
        caption=f"From the recipe {result.build.recipe}. mAP is on the validation images.{basis} "
        "Build again with --ship MODEL to deploy another.",
        headings=["Model", "Choice", *size_headings, "mAP", "p50 ms", "Speed-up"],
        rows=rows,
        minor=size_headings,
    )


def tables(result: BenchResult, brief: bool = False) -> list[Table]:
    """For the formats that have no charts. A terminal gets the `brief` set."""
    found = [
        speed_tables.latency(result),
        speed_tables.stage_medians(result) if brief else speed_tables.stage_percentiles(result),
        speed_tables.resources(result),
        speed_tables.sensors(result),
        speed_tables.soak(result),
        built_models(result),
        parity_tables.accuracy(result),
        parity_tables.losses(result),
    ]
    if not brief:
        found += [parity_tables.changes(result), parity_tables.classes(result)]
    found.append(parity_tables.agreement(result))
    if result.diagnosis and not brief:
        found += diagnosis_tables.tables(result.diagnosis, result.accuracies[result.subject])
    return [table for table in found if table]
