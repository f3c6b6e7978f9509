"""The commands that measure a bundle and report on it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgedet.cli import options as o
from edgedet.cli import output
from edgedet.cli.output import Document


def bench(
    bundle: o.BundlePath,
    data: o.OptionalData = None,
    source: Annotated[Path | None, Option(help="A video or images to time on. Default: the data's images.")] = None,
    classes: o.Classes = None,
    out: Annotated[Path | None, Option(help="A folder for result.json and report.html.")] = None,
    backend: Annotated[str | None, Option(help="Measure only this back end.")] = None,
    precision: Annotated[str | None, Option(help="Measure only this precision.")] = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Measure a bundle's latency, FPS and mAP parity on this machine."""
    from edgedet.workflows.bench import REPORT, bench

    def show(result: Document) -> None:
        show_bench(result)
        if out:
            print(f"Report: {out / REPORT}")

    result = bench(bundle, o.dataset_of(data, classes) if data else None, source, out, overwrite, backend, precision)
    output.finish(result.model_dump(mode="json"), as_json, show, missed=result.within_budget is False)


def report(
    results: Annotated[list[Path], Argument(help="result.json files, or the folders that hold them.")],
    out: o.Out = Path("report.html"),
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Write one page comparing bench results."""
    from edgedet.workflows.bench import report

    report(results, out, overwrite)
    output.finish({"report": str(out)}, as_json, lambda _: print(f"Report: {out}"))


def show_bench(result: Document) -> None:
    from edgedet.bench.result import Machine, Telemetry

    print(f"{result['model']} on {Machine(**result['machine']).title}: milliseconds on {result['frames']}\n")
    rows = []
    for variant in result["variants"]:
        timing = variant["latency_ms"]
        stages = [timing[stage]["p50"] for stage in ("preprocess", "inference", "postprocess")]
        rows.append(
            [
                variant["name"],
                *(timing["total"][key] for key in ("p50", "p90", "p99")),
                round(timing["fps"]),
                *stages,
            ]
        )
    output.table(["Variant", "p50", "p90", "p99", "FPS", "Pre", "Inference", "Post"], rows, digits=2)
    sensed = {variant["name"]: Telemetry(**variant["telemetry"]).described() for variant in result["variants"]}
    if all(words == Telemetry().described() for words in sensed.values()):
        print("Power, temperature, clocks and throttling: unavailable\n")
    else:
        output.table(["Variant", *Telemetry().described()], ([name, *words.values()] for name, words in sensed.items()))
    if result["stages"]:
        measured = {variant["name"]: variant["accuracy"] for variant in result["variants"]}
        output.show_accuracies(result["stages"] | measured | result["simulated"])
    print(*result["notes"], result["verdict"], sep="\n")
