"""`edgedet train`."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

from edgedet.core.files import sha256
from edgedet.core.media.images import check_images
from edgedet.core.outputs import claimed, is_vacant
from edgedet.core.recipe import Recipe
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.frames import pixel_range_of
from edgedet.data.splits import tuning_split
from edgedet.models.checkpoint import Checkpoint
from edgedet.models.transfer import fits_anchors, start_checkpoint, with_pruned_size
from edgedet.models.weights.sources import locate_weights
from edgedet.training.hardware import open_hardware
from edgedet.training.loop import TrainingRun, fit
from edgedet.workflows.shared.results import TrainResult
from edgedet.workflows.shared.runs import REVISIONS, Inputs, begin, dataset_digest
from edgedet.workflows.shared.training import conclude, located, validation_accuracy

logger = logging.getLogger(__name__)


def train(
    recipe: Recipe, dataset: Dataset, out: Path, *, device: str | None = None, overwrite: bool = False
) -> TrainResult:
    """Train a recipe to `out/best.safetensors`, resuming if `out` holds an interrupted run of it.

    Under torchrun, the first process alone holds the folder and writes to it, and all return its result.
    """
    recipe = with_pruned_size(recipe, _weights(recipe))
    fitting, tuning = tuning_split(dataset.split("train"))
    starting_point = cache(partial(_starting_point, recipe, dataset, fitting))
    with open_hardware(device) as hardware, claimed(out) if hardware.rank == 0 else nullcontext():
        is_first = hardware.rank == 0
        inputs = train_inputs(recipe, dataset)
        if overwrite or is_vacant(out):
            starting_point()  # bad images or weights must fail before anything is written or replaced
        result = hardware.from_first(begin(out, "train", inputs, overwrite) if is_first else None)
        if result:
            logger.info(f"{out} already holds this run")
        else:
            best = fit(TrainingRun(starting_point(), recipe.train, fitting, tuning, folder=out, hardware=hardware))
            concluded = conclude(out, best, validation_accuracy(best, dataset)) if is_first else {}
            result = hardware.from_first(concluded)
    return TrainResult(**located(result, out))


def train_inputs(recipe: Recipe, dataset: Dataset) -> Inputs:
    """All that decides a training run's result. How the images are loaded does not."""
    weights = _weights(recipe)
    pixel_range = pixel_range_of(dataset.split("train"))
    recipe = with_pruned_size(recipe, weights)
    fitting, _ = tuning_split(dataset.split("train"))
    return {
        "model": recipe.model,
        "schedule": recipe.train.model_copy(update={"workers": None, "cache": None}),
        "weights": sha256(weights) if weights else None,
        "data": dataset_digest(dataset),
        "pixel_range": list(pixel_range) if pixel_range else None,
        "revision": REVISIONS["train"],
        "p2_revision": REVISIONS["train_p2"] if recipe.model.p2 else None,
        "anchors_revision": REVISIONS["train_anchors"] if fits_anchors(recipe, fitting) else None,
    }


def _weights(recipe: Recipe) -> Path | None:
    return None if recipe.weights in (None, "none") else locate_weights(str(recipe.weights))


def _starting_point(recipe: Recipe, dataset: Dataset, samples: Sequence[Sample]) -> Checkpoint:
    check_images(sample.path for name in ("train", "val") for sample in dataset.split(name))
    start = start_checkpoint(recipe, dataset.class_names, samples, _weights(recipe))
    return start.with_pixel_range_of(dataset.split("train"))
