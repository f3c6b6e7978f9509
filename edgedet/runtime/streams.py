"""Gets through many images sooner than one pipeline does, by running two side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from queue import SimpleQueue

import numpy as np

from edgedet.core.bundle import Bundle, Variant
from edgedet.core.detections import Detections
from edgedet.core.parallel import mapped, usable_cores
from edgedet.runtime.backends.table import runs_on_this_cpu
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.selection import open_variant

_STREAMS = 2
_LEAST_IMAGES = 100  # on fewer, loading a graph again takes longer than it saves


class ParallelPipeline(Pipeline):
    """`detect` hands each image to whichever of some like pipelines is idle, and keeps the images' order.

    One image's decoding and NMS, which use a single core, then overlap another's inference. Several threads may call
    `detect` at once.
    """

    def __init__(self, streams: Sequence[Pipeline]) -> None:
        first = streams[0]
        super().__init__(first.session, first.contract, tile=first.tile, output_form=first.output_form)
        self._streams = [stream.with_tile(None) for stream in streams]
        self._idle: SimpleQueue[Pipeline] = SimpleQueue()
        for stream in self._streams:
            self._idle.put(stream)

    def close(self) -> None:
        for stream in self._streams:
            stream.close()

    def _detect_whole(
        self, images: Iterable[np.ndarray], score: float, iou: float, limit: int | None
    ) -> Iterator[Detections]:
        def detect_one(image: np.ndarray) -> Detections:
            stream = self._idle.get()
            try:
                (found,) = stream.detect([image], score, iou, limit)
                return found
            finally:
                self._idle.put(stream)

        with closing(mapped(detect_one, images, workers=len(self._streams))) as results:
            yield from results


def open_streams(open_pipeline: Callable[[int | None], Pipeline], images: int, batch: int) -> Pipeline:
    """A pipeline on the CPU for scoring that many `images`. `open_pipeline` takes its threads, or None for all."""
    if not _are_worth_opening(images, batch):
        return open_pipeline(None)
    return _side_by_side(open_pipeline)


def suits_streams(bundle: Bundle, variant: Variant, images: int) -> bool:
    """False where one pipeline should run a variant: on an accelerator, with limited threads, and for few images."""
    batch = bundle.manifest.contract.input.batch
    return runs_on_this_cpu(variant.backend) and not variant.threads and _are_worth_opening(images, batch)


def open_variant_streams(bundle: Bundle, variant: Variant, tile: int | None) -> Pipeline:
    return _side_by_side(lambda threads: open_variant(bundle, variant, threads=threads, tile=tile))


def _side_by_side(open_pipeline: Callable[[int | None], Pipeline]) -> Pipeline:
    return ParallelPipeline([open_pipeline(usable_cores() // _STREAMS) for _ in range(_STREAMS)])


def _are_worth_opening(images: int, batch: int) -> bool:
    return usable_cores() >= _STREAMS and images >= _LEAST_IMAGES and batch == 1
