"""Times bundles end to end, warm, taking turns so that a change in the machine's speed touches all alike."""

import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from edgedet.bench.isolation import isolated
from edgedet.bench.result import Latency, Telemetry, Timing
from edgedet.bench.sensors import find_sensors
from edgedet.bench.telemetry import Recorder
from edgedet.core.bundle import Bundle, Variant
from edgedet.core.images import read_image
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE
from edgedet.core.video import VIDEO_SUFFIXES, VideoFile
from edgedet.data.synthetic import scene
from edgedet.runtime.backends import BACKENDS
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.variants import open_variant

MOST_FRAMES = 48
_ROUNDS = 8
_WARM_UP_RUNS = 2


def time_variants(entries: Sequence[tuple[Bundle, Variant]], frames: Sequence[Path], seconds: float) -> list[Timing]:
    """Time each variant for about `seconds` on images or a video, or on generated frames if there are none."""
    return [timing for timing, _ in monitor_variants(entries, frames, seconds)]


def monitor_variants(
    entries: Sequence[tuple[Bundle, Variant]], frames: Sequence[Path], seconds: float
) -> list[tuple[Timing, Telemetry]]:
    """`time_variants`, with what the machine's sensors showed during each variant's turns."""
    stored = [(str(bundle.folder), variant.model_dump()) for bundle, variant in entries]
    answers = isolated(_time_here, stored, [str(path) for path in frames[:MOST_FRAMES]], seconds)
    return [(Timing.model_validate(timing), Telemetry.model_validate(telemetry)) for timing, telemetry in answers]


def _time_here(entries: list[tuple[str, Any]], sources: list[str], seconds: float) -> list[tuple[Any, Any]]:
    frames = list(islice(_frames([Path(source) for source in sources]), MOST_FRAMES))
    pipelines = [open_variant(Bundle.open(Path(folder)), Variant(**variant)) for folder, variant in entries]
    sensors = find_sensors(nvidia=any(BACKENDS[variant["backend"]].package == "tensorrt" for _, variant in entries))
    recorders = [Recorder(sensors) for _ in pipelines]
    streams = [cycle(frames) for _ in pipelines]
    rows: list[list[list[float]]] = [[] for _ in pipelines]
    for _ in range(_ROUNDS):
        for pipeline, stream, measured, recorder in zip(pipelines, streams, rows, recorders, strict=True):
            for _ in range(_WARM_UP_RUNS):
                _stage_ms(pipeline, stream)
            with recorder.turn():
                end = time.perf_counter() + seconds / _ROUNDS
                while time.perf_counter() < end:
                    measured.append(_stage_ms(pipeline, stream))
    return [
        (_summary(np.array(measured), pipeline.contract.input.batch).model_dump(), recorder.summary().model_dump())
        for pipeline, measured, recorder in zip(pipelines, rows, recorders, strict=True)
    ]


def _frames(sources: list[Path]) -> Iterator[np.ndarray]:
    for source in sources:
        yield from VideoFile(source) if source.suffix.lower() in VIDEO_SUFFIXES else [read_image(source)]
    if not sources:
        random = np.random.default_rng(0)
        yield from (scene(random, 720, 1280)[0] for _ in range(8))


def _stage_ms(pipeline: Pipeline, stream: Iterator[np.ndarray]) -> list[float]:
    frames = list(islice(stream, pipeline.contract.input.batch))
    start = time.perf_counter()
    placements = pipeline.prepare(frames)
    prepared = time.perf_counter()
    outputs = pipeline.backend.run()
    inferred = time.perf_counter()
    pipeline.finish(outputs, placements, DEFAULT_SCORE, DEFAULT_IOU)
    return [1000 * (prepared - start), 1000 * (inferred - prepared), 1000 * (time.perf_counter() - inferred)]


def _summary(stages: np.ndarray, batch: int) -> Timing:
    total = Latency.of(stages.sum(axis=1))
    before, during, after = (Latency.of(column) for column in stages.T)
    return Timing(
        runs=len(stages),
        fps=1000 * batch / total.mean,
        total=total,
        preprocess=before,
        inference=during,
        postprocess=after,
    )
