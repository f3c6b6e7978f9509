"""`edgedet predict`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgedet.core.class_names import known_spellings
from edgedet.core.errors import EdgedetError, abridged, parameter, unknown_name
from edgedet.core.outputs import numbered_output_folder, output_folder
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE, check_threshold
from edgedet.data.dataset import Dataset
from edgedet.data.formats.writers import WRITERS, Destination, OutputIds
from edgedet.data.frames import find_media
from edgedet.workflows.shared.detecting import FileDetector
from edgedet.workflows.shared.models import RunOptions, is_model, open_pipeline, stored_thresholds


@dataclass(frozen=True)
class PredictOptions:
    """`formats` are written besides JSON Lines, under the ids of `dataset` if there is one."""

    score: float = DEFAULT_SCORE
    thresholds: bool = False  # whether the bundle's stored ones replace `score`, for the classes that have one
    iou: float = DEFAULT_IOU
    annotate: bool = True
    overwrite: bool = False
    formats: Sequence[str] = ()
    dataset: Dataset | None = None
    classes: Sequence[str] | None = None


def predict(model: Path, source: Path, out: Path | None, run: RunOptions, options: PredictOptions) -> dict[str, Any]:
    """Write a record per image or frame, and annotated copies. In a folder, unreadable files are listed as skipped."""
    check_threshold("score", options.score)
    check_threshold("iou", options.iou)
    formats = _formats(options)
    if is_model(source) and not is_model(model):
        raise EdgedetError(f"{source} is a model, and {model} is not: give the model first, and then what to detect in")
    by_class = stored_thresholds(model) if options.thresholds else {}
    if out and source.resolve().is_relative_to(out.resolve()):
        raise EdgedetError(f"{source} lies inside the output folder: choose another {parameter('out')}")
    claim = output_folder(out, "predict", options.overwrite) if out else numbered_output_folder("predict", "predict")
    with claim as output, ExitStack() as stack:
        files, passed_over = find_media(source)
        sources = _sources(files, source, output.path)
        pipeline, runner = open_pipeline(model, run)
        stack.enter_context(closing(pipeline))
        model_names = pipeline.contract.class_names
        wanted = known_spellings(options.classes or model_names, model_names, kind="class of the model")
        ids = OutputIds.of_classes(model_names)
        if options.dataset:
            ids = OutputIds.of_dataset(options.dataset, wanted, list(sources.values()))
        destination = Destination(output.staging, ids, sources)
        writers = [stack.enter_context(WRITERS[name](destination)) for name in formats]
        copies = output.staging if options.annotate else None
        scores = {name: by_class.get(name, options.score) for name in wanted}
        detector = FileDetector(pipeline, scores=scores, iou=options.iou, copies=copies)

        objects: Counter[str] = Counter()
        frames = 0
        for record in stack.enter_context(closing(detector.records(sources))):
            for write in writers:
                write(record)
            objects.update(found["class"] for found in record["detections"])
            frames += 1
        if not frames:
            raise EdgedetError(detector.skipped[0])
    notes = passed_over + _left_out(ids, objects, len(sources))
    if detector.scaled_by_own_range:
        notes.append(
            "The model has no pixel range, so each 16-bit frame was scaled by its own: "
            f"for one scaling in all, export it with such frames as {parameter('data')}"
        )
    return {
        "out": str(output.path),
        "runner": runner,
        "frames": frames,
        "objects": dict(objects.most_common()),
        "skipped": detector.skipped,
        "notes": notes,
    }


def _formats(options: PredictOptions) -> list[str]:
    for name in options.formats:
        if name not in WRITERS:
            raise unknown_name("format", name, WRITERS)
    if options.dataset and not set(options.formats) - {"jsonl", "csv"}:
        raise EdgedetError(
            f"{parameter('data')} gives the ids for COCO and YOLO files: "
            f"add {parameter('formats', 'coco')} or {parameter('formats', 'yolo')}"
        )
    return list(dict.fromkeys(["jsonl", *options.formats]))


def _sources(files: Sequence[Path], source: Path, out: Path) -> dict[str, Path]:
    """The files to read, by their names in the output."""
    out, root = out.resolve(), source if source.is_dir() else source.parent
    files = [file for file in files if not file.resolve().is_relative_to(out)]
    if not files:
        raise EdgedetError(f"{source} holds only earlier output: check the path")
    return {file.relative_to(root).as_posix(): file for file in files}


def _left_out(ids: OutputIds, objects: Counter[str], files: int) -> list[str]:
    notes = []
    if lacking := [name for name in objects if name not in ids.name_of]:
        notes.append(f"The dataset has no id for {abridged(lacking)}, so its formats leave those detections out")
    if ids.image_ids is not None and (unlisted := files - len(ids.image_ids)):
        notes.append(f"The dataset does not list {unlisted} of the {files} files, so COCO output leaves them out")
    return notes
