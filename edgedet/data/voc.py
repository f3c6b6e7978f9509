"""Pascal VOC datasets: an XML file per image."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from edgedet.core.errors import EdgedetError
from edgedet.core.files import read_text
from edgedet.core.images import image_size, list_files
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.splits import UNSPLIT, split_named


class _Object(NamedTuple):
    name: str
    xyxy: list[float]
    difficult: bool


def read(path: Path) -> Dataset | None:
    """Pairs each XML file with the image of the same name: its own `filename` is too often stale."""
    files = list_files(path, frozenset({".xml"})) if path.is_dir() else []
    if not files:
        return None
    images = defaultdict(list)
    for image in list_files(path):
        images[image.stem].append(image)
    objects = {file: _objects(file) for file in files}
    names = sorted({item.name for found in objects.values() for item in found})
    listed = _image_sets(path)
    splits = defaultdict(list)
    for file, found in objects.items():
        image = _nearest(file, images[file.stem])
        splits[listed.get(file.stem) or split_named(*file.relative_to(path).parent.parts)].append(
            Sample.create(
                image,
                image_size(image),
                np.array([item.xyxy for item in found]),
                [names.index(item.name) for item in found],
                crowd=[item.difficult for item in found],
            )
        )
    notes = []
    if "train" in listed.values() and (unlisted := splits.pop(UNSPLIT, [])):
        notes.append(f"{len(unlisted)} annotated images are in no ImageSets list and were left out")
    return Dataset(path, "voc", names, dict(splits), notes)


def _objects(file: Path) -> list[_Object]:
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, ValueError) as error:
        raise EdgedetError(f"{file} is not valid XML ({error}): correct it, and save it as UTF-8") from None
    if root.tag != "annotation":
        raise EdgedetError(f"{file} is not a Pascal VOC annotation: move it out of the dataset")
    found = []
    for number, item in enumerate(root.findall("object"), 1):
        name = item.findtext("name", "").strip()
        try:
            xyxy = [float(item.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")]
        except ValueError:
            xyxy = []
        if not (name and xyxy):
            raise EdgedetError(f"{file}: object {number} needs a name and four numbers in its bndbox: correct it")
        found.append(_Object(name, xyxy, item.findtext("difficult", "").strip().lower() in ("1", "true")))
    return found


def _nearest(file: Path, images: list[Path]) -> Path:
    """Of the images with an annotation's name, the one whose folders best match its own."""
    if not images:
        raise EdgedetError(f"{file} has no image of the same name: add it, or give the folder that holds both")
    return max(images, key=lambda image: (len(set(image.parts) & set(file.parts)), "JPEGImages" in image.parts))


def _image_sets(path: Path) -> dict[str, str]:
    """Each listed image's split. Later lists win, so `trainval` yields to `val`."""
    listed: dict[str, str] = {}
    for name in ("trainval", "train", "test", "val"):
        for file in (*path.glob(f"ImageSets/Main/{name}.txt"), *path.glob(f"*/ImageSets/Main/{name}.txt")):
            listed |= {line.strip(): split_named(name) for line in read_text(file).splitlines()}
    return listed
