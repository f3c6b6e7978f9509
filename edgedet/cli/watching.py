"""The command that watches cameras."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgedet.cli import options as o
from edgedet.cli import output
from edgedet.cli.output import Document
from edgedet.core.errors import EdgedetError
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE

_SOURCES = (
    "RTSP or HTTP URLs, USB cameras (0, /dev/video0), csi:0, GStreamer pipelines or video files. "
    "Default: the config's cameras."
)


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
    score: Annotated[float | None, Option(help=f"The least score to report. Default: {DEFAULT_SCORE}.")] = None,
    iou: Annotated[float | None, Option(help=f"NMS's overlap threshold. Default: {DEFAULT_IOU}.")] = None,
    tile: o.Tile = None,
    backend: o.Backend = None,
    precision: o.Precision = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Watch live cameras or video files, and report objects and events."""
    from edgedet.core.files import from_system
    from edgedet.workflows.watch import watch

    printing = str(jsonl) in ("-", "/dev/stdout")
    if printing and as_json:
        raise EdgedetError(f"--jsonl {jsonl} and --json both need standard output: choose one")
    host, _, port = (http or "").rpartition(":")
    options = {
        "jsonl": jsonl,
        "http": http and {"port": port, **({"host": host.strip("[]")} if host else {})},
        "video": video or None,
        "track": track or None,
        "overwrite": overwrite or None,
        "score": score,
        "iou": iou,
        "tile": tile,
        "backend": backend,
        "precision": precision,
    }
    given = {key: value for key, value in options.items() if value is not None}
    status = watch(bundle, [from_system(source) for source in sources or []], config, given)
    with redirect_stdout(sys.stderr if printing else sys.stdout):
        output.finish(status, as_json, _show)


def _show(status: Document) -> None:
    rows = ([s["name"], s["decoded"], s["detected"], s["detected"] / status["seconds"]] for s in status["sources"])
    output.table(["Source", "Frames", "Detected", "FPS"], rows)
    for counts, headings in ((status["objects"], ["Class", "Detections"]), (status["events"], ["Rule", "Events"])):
        if counts:
            output.table(headings, sorted(counts.items(), key=lambda item: -item[1]))
    for part in status["outputs"]:
        if part["waiting"] or part["dropped"]:
            print(f"The {part['name']} output: {part['waiting']} still waiting, {part['dropped']} dropped")
    print(f"Frames with {status['runner']}: {status['frames']} in {status['seconds']:.1f} s")
