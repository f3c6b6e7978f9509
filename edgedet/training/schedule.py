"""Fits a recipe's schedule to the size of a dataset."""

import math
from dataclasses import dataclass

from edgedet.core.errors import EdgedetError
from edgedet.core.recipe import TrainSpec

_IMAGES_SEEN = 40_000  # by default, within the bounds on epochs
_LEAST_EPOCHS, _MOST_EPOCHS = 30, 300
_EVALUATIONS = 10


@dataclass(frozen=True)
class Schedule:
    """One step is one update of the weights, from `accumulate` batches in each process."""

    spec: TrainSpec
    epochs: int
    batch: int
    accumulate: int
    steps_per_epoch: int
    warmup_steps: int
    patience: int

    @classmethod
    def fit(cls, spec: TrainSpec, images: int, processes: int = 1) -> "Schedule":
        total = spec.batch or spec.effective_batch or (16 if images >= 400 else 8 if images >= 32 else 4)
        if total % processes:
            raise EdgedetError(f"a batch of {total} does not divide among {processes} processes: set train.batch")
        accumulate = max(1, round((spec.effective_batch or total) / total))
        steps = max(1, round(images / (total * accumulate)))
        epochs = min(max(round(_IMAGES_SEEN / images), _LEAST_EPOCHS), _MOST_EPOCHS)
        epochs = spec.epochs or (math.ceil(spec.iterations / steps) if spec.iterations else epochs)
        warmup_epochs = min(3, epochs / 10) if spec.warmup_epochs is None else spec.warmup_epochs
        warmup = round(warmup_epochs * steps) if spec.warmup_iterations is None else spec.warmup_iterations
        patience = spec.patience or max(30, epochs // 2)
        return cls(spec, epochs, total // processes, accumulate, steps, warmup, patience)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def learning_rate(self, step: int) -> float:
        done = step / max(1, self.steps - 1)
        remaining = 1 - done if self.spec.decay == "linear" else (1 + math.cos(math.pi * done)) / 2
        warmed = min(1, (step + 1) / (self.warmup_steps + 1))
        return self.spec.lr * warmed * (self.spec.final_lr + (1 - self.spec.final_lr) * remaining)

    def uses_mosaic(self, epoch: int) -> bool:
        """Epochs count from 1. The last few see whole images, as deployment will."""
        return epoch <= self.epochs - round(self.spec.augment.plain_tail * self.epochs)

    def evaluates(self, epoch: int) -> bool:
        every = min(max(1, self.epochs // _EVALUATIONS), self.patience)
        return (self.epochs - epoch) % every == 0
