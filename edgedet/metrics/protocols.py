"""The table of evaluation protocols."""

from collections.abc import Callable, Sequence

from edgedet.core.detections import Detections
from edgedet.data.dataset import Sample
from edgedet.metrics.accuracy import Accuracy
from edgedet.metrics.coco import coco_accuracy
from edgedet.metrics.visdrone import visdrone_accuracy

PROTOCOLS: dict[str, Callable[[Sequence[Sample], Sequence[Detections], Sequence[str]], Accuracy]] = {
    "coco": coco_accuracy,
    "visdrone": visdrone_accuracy,
}
