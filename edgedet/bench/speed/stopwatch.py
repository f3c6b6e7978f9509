"""A variant to time, the frames that it is timed on, and the clock around its stages."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from edgedet.core.bundle import Bundle, Variant
from edgedet.core.files import MIB
from edgedet.core.parallel import usable_cores
from edgedet.core.preprocess.letterbox import LetterboxFit
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE
from edgedet.data.frames import frames_of
from edgedet.data.synthetic import scene
from edgedet.runtime.backends.base import Backend, Lane
from edgedet.runtime.backends.table import BACKENDS
from edgedet.runtime.pipeline import Batch, Pipeline
from edgedet.runtime.selection import open_variant
from edgedet.runtime.streams import open_variant_streams, suits_streams

MOST_FRAMES = 48
_MOST_FRAME_BYTES = 64 * MIB  # 48 frames of 4K video would take 1.2 GB
_GENERATED_FRAMES = 8
_WARM_UP_RUNS = 2


@dataclass(frozen=True)
class TimedVariant:
    """Which variant to run, and how. It is small enough to send to the measuring process."""

    bundle: Bundle
    variant: Variant
    threads: int | None = None
    tile: int | None = None

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.variant.backend]

    @property
    def most_threads(self) -> int:
        return self.threads or self.variant.threads or usable_cores()

    @property
    def opener(self) -> Callable[[], Pipeline]:
        """`open`, in a form that another process can call without importing this module."""
        return partial(open_variant, self.bundle, self.variant, threads=self.threads, tile=self.tile)

    def open(self, threads: int | None = None) -> Pipeline:
        return open_variant(self.bundle, self.variant, threads=threads or self.threads, tile=self.tile)

    def open_to_score(self, images: int) -> Pipeline:
        """For the most images in a second, and not the least time for each."""
        if self.threads or not suits_streams(self.bundle, self.variant, images):
            return self.open()
        return open_variant_streams(self.bundle, self.variant, self.tile)


def load_frames(sources: Sequence[Path]) -> list[np.ndarray]:
    """The first frames of images and videos, as many as fit in a fixed amount of memory. With no sources, scenes."""
    if not sources:
        random = np.random.default_rng(0)
        return [scene(random, 720, 1280)[0] for _ in range(_GENERATED_FRAMES)]
    frames: list[np.ndarray] = []
    for source in sources:
        for frame in frames_of(source):
            frames.append(frame)
            if len(frames) == MOST_FRAMES or sum(held.nbytes for held in frames) + frame.nbytes > _MOST_FRAME_BYTES:
                return frames
    return frames


class Stopwatch(Pipeline):
    """Times `detect` itself, so that tiles and an accelerator's lanes work just as they do for `Detector`."""

    def __init__(self, pipeline: Pipeline, frames: Sequence[np.ndarray], score: float = DEFAULT_SCORE) -> None:
        super().__init__(
            pipeline.session,
            pipeline.contract,
            tile=pipeline.tile,
            output_form=pipeline.output_form,
            fallback=pipeline.fallback,
        )
        self._frames, self._score = cycle(frames), score
        self._preparing = self._running = 0.0

    def warm_up(self) -> None:
        for _ in range(_WARM_UP_RUNS):
            self._lap()

    def laps(self, seconds: float) -> np.ndarray:
        """Milliseconds of pre-processing, inference and post-processing, a row for each batch. There is always one."""
        end = time.perf_counter() + seconds
        rows = [self._lap()]
        while time.perf_counter() < end:
            rows.append(self._lap())
        return 1000 * np.array(rows)

    def _lap(self) -> tuple[float, float, float]:
        batch = list(islice(self._frames, self.contract.input.batch))
        self._preparing = self._running = 0.0
        start = time.perf_counter()
        list(self.detect(batch, self._score, DEFAULT_IOU))
        whole = time.perf_counter() - start
        return self._preparing, self._running - self._preparing, whole - self._running

    def prepare(self, images: Sequence[np.ndarray], lane: Lane | None = None) -> list[LetterboxFit]:
        start = time.perf_counter()
        fits = super().prepare(images, lane)
        self._preparing += time.perf_counter() - start
        return fits

    def _run(self, images: Iterator[np.ndarray], score: float) -> Iterator[Batch]:
        start = time.perf_counter()
        for batch in super()._run(images, score):
            self._running += time.perf_counter() - start
            yield batch
            start = time.perf_counter()
