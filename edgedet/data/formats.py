"""The table of dataset formats, and the one way to load a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from edgedet.core.errors import EdgedetError
from edgedet.data import coco, visdrone, voc, yolo
from edgedet.data.dataset import Dataset
from edgedet.data.splits import UNSPLIT, VALIDATION_SHARE, hold_out

# Each reader gives None for a path that is not in its format.
READERS: dict[str, Callable[[Path], Dataset | None]] = {
    "yolo": yolo.read,
    "visdrone": visdrone.read,
    "voc": voc.read,
    "coco": coco.read,
}
_MOST_DROPPED = 0.05


class NoLabelsError(EdgedetError):
    """The path is in none of the formats."""


def load_dataset(path: Path, classes: Sequence[str] | None = None) -> Dataset:
    """Read a dataset in any known format, keeping only `classes` if they are given."""
    if not path.exists():
        raise EdgedetError(f"dataset {path} does not exist: check the path")
    dataset = next((found for read in READERS.values() if (found := read(path))), None)
    if dataset is None:
        raise NoLabelsError(
            f"{path} is not a dataset: give a YOLO data.yaml, a COCO JSON file, or a Pascal VOC or VisDrone folder"
        )
    _check_labels(dataset)
    dataset = _with_validation(dataset)
    return dataset.with_classes(classes) if classes else dataset


def _check_labels(dataset: Dataset) -> None:
    samples = [sample for split in dataset.splits.values() for sample in split]
    if not samples:
        raise EdgedetError(f"{dataset.path} has no images: check the paths inside it")
    if len(set(dataset.class_names)) < len(dataset.class_names):
        twice = next(name for name in dataset.class_names if dataset.class_names.count(name) > 1)
        raise EdgedetError(f"{dataset.path} names two classes '{twice}': give each its own name")
    dropped, kept = sum(sample.dropped for sample in samples), sum(len(sample.xyxy) for sample in samples)
    if dropped:
        example = next(sample.path.name for sample in samples if sample.dropped)
        problem = f"{dropped} of {dropped + kept} boxes are empty or outside their image, as in {example}"
        if dropped > max(2, _MOST_DROPPED * (dropped + kept)):
            raise EdgedetError(f"{dataset.path}: {problem}: check that the labels belong to these images")
        dataset.notes.append(f"{problem}; they were dropped")


def _with_validation(dataset: Dataset) -> Dataset:
    """Keep validation images out of training, and make a seeded split where there is none."""
    splits = {name: samples for name, samples in dataset.splits.items() if samples}
    train = splits.pop("train", []) + splits.pop(UNSPLIT, [])
    validation = {sample.path for sample in splits.get("val", [])}
    apart = [sample for sample in train if sample.path not in validation]
    if train and not (apart and validation):
        train, splits["val"] = hold_out(train, VALIDATION_SHARE, "validation")
        dataset.notes.append(f"no separate validation split: a seeded {VALIDATION_SHARE:.0%} was set aside")
    elif len(apart) < len(train):
        dataset.notes.append(
            f"{len(train) - len(apart)} validation images were also listed for training; they are left out of it"
        )
        train = apart
    return replace(dataset, splits=({"train": train} if train else {}) | splits)
