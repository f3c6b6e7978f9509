"""From images to detections around any back end: the one path that everything scored or timed takes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from edgedet.core.contract import Contract
from edgedet.core.decode import make_decoder
from edgedet.core.detections import Detections
from edgedet.core.letterbox import Placement, letterbox
from edgedet.core.nms import suppress
from edgedet.runtime.backends import Backend


class Pipeline:
    """Not safe to share between threads: it reuses the back end's buffers."""

    def __init__(self, backend: Backend, contract: Contract) -> None:
        self.backend = backend
        self.contract = contract
        self.decode = make_decoder(contract)

    def prepare(self, images: Sequence[np.ndarray]) -> list[Placement]:
        """Letterbox up to a batch of BGR images into the back end's input."""
        enhance = self.contract.input.enhance
        return [letterbox(image, self.backend.input[slot], enhance) for slot, image in enumerate(images)]

    def finish(
        self,
        outputs: Sequence[np.ndarray],
        placements: Sequence[Placement],
        score: float,
        iou: float,
        limit: int | None = None,
    ) -> list[Detections]:
        """Decode, suppress and map back to source pixels."""
        results = []
        for slot, placement in enumerate(placements):
            found = self.decode([output[slot] for output in outputs], score)
            found = suppress(found, self.contract.nms, score, iou, limit)
            found = Detections(placement.to_source(found.xyxy), found.scores, found.class_ids)
            visible = (found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)
            results.append(found if visible.all() else found[visible])
        return results

    def detect(
        self, images: Iterable[np.ndarray], score: float, iou: float, limit: int | None = None
    ) -> Iterator[Detections]:
        """The detections of each image in turn, run a batch at a time. Those past a `limit` may be left out."""
        remaining = iter(images)
        while batch := list(islice(remaining, self.contract.input.batch)):
            placements = self.prepare(batch)
            yield from self.finish(self.backend.run(), placements, score, iou, limit)
