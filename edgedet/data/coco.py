"""COCO datasets: one JSON file of annotations per split."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from edgedet.core import boxes
from edgedet.core.errors import EdgedetError
from edgedet.core.files import read_json
from edgedet.core.images import image_size
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.splits import split_named

_PATTERNS = ("annotations/instances_*.json", "*/_annotations.coco.json", "annotations/*.json", "*.json")


def read(path: Path) -> Dataset | None:
    """A single JSON file, or a folder's files, each the split that its name or its folder's name gives."""
    if path.is_dir():
        files = next((found for pattern in _PATTERNS if (found := sorted(path.glob(pattern)))), [])
    else:
        files = [path] if path.suffix.lower() == ".json" else []
    documents = {file: read_json(file) for file in files}
    documents = {file: found for file, found in documents.items() if isinstance(found, dict) and "images" in found}
    if not documents:
        return None
    names: list[str] = []
    splits: dict[str, list[Sample]] = defaultdict(list)
    for file, document in documents.items():
        split = split_named(file.stem, *([file.parent.name] if file.name.startswith("_annotations") else []))
        try:
            splits[split] += _samples(file, split, document, _class_ids(document, names))
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing or undefined" if isinstance(error, KeyError) else str(error)
            raise EdgedetError(f"{file} is not valid COCO ({cause}): export the annotations again") from None
    return Dataset(path, "coco", names, dict(splits))


def _class_ids(document: dict[str, Any], names: list[str]) -> dict[int, int]:
    """Map a file's category ids to positions in `names`, adding new ones. Splits then agree by name."""
    used = {annotation["category_id"] for annotation in document.get("annotations", [])}
    parents = {category.get("supercategory") for category in document["categories"]}
    class_ids = {}
    for category in sorted(document["categories"], key=lambda category: category["id"]):
        name = str(category["name"])
        if category.get("supercategory") == "none" and name in parents and category["id"] not in used:
            continue  # Roboflow lists its project as a category
        if name not in names:
            names.append(name)
        class_ids[category["id"]] = names.index(name)
    return class_ids


def _samples(file: Path, split: str, document: dict[str, Any], class_ids: dict[int, int]) -> list[Sample]:
    by_image: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    for annotation in document.get("annotations", []):
        by_image[annotation["image_id"]].append(annotation)
    file_names = [str(image["file_name"]).replace("\\", "/") for image in document["images"]]
    if not file_names:
        return []
    folder = _image_folder(file, split, file_names[0])
    samples = []
    for name, image in zip(file_names, document["images"], strict=True):
        found = by_image[image["id"]]
        xywh = np.array([annotation["bbox"] for annotation in found], float).reshape(len(found), 4)
        samples.append(
            Sample.create(
                folder / name,
                image_size(folder / name),
                boxes.xywh_to_xyxy(xywh),
                [class_ids[annotation["category_id"]] for annotation in found],
                crowd=[bool(int(annotation.get("iscrowd") or 0)) for annotation in found],
                areas=[item.get("area") or box[2] * box[3] for item, box in zip(found, xywh, strict=True)],
            )
        )
    return samples


def _image_folder(file: Path, split: str, first_image: str) -> Path:
    """The folder near an annotation file that holds its first image; those named for the split come first."""
    home = file.absolute().parent
    roots = [home, home / "images", home.parent / "images", home.parent]
    inner = [folder for root in roots if root.is_dir() for folder in sorted(root.iterdir())]
    named = [folder for folder in inner if split_named(folder.name) == split and folder.name in file.stem]
    for folder in (
        *named,
        *roots,
        *(folder for folder in inner if folder.parent != home.parent or split_named(folder.name) == split),
    ):
        if (folder / first_image).is_file():
            return folder
    raise EdgedetError(f"{file}: image {first_image} was not found: put the images beside it, or in `images`")
