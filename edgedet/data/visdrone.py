"""VisDrone-DET datasets: `images` and `annotations` folders, with comma-separated pixel boxes."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from edgedet.core import boxes
from edgedet.core.errors import EdgedetError
from edgedet.core.files import read_text
from edgedet.core.images import image_size, list_files
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.splits import split_named

CLASS_NAMES = "pedestrian people bicycle car van truck tricycle awning-tricycle bus motor".split()  # noqa: SIM905
_IGNORED_REGION, _OTHERS = 0, 11


def read(path: Path) -> Dataset | None:
    """One split's folder, or the folder that holds several."""
    folders = [path, *sorted(path.iterdir())] if path.is_dir() else []
    splits: dict[str, list[Sample]] = defaultdict(list)
    for folder in folders:
        if (folder / "images").is_dir() and any(folder.glob("annotations/*.txt")):
            splits[split_named(folder.absolute().name)] += [
                _sample(image, folder / "annotations" / f"{image.stem}.txt") for image in list_files(folder / "images")
            ]
    return Dataset(path, "visdrone", list(CLASS_NAMES), dict(splits)) if splits else None


def _sample(image: Path, label: Path) -> Sample:
    if not label.is_file():
        raise EdgedetError(f"{image} has no annotation file: add {label}, empty if the image has no objects")
    lines = read_text(label).splitlines()
    table = np.array([_row(line, f"{label}:{n}") for n, line in enumerate(lines, 1) if line.strip()]).reshape(-1, 6)
    xyxy, counted, category = boxes.xywh_to_xyxy(table[:, :4]), table[:, 4] != 0, table[:, 5]
    objects = (category != _IGNORED_REGION) & (category != _OTHERS)
    return Sample.create(
        image,
        image_size(image),
        xyxy[objects],
        category[objects] - 1,
        crowd=~counted[objects],
        ignore_xyxy=xyxy[category == _IGNORED_REGION],
    )


def _row(line: str, where: str) -> list[float]:
    try:
        values = [float(value) for value in line.split(",")[:6]]
    except ValueError:
        values = []
    if len(values) < 6 or values[5] not in range(_OTHERS + 1):
        raise EdgedetError(f"{where}: expected `left,top,width,height,score,category,…`, with a category from 0 to 11")
    return values
