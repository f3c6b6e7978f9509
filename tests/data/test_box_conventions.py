"""Boxes in another format's convention are refused, and boxes that merely overhang are not."""

import json

import numpy as np
import pytest

from edgedet.core.errors import EdgedetError
from edgedet.data.formats.loading import load_dataset

SIZE = np.array([200, 100, 200, 100])
CONVENTIONS = {
    "centre x, centre y, width, height": lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
    "left, top, width, height": lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
    "left, top, right, bottom": lambda x1, y1, x2, y2: [x1, y1, x2, y2],
}
CENTRE, TOP_LEFT, CORNERS = CONVENTIONS


def random_boxes(seed, overhang=0.0):
    """Sixty boxes, as fractions of the image, which they may leave by `overhang`."""
    sides = np.sort(np.random.default_rng(seed).uniform(-overhang, 1 + overhang, (60, 2, 2)), axis=1)
    return np.hstack([sides[:, 0].clip(max=0.9), np.maximum(sides[:, 1], sides[:, 0].clip(0, 0.9) + 0.05)])


def labels(kind, convention, fractions):
    rows = [CONVENTIONS[convention](*box) for box in fractions]
    if kind == "yolo":
        text = "\n".join("0 " + " ".join(map(str, row)) for row in rows)
        return {"classes.txt": "dog", "images/val/a.jpg": None, "labels/val/a.txt": text}
    objects = [{"id": n, "image_id": 1, "category_id": 1, "bbox": list(row * SIZE)} for n, row in enumerate(rows)]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": objects,
        "categories": [{"id": 1, "name": "dog"}],
    }
    return {"a.jpg": None, "val.json": json.dumps(document)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "convention"), [("yolo", CORNERS), ("yolo", TOP_LEFT), ("coco", CORNERS), ("coco", CENTRE)]
)
def test_another_convention_is_named(write, tmp_path, kind, convention, seed):
    write(tmp_path, labels(kind, convention, random_boxes(seed)))
    with pytest.raises(EdgedetError, match=f'none would if its numbers were "{convention}"'):
        load_dataset(tmp_path)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "convention"), [("yolo", CENTRE), ("coco", TOP_LEFT)])
def test_objects_that_were_labelled_past_the_edge_are_clipped(write, tmp_path, kind, convention, seed):
    fractions = random_boxes(seed, overhang=0.15)
    (sample,) = load_dataset(write(tmp_path, labels(kind, convention, fractions))).samples
    assert sample.clipped > 20
    assert sample.xyxy == pytest.approx(fractions.clip(0, 1) * SIZE, abs=0.01)
