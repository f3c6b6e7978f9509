"""Writes the datasets that benchmarks generate, in YOLO's layout."""

import json

import numpy as np

from edgedet.core import boxes
from edgedet.core.media.images import write_image


def write_sample(folder, split, name, image, xyxy, class_ids):
    image_file = folder / "images" / split / name
    label_file = folder / "labels" / split / f"{image_file.stem}.txt"
    for file in (image_file, label_file):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_image(image_file, image)
    height, width = image.shape[:2]
    shares = boxes.xyxy_to_cxcywh(xyxy) / [width, height, width, height]
    np.savetxt(label_file, np.column_stack([class_ids, shares]), fmt="%d %.6f %.6f %.6f %.6f")


def write_description(folder, class_names):
    """Write this last, so that a folder with a data.yaml is known to be whole."""
    (folder / "data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": class_names}))
