"""`edgedet data check`, `edgedet recipes` and `edgedet devices`."""

from typing import Any

import numpy as np

from edgedet.core.host import matching_targets
from edgedet.core.images import check_images
from edgedet.core.profiles import load_target
from edgedet.core.recipe import load_recipe
from edgedet.core.settings import builtin
from edgedet.data.dataset import Dataset


def check_data(dataset: Dataset) -> dict[str, Any]:
    """Counts by split and class. Every image is decoded; reading the dataset has already checked every label."""
    check_images(sample.path for samples in dataset.splits.values() for sample in samples)
    splits = {}
    for name, samples in dataset.splits.items():
        class_ids = np.concatenate([sample.class_ids[~sample.crowd] for sample in samples])
        counts = np.bincount(class_ids, minlength=len(dataset.class_names)).tolist()
        splits[name] = {
            "images": len(samples),
            "boxes": len(class_ids),
            "backgrounds": sum(not len(sample.xyxy) for sample in samples),
            "crowds": sum(int(sample.crowd.sum()) for sample in samples),
            "ignored_regions": sum(len(sample.ignore_xyxy) for sample in samples),
            "boxes_by_class": dict(zip(dataset.class_names, counts, strict=True)),
        }
    return {
        "format": dataset.format,
        "classes": dataset.class_names,
        "splits": splits,
        "notes": dataset.notes,
    }


def list_recipes() -> dict[str, Any]:
    return {"recipes": [load_recipe(name).model_dump(mode="json") for name in builtin("recipes")]}


def list_devices() -> dict[str, Any]:
    return {
        "devices": [load_target(name).model_dump(mode="json") for name in builtin("devices")],
        "this_machine": [target.name for target in matching_targets()],
    }
