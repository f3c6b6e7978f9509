"""Turns a network's raw outputs into scored candidate boxes, in float32 and in input pixels."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from edgedet.core import boxes
from edgedet.core.contract import Contract, GridOutput
from edgedet.core.detections import Detections

OBJECTNESS = 4  # its column in an anchor's row; the box comes before and the classes after
MAX_LOG_SCALE = 8.0  # keeps exp() finite; no box is 3,000 times its anchor
MAX_CANDIDATES = 30_000  # bounds NMS time at score thresholds near zero
_WORKING_SCORE = 0.05  # below this, thresholds serve evaluation, where the weakest candidates are noise

# Gives every box and class of one image's outputs that scores above a threshold.
Decoder = Callable[[Sequence[np.ndarray], float], Detections]
_Rows = tuple[np.ndarray, np.ndarray]  # logits and their priors


def make_decoder(contract: Contract) -> Decoder:
    if isinstance(contract.output, GridOutput):
        return GridDecoder(contract.output, contract.input.height, contract.input.width)
    return decode_regions


def decode_regions(outputs: Sequence[np.ndarray], score: float) -> Detections:
    xyxy, scores = outputs
    regions, class_ids = np.nonzero(scores > score)
    return Detections(xyxy[regions, class_ids], scores[regions, class_ids], class_ids)


class GridDecoder:
    """Decodes YOLO heads. Objectness is tested as a logit first, so only promising rows cost anything.

    It takes every level's logits, or a graph's own selection: the best rows of all levels, and their row numbers.
    """

    def __init__(self, spec: GridOutput, height: int, width: int) -> None:
        self._exponential = spec.size_coding == "exp"
        self._priors = []  # per level and row: x and y at sigmoid 0, their gain, and the anchor's size
        for level in spec.levels:
            shape = height // level.stride, width // level.stride, len(level.anchors)
            row, column, anchor = np.indices(shape).reshape(3, -1)
            origin = (np.column_stack([column, row]) - (level.xy_scale - 1) / 2) * level.stride
            gain = np.full(len(row), level.xy_scale * level.stride)
            self._priors.append(np.column_stack([origin, gain, np.array(level.anchors)[anchor]]).astype("f4"))
        self._all_priors = np.concatenate(self._priors)
        self._warned = False

    def __call__(self, outputs: Sequence[np.ndarray], score: float) -> Detections:
        threshold = math.log(max(score, 1e-9) / max(1 - score, 1e-9))
        selected = outputs[-1].dtype.kind == "i"
        picked = self._from_selection(outputs, threshold, score) if selected else self._from_levels(outputs, threshold)
        if not picked:
            return Detections.empty()
        logits, priors = (np.concatenate(parts) for parts in zip(*picked, strict=True))

        probabilities = 1 / (1 + np.exp(np.minimum(-logits, 80)))
        scores = (probabilities[:, OBJECTNESS + 1 :] * probabilities[:, OBJECTNESS, None]).ravel()
        (passed,) = (scores > score).nonzero()
        if len(passed) > MAX_CANDIDATES:
            passed = passed[np.argpartition(-scores[passed], MAX_CANDIDATES)[:MAX_CANDIDATES]]
        rows, class_ids = np.divmod(passed, len(scores) // len(logits))

        cxcywh = probabilities[:, :4]
        cxcywh[:, :2] = priors[:, :2] + cxcywh[:, :2] * priors[:, 2:3]
        growth = np.exp(np.minimum(logits[:, 2:4], MAX_LOG_SCALE)) if self._exponential else 4 * cxcywh[:, 2:] ** 2
        cxcywh[:, 2:] = growth * priors[:, 3:]
        return Detections(boxes.cxcywh_to_xyxy(cxcywh).take(rows, 0), scores[passed], class_ids)

    def _from_levels(self, outputs: Sequence[np.ndarray], threshold: float) -> list[_Rows]:
        picked = []
        for output, priors in zip(outputs, self._priors, strict=True):
            logits = output.reshape(len(priors), -1)
            (rows,) = (logits[:, OBJECTNESS] > threshold).nonzero()
            if len(rows):
                picked.append((logits.take(rows, 0), priors.take(rows, 0)))
        return picked

    def _from_selection(self, outputs: Sequence[np.ndarray], threshold: float, score: float) -> list[_Rows]:
        logits, numbers = outputs
        count = np.count_nonzero(logits[:, OBJECTNESS].astype(np.float32) > threshold)  # the best come first
        if count == len(numbers) < len(self._all_priors) and score >= _WORKING_SCORE and not self._warned:
            from edgedet.core.progress import note

            self._warned = True
            note(
                f"An image has more than the {count} candidates that this graph returns, so its weakest objects "
                "may be lost: raise the score threshold or the target's `candidates`, or cut the image into tiles"
            )
        return [(logits[:count].astype(np.float32), self._all_priors.take(numbers[:count], 0))] if count else []
