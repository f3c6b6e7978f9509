"""YOLO datasets: a `data.yaml`, and a text file of normalised boxes per image."""

import math
import os
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from edgedet.core import boxes
from edgedet.core.errors import EdgedetError
from edgedet.core.files import read_text
from edgedet.core.images import image_size, list_files
from edgedet.core.settings import read_yaml
from edgedet.data.dataset import Dataset, Sample

_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_MOST_UNPAIRED = 0.05
_LARGEST_COORDINATE = 1.5  # boxes may overhang the image, but pixel values lie far beyond


def read(path: Path) -> Dataset | None:
    if path.is_dir():
        path = next(
            (path / name for name in ("data.yaml", "data.yml", "dataset.yaml") if (path / name).is_file()),
            path,
        )
    if path.suffix.lower() not in (".yaml", ".yml"):
        return None
    config = read_yaml(path)
    names = _class_names(config.get("names"), path)
    splits, notes = {}, []
    for key, split in _SPLIT_KEYS.items():
        entries = config.get(key) or []
        images, whole_folders = [], True
        for entry in entries if isinstance(entries, list) else [entries]:
            source = _locate(str(entry), str(config.get("path") or "."), path.parent)
            if source is None and split != "test":
                raise EdgedetError(f"{path}: `{key}: {entry}` was not found: correct the path")
            if source is None:
                notes.append(f"the test split ({entry}) was not found")
            else:
                images += _images(source, path.parent)
                whole_folders &= source.is_dir()
        labels = [_label_path(image) for image in images]
        if images and split != "test" and not any(label.is_file() for label in labels):
            raise EdgedetError(f"{path}: no {split} image has a label file: expected one at {labels[0]}")
        if whole_folders:
            _check_pairing(labels)
        if images:
            splits[split] = [
                _sample(image, label, len(names), "kpt_shape" in config)
                for image, label in zip(images, labels, strict=True)
            ]
    return Dataset(path, "yolo", names, splits, notes)


def _class_names(names: Any, source: Path) -> list[str]:
    if isinstance(names, dict):
        by_id = {str(key): name for key, name in names.items()}
        if set(by_id) != {str(index) for index in range(len(names))}:
            raise EdgedetError(f"{source}: the ids under `names` must run from 0 to {len(names) - 1}: renumber them")
        names = [by_id[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not names:
        raise EdgedetError(f"{source} has no list of classes: add one, such as `names: [head, helmet]`")
    if any(isinstance(name, bool) or name is None for name in names):
        raise EdgedetError(f"{source}: YAML reads a class named yes, no, on, off or null as a value: quote it")
    return [str(name) for name in names]


def _locate(entry: str, root: str, home: Path) -> Path | None:
    """Find a path as written or, failing that, by its longest tail that exists beside the YAML file.

    Tails cover Roboflow's `../train/images` and other machines' absolute paths. Roboflow's form is tried
    before its literal meaning, which could be a neighbouring dataset.
    """
    entry, root = entry.replace("\\", "/"), root.replace("\\", "/")
    parts = [part for part in PurePosixPath(root, entry).parts if part not in ("/", "..")]
    roboflow = [home / entry[3:]] if entry.startswith("../") and root == "." else []
    tails = [home.joinpath(*parts[start:]) for start in range(len(parts))]
    found = next((path for path in (*roboflow, home / root / entry, *tails) if path.exists()), None)
    return found and Path(os.path.normpath(found.absolute()))


def _images(source: Path, home: Path) -> list[Path]:
    if source.is_dir():
        return list_files(source / "images" if (source / "images").is_dir() else source)
    images = []
    for number, line in enumerate(read_text(source).splitlines(), 1):
        if entry := line.strip():
            image = _locate(entry, ".", source.parent) or _locate(entry, ".", home)
            if image is None:
                raise EdgedetError(f"{source}:{number}: image {entry} was not found: correct or remove the line")
            images.append(image)
    return images


def _label_path(image: Path) -> Path:
    head, separator, tail = str(image).rpartition(f"{os.sep}images{os.sep}")
    twin = Path(head + os.sep, "labels", tail) if separator else image
    usual = twin.with_suffix(".txt")
    others = twin.with_suffix(".TXT"), twin.with_name(f"{twin.name}.txt"), image.with_suffix(".txt")
    return next((label for label in (usual, *others) if label.is_file()), usual)


def _check_pairing(labels: list[Path]) -> None:
    """Images without a label file are backgrounds, unless as many label files lie there without an image."""
    missing = [label for label in labels if not label.is_file()]
    if len(missing) > _MOST_UNPAIRED * len(labels):
        present = {file for folder in {label.parent for label in missing} for file in folder.glob("*.txt")}
        orphans = sorted(file for file in present - set(labels) if file.name != "classes.txt")
        if len(orphans) > _MOST_UNPAIRED * len(labels):
            raise EdgedetError(
                f"{len(missing)} images have no label file, such as {missing[0]}, and {len(orphans)} label files "
                f"have no image, such as {orphans[0].name}: make their names match, or remove the stray labels"
            )


def _sample(image: Path, label: Path, classes: int, keypoints: bool) -> Sample:
    lines = read_text(label).splitlines() if label.is_file() else []
    if keypoints:  # they follow the box, and would read as a polygon
        lines = [" ".join(line.split()[:5]) for line in lines]
    rows = dict.fromkeys(_row(line, classes, f"{label}:{n}") for n, line in enumerate(lines, 1) if line.strip())
    table = np.array(list(rows)).reshape(-1, 5)
    size = image_size(image)
    return Sample.create(image, size, boxes.cxcywh_to_xyxy(table[:, 1:]) * (size * 2), table[:, 0])


def _row(line: str, classes: int, where: str) -> tuple[float, ...]:
    """The class, centre and size on one line, which holds a box or a polygon."""
    try:
        class_id, *values = map(float, line.split())
    except ValueError:
        cause = "use spaces between values and points for decimals" if "," in line else "expected numbers"
        raise EdgedetError(f"{where}: cannot read '{line.strip()[:60]}': {cause}") from None
    if not (len(values) == 4 or (len(values) >= 6 and len(values) % 2 == 0)):
        raise EdgedetError(f"{where}: found {len(values) + 1} values: write `class x y width height`, or a polygon")
    if class_id not in range(classes):
        raise EdgedetError(
            f"{where}: class {class_id:g} is not one of 0 to {classes - 1}: check `names` in the YAML file"
        )
    if not all(math.isfinite(value) and abs(value) <= _LARGEST_COORDINATE for value in values):
        raise EdgedetError(f"{where}: coordinates must lie from 0 to 1: divide pixels by the image's size")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        values = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
    return class_id, *values
