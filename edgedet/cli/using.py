"""The commands that run and measure models. With a bundle, none needs PyTorch."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgedet.cli import options as o
from edgedet.cli import output
from edgedet.cli.output import Document
from edgedet.core.errors import EdgedetError
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE


def evaluate(
    model: o.Model,
    data: o.Data,
    classes: o.Classes = None,
    split: Annotated[str, Option(help="train, val or test.")] = "val",
    protocol: Annotated[str, Option(help="coco or visdrone.")] = "coco",
    iou: o.Iou = DEFAULT_IOU,
    imgsz: o.InputSize = None,
    backend: o.Backend = None,
    precision: o.Precision = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Measure the mAP of a checkpoint or a bundle."""
    from edgedet.workflows.evaluate import evaluate
    from edgedet.workflows.models import RunOptions

    def show(result: Document) -> None:
        output.show_classes(result)
        if not result["objects"]:
            print("This split has no objects of the model's classes, so there is no AP.")
        output.show_accuracies({"{} at {}×{}".format(result["runner"], *result["input"]): result})

    run = RunOptions(backend, precision, imgsz, device)
    output.finish(evaluate(model, o.dataset_of(data, classes), run, split, protocol, iou), as_json, show)


def predict(
    model: o.Model,
    source: Annotated[Path, Argument(help="An image, a video, or a folder of them.")],
    out: Annotated[Path | None, Option(help="Where to write. Default: a new folder under runs.")] = None,
    score: Annotated[float, Option(help="The least score to report.")] = DEFAULT_SCORE,
    iou: o.Iou = DEFAULT_IOU,
    annotate: Annotated[bool, Option(help="Write copies with the boxes drawn.")] = True,
    imgsz: o.InputSize = None,
    backend: o.Backend = None,
    precision: o.Precision = None,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Detect objects in images and videos."""
    from edgedet.workflows.models import RunOptions
    from edgedet.workflows.predict import DETECTIONS, PredictOptions, predict

    def show(summary: Document) -> None:
        if summary["objects"]:
            output.table(["Class", "Detections"], summary["objects"].items())
        count = sum(summary["objects"].values())
        print(
            f"Images and frames: {summary['frames']}; detections with {summary['runner']}: {count}; in {summary['out']}"
        )

    run = RunOptions(backend, precision, imgsz, device)
    summary = predict(model, source, out, run, PredictOptions(score, iou, annotate, overwrite))
    if as_json:
        with Path(summary["out"], DETECTIONS).open(encoding="utf-8") as lines:
            summary["results"] = [json.loads(line) for line in lines]
    output.finish(summary, as_json, show)
    if skipped := summary["skipped"]:
        for problem in skipped[1:]:
            print(problem, file=sys.stderr)
        raise EdgedetError(f"{skipped[0]}. All that could be read is in {summary['out']}")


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
        output.show_bench(result)
        if out:
            print(f"Report: {out / REPORT}")

    result = bench(bundle, o.dataset_of(data, classes) if data else None, source, out, overwrite, backend, precision)
    output.finish(result.model_dump(mode="json"), as_json, show, missed=result.within_budget is False)


def engine(
    bundle: o.BundlePath,
    backend: Annotated[str, Option(help="tensorrt or tensorrt-dla.")] = "tensorrt",
    precision: Annotated[str | None, Option(help="int8, fp16 or fp32. Default: each that the bundle has.")] = None,
    as_json: o.Json = False,
) -> None:
    """Build a bundle's TensorRT engines now, rather than at first use."""
    from edgedet.workflows.engine import build_engines

    def show(summary: Document) -> None:
        output.table(
            ["Variant", "Seconds", "File"], ([e["variant"], e["seconds"], e["file"]] for e in summary["engines"])
        )
        print(f"Fastest here: {summary['fastest']}")

    output.finish(build_engines(bundle, backend, precision), as_json, show)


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


def profile(bundle: o.BundlePath, out: o.Out, overwrite: o.Overwrite = False, as_json: o.Json = False) -> None:
    """Measure the latency table that `prune` needs for this device."""
    from edgedet.workflows.profile import profile

    def show(table: Document) -> None:
        print(f"{len(table['probes'])} layer timings with {table['backend']}-{table['precision']}: {out}")

    output.finish(profile(bundle, out, overwrite).model_dump(mode="json"), as_json, show)
