"""Seeded splits. They depend on file names alone, so they survive moving a dataset."""

import hashlib
import re
from collections.abc import Sequence

from edgedet.core.errors import EdgedetError
from edgedet.core.files import from_system
from edgedet.data.dataset import Sample

UNSPLIT = "all"
VALIDATION_SHARE = 0.2
TUNING_SHARE = 0.1
IMPORTED_TUNING_SHARE = 0.5  # a model that is not being trained needs the rest only for calibration
MOST_TUNING_IMAGES = 500
_SPLIT_WORDS = {"train": "train(ing|val)?", "val": "val(id|idation)?", "test": "test(ing)?"}


def split_named(*names: str) -> str:
    """The split that the first telling file or folder name stands for, as in `instances_val2017`."""
    for name in names:
        for split, word in _SPLIT_WORDS.items():
            if re.search(rf"(?<![a-z]){word}(?![a-z])", name.lower()):
                return split
    return UNSPLIT


def shuffled(samples: Sequence[Sample], purpose: str) -> list[Sample]:
    return sorted(samples, key=lambda s: hashlib.sha1(f"{purpose}/{from_system(s.path.name)!a}".encode()).digest())


def hold_out(
    samples: Sequence[Sample], share: float, purpose: str, most: int | None = None
) -> tuple[list[Sample], list[Sample]]:
    """The samples that remain, and those held out. Both keep their order."""
    count = min(max(1, round(share * len(samples))), most or len(samples))
    held = set(shuffled(samples, purpose)[:count])
    return [sample for sample in samples if sample not in held], [sample for sample in samples if sample in held]


def tuning_split(train: Sequence[Sample], imported: bool = False) -> tuple[list[Sample], list[Sample]]:
    """The images to fit or calibrate on, and those on which early stopping, pruning and INT8 are judged."""
    if len(train) < 2:
        raise EdgedetError("the dataset has one training image: add more")
    return hold_out(train, IMPORTED_TUNING_SHARE if imported else TUNING_SHARE, "tuning", MOST_TUNING_IMAGES)
