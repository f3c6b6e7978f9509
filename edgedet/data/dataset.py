"""The one dataset type that every format is read into, with its samples and the problems met in reading it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from edgedet.core import boxes
from edgedet.core.class_names import known_spellings, match_names
from edgedet.core.errors import EdgedetError, abridged, parameter
from edgedet.core.files import LineError

SPLITS = ("train", "val", "test")
_ROUNDING = 1.0  # pixels by which a box may overhang and not count as clipped
_NO_BOXES = np.empty((0, 4), np.float32)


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
    as_read: np.ndarray | None = None  # all the boxes as their file has them, if any was dropped or clipped
    coco_ids: CocoIds | None = None
    label_file: Path | None = None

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
        label_file: Path | None = None,
    ) -> "Sample":
        """Clip the boxes to the (width, height) `size` and drop those left empty."""
        width, height = size
        xyxy = xyxy.reshape(-1, 4)
        inside = boxes.clip(xyxy, width, height).astype(np.float32)
        visible = has_area(inside)
        dropped = len(visible) - int(np.count_nonzero(visible))
        clipped = int(np.count_nonzero(overhangs(xyxy, inside) & visible))
        sample = cls(
            path=path,
            width=width,
            height=height,
            xyxy=inside,
            class_ids=np.asarray(class_ids, np.int64),
            crowd=np.zeros(len(inside), bool) if crowd is None else np.asarray(crowd, bool),
            areas=boxes.areas(inside) if areas is None else np.asarray(areas, np.float32),
            ignore_xyxy=_NO_BOXES if ignore_xyxy is None else boxes.clip(ignore_xyxy, *size).astype(np.float32),
            dropped=dropped,
            clipped=clipped,
            as_read=xyxy if dropped or clipped else None,
            coco_ids=coco_ids,
            label_file=label_file,
        )
        return sample.select(visible) if sample.dropped else sample

    def select(self, rows: np.ndarray) -> "Sample":
        return replace(
            self,
            xyxy=self.xyxy[rows],
            class_ids=self.class_ids[rows],
            crowd=self.crowd[rows],
            areas=self.areas[rows],
        )


def class_counts(samples: Sequence[Sample], classes: int) -> np.ndarray:
    """How many objects of each class there are, crowds aside."""
    class_ids = [np.empty(0, np.int64), *(sample.class_ids[~sample.crowd] for sample in samples)]
    return np.bincount(np.concatenate(class_ids), minlength=classes)


def has_area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2] > xyxy[:, 0]) & (xyxy[:, 3] > xyxy[:, 1])


def overhangs(xyxy: np.ndarray, clipped: np.ndarray) -> np.ndarray:
    """Which boxes lost more than a rounding error when they were clipped."""
    return np.asarray((np.abs(xyxy - clipped) > _ROUNDING).any(axis=1))


class Problem(NamedTuple):
    """An error stops every command that uses the dataset; a warning does not. `message` names the place too."""

    severity: Literal["error", "warning"]
    file: Path
    line: int | None
    message: str


class Problems(list[Problem]):
    """Readers note each problem and read on, so that one run finds them all."""

    def error(self, file: Path, line: int | None, text: str) -> None:
        self.append(Problem("error", file, line, str(LineError(file, line, text))))

    def warn(self, file: Path, line: int | None, text: str) -> None:
        self.append(Problem("warning", file, line, str(LineError(file, line, text))))

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        """Note whatever makes the file unreadable, and leave the block."""
        try:
            yield
        except EdgedetError as error:
            self.append(Problem("error", file, error.line if isinstance(error, LineError) else None, str(error)))
        except OSError as error:
            self.error(file, None, f"{error.strerror}: check its permissions")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples by split name: `train`, `val` and `test`. `notes` say what was left out or changed in reading them."""

    path: Path
    format: str
    class_names: list[str]
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    added_paths: tuple[Path, ...] = ()  # those of the datasets that were merged into the one at `path`

    @property
    def samples(self) -> list[Sample]:
        """Those of every split."""
        return [sample for split in self.splits.values() for sample in split]

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path, *self.added_paths

    @property
    def name(self) -> str:
        """For reports: the folder's name, or an annotation file's. Those of merged datasets are joined by `+`."""
        return "+".join(map(_short_name, self.paths))

    def split(self, name: str) -> list[Sample]:
        if not self.splits.get(name):
            raise EdgedetError(
                f"{self._source} has no {name} images, only {abridged(self.splits)}: "
                "give a dataset that has them, or for COCO the folder of all its files"
            )
        return self.splits[name]

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """Only these of the dataset's classes, numbered in the given order."""
        kept = known_spellings(names, self.class_names, kind=f"class of {self._source}")
        return self.relabelled({name: name for name in kept}, kept)

    def for_model(self, model_names: Sequence[str]) -> "Dataset":
        """Labels named and numbered as a model's classes are. One list of names must include the other."""
        matches = match_names(self.class_names, model_names)
        if len(matches) < len(self.class_names) and len(matches) < len(set(model_names)):
            raise EdgedetError(
                f"the classes of {self._source} ({abridged(self.class_names)}) differ from the model's "
                f"({abridged(model_names)}): rename them with {parameter('class_map')}, "
                f"pick shared ones with {parameter('classes')}, or train on it"
            )
        return self.relabelled(matches, model_names)

    def relabelled(self, new_names: Mapping[str, str], class_names: Sequence[str]) -> "Dataset":
        """Each class under its name in `new_names`, numbered as in `class_names`. Other classes are dropped."""
        class_names = list(class_names)
        if class_names == self.class_names and all(new_names.get(name) == name for name in class_names):
            return self
        new_ids = np.array(
            [class_names.index(new_names[name]) if name in new_names else -1 for name in self.class_names], np.int64
        )
        renamed_categories: dict[int, dict[str, Any]] = {}  # the samples of one COCO file go on sharing one mapping

        def renamed(ids: CocoIds) -> CocoIds:
            if id(ids.categories) not in renamed_categories:
                kept = {new_names[name]: key for name, key in ids.categories.items() if name in new_names}
                renamed_categories[id(ids.categories)] = kept
            return CocoIds(ids.image, renamed_categories[id(ids.categories)])

        def relabel(sample: Sample) -> Sample:
            class_ids = new_ids[sample.class_ids]
            sample = replace(sample, class_ids=class_ids, coco_ids=sample.coco_ids and renamed(sample.coco_ids))
            return sample if len(new_names) == len(new_ids) else sample.select(class_ids >= 0)

        splits = {name: [relabel(sample) for sample in samples] for name, samples in self.splits.items()}
        return replace(self, class_names=class_names, splits=splits)

    @property
    def _source(self) -> str:
        return " with ".join(map(str, self.paths))


def _short_name(path: Path) -> str:
    path = path.resolve()
    if not path.is_file():
        return path.name
    return path.parent.name if path.stem in ("data", "dataset") else path.stem
