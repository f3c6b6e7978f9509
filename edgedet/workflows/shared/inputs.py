"""Reads the inputs that several commands take: datasets, class lists, recipes and targets."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgedet.core.errors import EdgedetError, parameter
from edgedet.core.files import from_system
from edgedet.core.recipe import Recipe, load_recipe
from edgedet.core.target import THIS_MACHINE, Target, load_target
from edgedet.data.dataset import Dataset
from edgedet.data.formats.loading import NoLabelsError, load_dataset
from edgedet.data.input_size import requested_sides

logger = logging.getLogger(__name__)

Classes = str | Sequence[str] | None


def class_list(classes: Classes) -> list[str] | None:
    """The distinct names of a list, or of text such as `head,helmet`."""
    if classes is None:
        return None
    given = from_system(classes).split(",") if isinstance(classes, str) else classes
    names = [name.strip() for name in given if name.strip()]
    if not names:
        raise EdgedetError(f"{parameter('classes')} is empty: give names such as head,helmet")
    return list(dict.fromkeys(names))


def open_dataset(paths: Sequence[Path], classes: Classes = None, class_map: Mapping[str, str] | None = None) -> Dataset:
    """One dataset, or several merged. `class_map` renames their classes, and then `classes` chooses among them."""
    dataset = load_dataset(paths, class_list(classes), class_map)
    for line in dataset.notes:
        logger.warning(f"Dataset: {line}")
    return dataset


def open_dataset_or_frames(
    paths: Sequence[Path], classes: Classes = None, class_map: Mapping[str, str] | None = None
) -> Dataset | Path:
    """`open_dataset`, or else the one path itself if it is a video or a folder of images with no labels."""
    try:
        return open_dataset(paths, classes, class_map)
    except NoLabelsError:
        if len(paths) > 1 or class_map:
            raise
        return paths[0]


def open_targets(names: Sequence[str] | None) -> list[Target]:
    return [load_target(name) for name in names or [THIS_MACHINE]]


def open_recipe(
    name: str,
    overrides: Sequence[str] | Mapping[str, object] | None = None,
    *,
    weights: str | None = None,
    epochs: int | None = None,
    imgsz: int | None = None,
    max_drop: float | None = None,
) -> Recipe:
    """The keyword arguments are shorthands for `overrides`, which has the last word."""
    if Path(name).suffix.lower() in (".pt", ".safetensors"):  # as YOLO's own trainer takes them
        raise EdgedetError(
            f"{name} is a weights file, and a recipe goes here: name one from `edgedet recipes`, such as yolo11n, "
            f"and give {parameter('weights', name)}"
        )
    if imgsz is not None:
        requested_sides(str(imgsz))  # whose refusal names the option, and a size that would do
    shorthands = {
        "weights": weights,
        "train.epochs": epochs,
        "train.imgsz": imgsz,
        "train.test_imgsz": imgsz,
        "max_drop": max_drop,
    }
    given = {key: value for key, value in shorthands.items() if value is not None}
    changes = _as_text(overrides) if isinstance(overrides, Mapping) else overrides or ()
    return load_recipe(name, [*_as_text(given), *changes])


def _as_text(values: Mapping[str, object]) -> list[str]:
    """Overrides as `key=value`, where the value is YAML, of which JSON is a part."""
    return [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in values.items()]
