"""`edgedet predict`."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import count, tee
from pathlib import Path
from typing import Any

from edgedet.core.detections import Detections
from edgedet.core.drawing import annotate
from edgedet.core.errors import EdgedetError
from edgedet.core.files import check_output, staged_folder
from edgedet.core.images import IMAGE_SUFFIXES, read_image, write_image
from edgedet.core.progress import track
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE, check_thresholds
from edgedet.core.video import VIDEO_SUFFIXES, VideoFile, VideoWriter
from edgedet.data.frames import media_files
from edgedet.runtime.pipeline import Pipeline
from edgedet.workflows.models import RunOptions, open_pipeline

DETECTIONS = "detections.jsonl"


@dataclass(frozen=True)
class PredictOptions:
    score: float = DEFAULT_SCORE
    iou: float = DEFAULT_IOU
    annotate: bool = True
    overwrite: bool = False


def predict(model: Path, source: Path, out: Path | None, run: RunOptions, options: PredictOptions) -> dict[str, Any]:
    """Write a record per image or frame, and annotated copies. In a folder, unreadable files are listed as skipped."""
    check_thresholds(options.score, options.iou)
    out = out or next(path for n in count(1) if not (path := Path("runs", f"predict-{n}")).exists())
    check_output(out, options.overwrite, DETECTIONS)
    if source.resolve().is_relative_to(out.resolve()):
        raise EdgedetError(f"{source} lies inside the output folder: choose another --out")
    files = [file for file in media_files(source) if not file.resolve().is_relative_to(out.resolve())]
    pipeline, runner = open_pipeline(model, run)
    objects: Counter[str] = Counter()
    frames, skipped = 0, []
    with staged_folder(out) as folder, (folder / DETECTIONS).open("w", encoding="utf-8") as lines:
        for file in track(files, "Detecting") if len(files) > 1 else files:
            name = file.relative_to(source if source.is_dir() else source.parent)
            detect = _in_video if file.suffix.lower() in VIDEO_SUFFIXES else _in_image
            try:
                for record in detect(pipeline, file, folder / name, options):
                    lines.write(json.dumps({"source": name.as_posix(), **record}) + "\n")
                    objects.update(found["class"] for found in record["detections"])
                    frames += 1
            except EdgedetError as error:
                skipped.append(str(error))
        if not frames:
            raise EdgedetError(skipped[0] if skipped else f"{source} holds only earlier output: check the path")
    return {
        "out": str(out),
        "runner": runner,
        "frames": frames,
        "objects": dict(objects.most_common()),
        "skipped": skipped,
    }


def _in_image(pipeline: Pipeline, file: Path, copy: Path, options: PredictOptions) -> Iterator[dict[str, Any]]:
    image, names = read_image(file), pipeline.contract.class_names
    (found,) = pipeline.detect([image], options.score, options.iou)
    if options.annotate:
        write_image(_with_ending(copy, IMAGE_SUFFIXES - {".jfif"}, ".jpg"), annotate(image, found, names))
    yield _record(found, names, image.shape)


def _in_video(pipeline: Pipeline, file: Path, copy: Path, options: PredictOptions) -> Iterator[dict[str, Any]]:
    video, names = VideoFile(file), pipeline.contract.class_names
    frames, again = tee(video)
    with closing(VideoWriter(_with_ending(copy, frozenset({".mp4"}), ".mp4"), video.fps)) as writer:
        for index, (found, frame) in enumerate(
            zip(pipeline.detect(frames, options.score, options.iou), again, strict=True)
        ):
            if options.annotate:
                writer.write(annotate(frame, found, names))
            yield {"frame": index, **_record(found, names, frame.shape)}


def _with_ending(path: Path, writable: frozenset[str], fallback: str) -> Path:
    """The suffix is added, not swapped, so that `a.avi` and `a.mp4` keep separate copies."""
    return path if path.suffix.lower() in writable else path.with_name(path.name + fallback)


def _record(found: Detections, names: list[str], shape: tuple[int, ...]) -> dict[str, Any]:
    return {"width": shape[1], "height": shape[0], "detections": found.to_records(names)}
