"""The commands that run and measure models. With a bundle, none needs PyTorch."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgedet import api
from edgedet.cli import options as o
from edgedet.cli import output
from edgedet.cli.output import Document
from edgedet.core.errors import EdgedetError
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE

_SOURCES = (
    "RTSP or HTTP URLs, USB cameras (0, /dev/video0), csi:0, GStreamer pipelines or video files. "
    "Default: the config's cameras."
)


def evaluate(
    model: o.Model,
    data: o.Data,
    classes: o.Classes = None,
    class_map: o.ClassMap = None,
    split: Annotated[str, Option(metavar="NAME", help="The split to score: train, val or test.")] = "val",
    protocol: Annotated[str, Option(metavar="NAME", help="The rules of scoring: coco or visdrone.")] = "coco",
    iou: o.Iou = DEFAULT_IOU,
    tile: o.Tile = None,
    imgsz: o.InputSize = None,
    backend: o.Backend = None,
    precision: o.Precision = None,
    device: o.Device = None,
    layout: o.Layout = None,
    names: o.Names = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="A folder for result.json and a page on where the model fails.")
    ] = None,
    score: o.WorkingScore = DEFAULT_SCORE,
    thresholds: o.Thresholds = False,
    min_map: o.MinMap = None,
    min_recall: o.MinRecall = None,
    min_precision: o.MinPrecision = None,
    suggest: Annotated[
        str | None, Option(metavar="GOAL", help="Suggest a threshold for each class: f1, recall=95 or precision=90.")
    ] = None,
    save_thresholds: Annotated[
        bool, Option("--save-thresholds", help="Store the suggested thresholds in the bundle.")
    ] = False,
    pictures: o.Pictures = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Measure how accurate a model is, and where it fails."""
    result = api.evaluate(
        model,
        data=data,
        classes=classes,
        class_map=o.class_map_of(class_map),
        split=split,
        protocol=protocol,
        iou=iou,
        tile=tile,
        imgsz=imgsz,
        backend=backend,
        precision=precision,
        device=device,
        layout=layout,
        names=names,
        out=out,
        score=score,
        thresholds=thresholds,
        min_map=min_map,
        min_recall=o.limits_of(min_recall),
        min_precision=o.limits_of(min_precision),
        suggest=suggest,
        save_thresholds=save_thresholds,
        pictures=pictures,
        overwrite=overwrite,
    )

    def show(document: Document) -> None:
        from edgedet.bench.report import diagnosis_tables, evaluation, summary

        output.show_classes(document)
        if not result.objects:
            print("This split has no objects of the model's classes, so there is no AP.")
        height, width = result.input
        output.show_accuracies({f"{result.runner} at {height}×{width}": document})
        if suggested := diagnosis_tables.suggestion(result):
            print(f"\n{suggested.title}. {suggested.caption}\n")
            if suggested.rows:
                output.table(suggested.headings, suggested.rows)
        headline = f"{evaluation.headline(result).words}. " if result.gates else ""
        print(*summary.gate_remarks(result.gates), headline + result.verdict, sep="\n")
        if out:
            print(f"Report: {out / 'report.html'}")

    output.finish(result.model_dump(mode="json"), as_json, show, missed=result.missed)


def predict(
    model: o.Model,
    source: Annotated[Path, Argument(metavar="SOURCE", help="An image, a video, or a folder of them.")],
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="The folder to write to. Default: a new folder under runs.")
    ] = None,
    score: Annotated[float, Option(metavar="SCORE", help="The least score to report.")] = DEFAULT_SCORE,
    thresholds: o.Thresholds = False,
    iou: o.Iou = DEFAULT_IOU,
    annotate: Annotated[bool, Option(help="Write copies with the boxes drawn.")] = True,
    formats: Annotated[
        list[str] | None,
        Option("--format", metavar="A,B", help="Also write coco, yolo, yolo-scores or csv. Repeatable."),
    ] = None,
    data: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A dataset whose ids the COCO and YOLO files should use.")
    ] = None,
    classes: o.Classes = None,
    class_map: o.ClassMap = None,
    tile: o.Tile = None,
    imgsz: o.InputSize = None,
    backend: o.Backend = None,
    precision: o.Precision = None,
    device: o.Device = None,
    layout: o.Layout = None,
    names: o.Names = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Detect objects in images and videos."""
    from edgedet.core.media.folders import DETECTIONS
    from edgedet.workflows.predict import PredictOptions, predict
    from edgedet.workflows.shared.inputs import class_list, open_dataset
    from edgedet.workflows.shared.models import OnnxHints, RunOptions

    if class_map and not data:
        raise EdgedetError("--class-map renames the classes of a dataset: give --data")
    run = RunOptions(
        backend=backend, precision=precision, imgsz=imgsz, device=device, tile=tile, hints=OnnxHints(layout, names)
    )
    options = PredictOptions(
        score=score,
        thresholds=thresholds,
        iou=iou,
        annotate=annotate,
        overwrite=overwrite,
        formats=o.split_at_commas(formats) or [],
        dataset=open_dataset(data, class_map=o.class_map_of(class_map)) if data else None,
        classes=class_list(classes),
    )
    summary = predict(model, source, out, run, options)
    if as_json:
        _print_with_results(summary, Path(summary["out"], DETECTIONS))
    else:
        _show_predictions(summary)
    if skipped := summary["skipped"]:
        for problem in skipped[1:]:
            print(problem, file=sys.stderr)
        raise EdgedetError(f"{skipped[0]}. All that could be read is in {summary['out']}")


def _print_with_results(summary: Document, records: Path) -> None:
    """The summary as JSON, with a JSON Lines file under `results`. A long video's records need not fit in memory."""
    print(json.dumps(summary, indent=1).removesuffix("\n}") + ',\n "results": [', end="")
    with records.open(encoding="utf-8") as lines:
        for number, line in enumerate(lines):
            print(",\n " if number else "\n ", line.rstrip(), end="")
    print("\n ]\n}")


def _show_predictions(summary: Document) -> None:
    if summary["objects"]:
        output.table(["Class", "Detections"], summary["objects"].items())
    for note in summary["notes"]:
        print(note)
    count = sum(summary["objects"].values())
    print(f"Images and frames: {summary['frames']}; detections with {summary['runner']}: {count}; in {summary['out']}")


def watch(
    bundle: o.BundlePath,
    sources: Annotated[list[str] | None, Argument(metavar="[SOURCE]...", help=_SOURCES)] = None,
    jsonl: Annotated[Path | None, Option(metavar="FILE", help="Write a record for each frame; - prints them.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="YAML: cameras, zones, rules and outputs.")] = None,
    http: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve a preview, metrics and health. Default host: loopback.")
    ] = None,
    video: Annotated[bool, Option("--video", help="Record annotated video in the storage folder.")] = False,
    track: Annotated[bool, Option("--track", help="Number the objects from frame to frame.")] = False,
    score: Annotated[
        float | None, Option(metavar="SCORE", help=f"The least score to report. Default: {DEFAULT_SCORE}.")
    ] = None,
    iou: Annotated[
        float | None, Option(metavar="IOU", help=f"The overlap above which NMS drops a box. Default: {DEFAULT_IOU}.")
    ] = None,
    tile: o.Tile = None,
    backend: o.Backend = None,
    precision: o.Precision = None,
    thresholds: o.Thresholds = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Play the config on a recording, list its events, and send and store nothing.")
    ] = False,
    camera: Annotated[
        str | None, Option(metavar="NAME", help="In a dry run, the camera that made the recording. Default: each.")
    ] = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Watch cameras or video files for objects and events."""
    from edgedet.core.files import from_system
    from edgedet.workflows.watch import watch

    printing = str(jsonl) in ("-", "/dev/stdout")
    if printing and as_json:
        raise EdgedetError(f"--jsonl {jsonl} and --json both need standard output: choose one")
    options = {
        "jsonl": jsonl,
        "http": http,
        "video": video or None,
        "track": track or None,
        "overwrite": overwrite or None,
        "thresholds": thresholds or None,
        "dry_run": dry_run or None,
        "camera": camera,
        "score": score,
        "iou": iou,
        "tile": tile,
        "backend": backend,
        "precision": precision,
    }
    given = {key: value for key, value in options.items() if value is not None}
    status, undelivered = watch(bundle, [from_system(source) for source in sources or []], config, given)
    with redirect_stdout(sys.stderr if printing else sys.stdout):
        output.finish(status, as_json, _show_status)
    if undelivered:
        raise EdgedetError("; ".join(undelivered))


def _show_status(status: Document) -> None:
    rows = ([s["name"], s["decoded"], s["detected"], s["detected"] / status["seconds"]] for s in status["sources"])
    output.table(["Source", "Frames", "Detected", "FPS"], rows)
    for counts, headings in ((status["objects"], ["Class", "Detections"]), (status["events"], ["Rule", "Events"])):
        if counts:
            output.table(headings, sorted(counts.items(), key=lambda item: -item[1]))
    if status["crossings"]:
        crossings = (
            [camera, rule, totals["in"], totals["out"]]
            for camera, rules in status["crossings"].items()
            for rule, totals in rules.items()
        )
        output.table(["Source", "Rule", "In", "Out"], crossings)
    if status.get("fired"):
        keys = "seconds", "source", "rule", "type", "class", "track"
        events = ([*(event[key] for key in keys), _event_details(event)] for event in status["fired"])
        output.table([*(key.title() for key in keys), "Details"], events)
    for part in status["outputs"]:
        if part["waiting"] or part["dropped"] or part["problem"]:
            problem = f"; {part['problem']}" if part["problem"] else ""
            print(f"The {part['name']} output: {part['waiting']} still waiting, {part['dropped']} dropped{problem}")
    print(f"Frames with {status['runner']}: {status['frames']} in {status['seconds']:.1f} s")


def _event_details(event: Document) -> str:
    if event["type"] == "crossing":
        return f"went {event['direction']}"
    if event["type"] == "end":
        return f"{event['reason']} after {event['stayed']:.1f} s"
    return f"{event['count']} objects" if "count" in event else ""


def engine(
    bundle: o.BundlePath,
    backend: Annotated[str, Option(metavar="NAME", help="tensorrt or tensorrt-dla.")] = "tensorrt",
    precision: Annotated[
        str | None, Option(metavar="NAME", help="int8, fp16 or fp32. Default: each that the bundle has.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Build a bundle's TensorRT engines ahead of their first use."""
    from edgedet.workflows.engine import build_engines

    def show(summary: Document) -> None:
        output.table(
            ["Variant", "Seconds", "File"], ([e["variant"], e["seconds"], e["file"]] for e in summary["engines"])
        )
        print(f"Fastest here: {summary['fastest']}")

    output.finish(build_engines(bundle, backend, precision), as_json, show)


def profile(
    bundle: o.BundlePath,
    out: Annotated[Path, Option(metavar="FILE", help="The JSON file to write.")],
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Time layers on this device, to prune for it on another machine."""
    from edgedet.workflows.profile import profile

    def show(table: Document) -> None:
        print(f"{len(table['probes'])} layer timings with {table['backend']}-{table['precision']}: {out}")

    output.finish(profile(bundle, out, overwrite).model_dump(mode="json"), as_json, show)
