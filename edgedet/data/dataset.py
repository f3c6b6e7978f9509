"""The one dataset type that every format is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgedet.core import boxes
from edgedet.core.errors import EdgedetError, abridged, unknown_name
from edgedet.data.problems import Problems

_ROUNDING = 1.0  # pixels by which a box may overhang and not count as clipped


class CocoIds(NamedTuple):
    """What a COCO file calls an image, and each class by its name."""

    image: Any
    categories: Mapping[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its labels, in the pixels of the upright image.

    A `crowd` box marks a group, or a doubtful object, of its class: it is not a target, and detections on
    it are not errors. `ignore_xyxy` regions do the same for every class. `areas` sets each object's size bin.
    """

    path: Path
    width: int
    height: int
    xyxy: np.ndarray
    class_ids: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray
    ignore_xyxy: np.ndarray
    dropped: int = 0  # boxes that had no area inside the image
    clipped: int = 0  # boxes that lay partly outside it
    coco_ids: CocoIds | None = None

    @classmethod
    def create(
        cls,
        path: Path,
        size: tuple[int, int],
        xyxy: np.ndarray,
        class_ids: Sequence[int] | np.ndarray,
        crowd: Sequence[bool] | np.ndarray | None = None,
        areas: Sequence[float] | np.ndarray | None = None,
        ignore_xyxy: np.ndarray | None = None,
        coco_ids: CocoIds | None = None,
    ) -> "Sample":
        """Clip the boxes to the (width, height) `size` and drop those left empty."""
        xyxy = xyxy.reshape(-1, 4)
        clipped = boxes.clip(xyxy, *size).astype(np.float32)
        whole = has_area(clipped)
        sample = cls(
            path,
            *size,
            clipped,
            np.asarray(class_ids, np.int64),
            np.zeros(len(clipped), bool) if crowd is None else np.asarray(crowd, bool),
            boxes.areas(clipped) if areas is None else np.asarray(areas, np.float32),
            _NO_BOXES if ignore_xyxy is None else boxes.clip(ignore_xyxy, *size).astype(np.float32),
            clipped=int(np.count_nonzero(overhangs(xyxy, clipped) & whole)),
            coco_ids=coco_ids,
        )
        return sample if whole.all() else replace(sample.select(whole), dropped=int((~whole).sum()))

    def select(self, rows: np.ndarray) -> "Sample":
        return replace(
            self,
            xyxy=self.xyxy[rows],
            class_ids=self.class_ids[rows],
            crowd=self.crowd[rows],
            areas=self.areas[rows],
        )


_NO_BOXES = np.empty((0, 4), np.float32)


def class_counts(samples: Sequence[Sample], classes: int) -> np.ndarray:
    """How many objects of each class there are, crowds aside."""
    class_ids = [np.empty(0, np.int64), *(sample.class_ids[~sample.crowd] for sample in samples)]
    return np.bincount(np.concatenate(class_ids), minlength=classes)


def has_area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2] > xyxy[:, 0]) & (xyxy[:, 3] > xyxy[:, 1])


def overhangs(xyxy: np.ndarray, clipped: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(xyxy - clipped) > _ROUNDING).any(axis=1))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples by split name: `train`, `val` and `test`."""

    path: Path
    format: str
    class_names: list[str]
    splits: dict[str, list[Sample]]
    notes: list[str] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)

    @property
    def samples(self) -> list[Sample]:
        """Those of every split."""
        return [sample for split in self.splits.values() for sample in split]

    @property
    def name(self) -> str:
        """For reports: the folder's name, or an annotation file's."""
        path = self.path.resolve()
        return path.parent.name if path.stem in ("data", "dataset") and path.is_file() else path.stem

    def split(self, name: str) -> list[Sample]:
        if not self.splits.get(name):
            raise EdgedetError(
                f"{self.path} has no {name} images, only {abridged(self.splits)}: "
                "give a dataset that has them, or for COCO the folder of all its files"
            )
        return self.splits[name]

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """Only these of the dataset's classes, numbered in the given order."""
        for name in names:
            if name not in self.class_names:
                raise unknown_name(f"class of {self.path}", name, self.class_names)
        return self._renumbered(names)

    def for_model(self, model_names: Sequence[str]) -> "Dataset":
        """Labels numbered as a model's classes are. One list of names must include the other."""
        ours, theirs = set(self.class_names), set(model_names)
        if not (ours <= theirs or theirs <= ours):
            raise EdgedetError(
                f"the classes of {self.path} ({abridged(self.class_names)}) differ from the model's "
                f"({abridged(model_names)}): rename them to match, pick shared ones with --classes, or train on it"
            )
        return self._renumbered(model_names)

    def _renumbered(self, names: Sequence[str]) -> "Dataset":
        if list(names) == self.class_names:
            return self
        new_ids = np.array([names.index(name) if name in names else -1 for name in self.class_names])

        def renumber(sample: Sample) -> Sample:
            class_ids = new_ids[sample.class_ids]
            return replace(sample, class_ids=class_ids).select(class_ids >= 0)

        splits = {name: [renumber(sample) for sample in samples] for name, samples in self.splits.items()}
        return replace(self, class_names=list(names), splits=splits)
