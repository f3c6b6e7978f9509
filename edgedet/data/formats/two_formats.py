"""Checks a folder that labels the same images in two formats, as after a conversion or `predict --format coco,yolo`.

Either will do while they agree. Once one has been corrected, nothing says which, and the other's boxes are wrong.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from edgedet.core.class_names import match_names
from edgedet.data.dataset import Dataset, Sample

# How far a conversion may move a side: VOC counts pixels from 1, and YOLO's fractions are rounded.
_SLACK_PIXELS, _SLACK_SHARE = 2, 0.005


def first_difference(dataset: Dataset, other: Dataset) -> tuple[Sample, Sample] | None:
    """An image that both label, but not alike, as each has it.

    A conversion may leave out classes, crowds and difficult objects, so only what both can hold is compared.
    """
    spellings = match_names(dataset.class_names, other.class_names)
    other_id = {dataset.class_names.index(ours): other.class_names.index(theirs) for ours, theirs in spellings.items()}
    own_id = {theirs: ours for ours, theirs in other_id.items()}
    counterparts = _labelled_by_name(other)
    for name, sample in _labelled_by_name(dataset).items():
        counterpart = counterparts.get(name)
        if counterpart and (_lacks_a_box(counterpart, sample, other_id) or _lacks_a_box(sample, counterpart, own_id)):
            return sample, counterpart
    return None


def _labelled_by_name(dataset: Dataset) -> dict[str, Sample]:
    """By name and not by path, as each format may have its own copy of an image. Shared names identify nothing."""
    uses = Counter(sample.path.name for sample in dataset.samples)
    return {sample.path.name: sample for sample in dataset.samples if sample.label_file and uses[sample.path.name] == 1}


def _lacks_a_box(sample: Sample, source: Sample, class_ids: Mapping[int, int]) -> bool:
    """Whether `source` has an object that `sample` does not. `class_ids` leads from the ids of one to the other's."""
    if (sample.width, sample.height) != (source.width, source.height):
        return False  # two different images of one name
    slack = max(_SLACK_PIXELS, _SLACK_SHARE * max(sample.width, sample.height))
    wanted_ids = np.array([class_ids.get(class_id, -1) for class_id in source.class_ids.tolist()], int)
    same_class = wanted_ids[:, None] == sample.class_ids
    same_place = (np.abs(source.xyxy[:, None] - sample.xyxy) <= slack).all(axis=2)
    is_compared = (wanted_ids >= 0) & ~source.crowd
    return bool((is_compared & ~(same_class & same_place).any(axis=1)).any())
