"""The stages of `build` between training and the choice of a model: pruning to one goal after another."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from edgedet.core.errors import EdgedetError
from edgedet.core.files import fingerprint
from edgedet.core.outputs import claimed
from edgedet.core.recipe import PruneSpec, Recipe
from edgedet.data.dataset import Dataset
from edgedet.data.splits import tuning_split
from edgedet.export.bundling import ExportOptions
from edgedet.models.checkpoint import Checkpoint, read_checkpoint
from edgedet.models.torch_backend import choose_device
from edgedet.pruning.fine_tuning import fine_tuning_spec
from edgedet.pruning.goal import Goal
from edgedet.pruning.planning import (
    Attempt,
    TrainingEffort,
    fine_tuning_epochs,
    first_speedup,
    next_speedup,
    reason_to_skip,
)
from edgedet.pruning.search import Search
from edgedet.training.hardware import open_hardware
from edgedet.training.loop import TrainingRun, fit
from edgedet.training.records import LOG, read_log
from edgedet.workflows.model_choice import Candidate, ModelChooser
from edgedet.workflows.prune import PruneJob, is_cut, prune, prune_inputs
from edgedet.workflows.shared.results import PruneResult, TrainResult
from edgedet.workflows.shared.runs import begin, recorded, stage_folder, update
from edgedet.workflows.shared.training import conclude, located, validation_accuracy

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compression:
    chooser: ModelChooser  # which holds every candidate
    stages: dict[str, TrainResult]  # "dense" and the last "prune", as far as they ran
    skipped: str | None = None  # for output: why there is no pruned candidate


class Compressor:
    """`trained` is the result of the train stage, and `out` the build's folder."""

    def __init__(
        self,
        recipe: Recipe,
        trained: TrainResult,
        dataset: Dataset,
        *,
        options: ExportOptions,
        out: Path,
        device: str | None,
    ) -> None:
        self._recipe, self._trained, self._dataset = recipe, trained, dataset
        self._options, self._out, self._device = options, out, device
        self._seconds_by_stage: dict[Path, float] = {}

    def run(self) -> Compression:
        spec, train = self._recipe.prune, self._dataset.split("train")
        skipped = reason_to_skip(spec, self._training, train) if spec.enabled else "the recipe does not prune"
        if skipped:
            return Compression(self._chooser(self._trained), stages={}, skipped=skipped)

        # The time limit is left out, so that another one finds the stages that are done.
        epochs = fine_tuning_epochs(spec, self._training, len(train))
        settings = PruneSpec(speedup=spec.speedup, latency_ms=spec.latency_ms, resize=spec.resize, epochs=epochs)
        goal = Goal(settings, self._options.targets[0])
        speedup = None if spec.has_goal else first_speedup(spec, self._training, len(train), self._options.max_drop)
        source = read_checkpoint(self._trained.checkpoint)
        with closing(Search(source, goal, train, choose_device(self._device))) as search:
            return self._try_goals(source, goal, speedup, search)

    @cached_property
    def _training(self) -> TrainingEffort:
        return _training_effort(self._trained.checkpoint.parent)

    def _try_goals(self, source: Checkpoint, goal: Goal, speedup: float | None, search: Search) -> Compression:
        """The user's goal, or else `speedup` and then others, each chosen by how the earlier ones fared."""
        pruned = self._prune(goal, speedup, search)
        if not is_cut(read_checkpoint(pruned.checkpoint), source):
            return Compression(self._chooser(self._trained), {"prune": pruned}, skipped="pruning cut nothing")
        dense, baseline = self._train_dense_on(source, goal.spec, search)
        chooser = self._chooser(baseline)  # a build needs one bundle anyway, so this one's time does not count
        candidate = self._export(chooser, speedup, pruned)

        attempts: list[Attempt] = []
        while speedup:
            drop, accepted = candidate.assessment.tuning_drop, not candidate.assessment.objection
            attempts.append(Attempt(speedup, pruned.speed.speedup, drop=drop, accepted=accepted))
            speedup = next_speedup(attempts, self._options.max_drop)
            if speedup and not self._has_time_to_repeat(pruned.checkpoint.parent, candidate.folder):
                logger.info(f"There is no time to try {speedup:g}× as well: raise prune.time_limit to allow it")
                break
            if speedup:
                pruned = self._prune(goal, speedup, search)
                candidate = self._export(chooser, speedup, pruned)
        spent_seconds = sum(self._seconds_by_stage.values())
        logger.info(f"Compression took {spent_seconds:.0f} s, and training {self._training.seconds:.0f} s")
        return Compression(chooser, {"prune": pruned, "dense": dense})

    def _prune(self, goal: Goal, speedup: float | None, search: Search) -> PruneResult:
        """To this `speedup`, or else to the goal as it is."""
        logger.info("Stage: prune")
        if speedup:
            goal = replace(goal, spec=goal.spec.model_copy(update={"speedup": speedup}))
        model = self._trained.checkpoint
        folder = stage_folder(self._out, "prune", prune_inputs(model, self._dataset, goal))
        started = time.perf_counter()
        job = PruneJob(
            model=model,
            dataset=self._dataset,
            goal=goal,
            out=folder,
            device=self._device,
            source_accuracy=self._trained.validation,
            search=search,
        )
        pruned = prune(job)
        self._charge(folder, since=started)
        return pruned

    def _train_dense_on(self, source: Checkpoint, spec: PruneSpec, search: Search) -> tuple[TrainResult, TrainResult]:
        """The result of the further epochs, and the dense model that the budget counts from."""
        logger.info("Stage: train the dense model for as many more epochs")
        train_stage = self._trained.checkpoint.parent
        folder = train_stage.with_name(f"dense-{fingerprint(train_stage.name, spec.epochs)[:8]}")
        started = time.perf_counter()
        dense = train_on(source, self._dataset, spec.epochs, out=folder, device=self._device)
        baseline = self._better_dense_model(source, dense, search)
        self._charge(folder, since=started)
        return dense, baseline

    def _better_dense_model(self, source: Checkpoint, further: TrainResult, search: Search) -> TrainResult:
        """A short fine-tuning can do harm, and the budget must not count from a model that it has spoilt."""
        stage = further.checkpoint.parent
        with claimed(stage):
            gain = recorded(stage, "gain")
            if gain is None:
                model = read_checkpoint(further.checkpoint)
                model.network.to(choose_device(self._device))
                gain = search.judged_map(model) - search.source_map_at(source.info.imgsz)
                update(stage, gain=gain)
        if gain >= 0:
            return further
        logger.info(f"The further epochs cost the dense model {-gain:.1f} points on training images, and are not used")
        return self._trained

    def _chooser(self, dense: TrainResult) -> ModelChooser:
        logger.info("Stage: export the dense model")
        return ModelChooser(
            self._recipe.name, dense, self._dataset, options=self._options, out=self._out, device=self._device
        )

    def _export(self, chooser: ModelChooser, speedup: float | None, pruned: PruneResult) -> Candidate:
        name = f"pruned-{speedup:g}x" if speedup else "pruned"
        logger.info(f"Stage: export the {name} model")
        started = time.perf_counter()
        candidate = chooser.add(name, pruned)
        self._charge(candidate.folder, since=started)
        return candidate

    def _charge(self, stage: Path, since: float) -> None:
        """A stage costs what it took when it ran, so that building again tries the same goals."""
        with claimed(stage):
            if recorded(stage, "seconds") is None:
                update(stage, seconds=time.perf_counter() - since)
            self._seconds_by_stage[stage] = recorded(stage, "seconds")

    def _has_time_to_repeat(self, *stages: Path) -> bool:
        spent_seconds = sum(self._seconds_by_stage.values())
        needed_seconds = sum(self._seconds_by_stage[stage] for stage in stages)
        return spent_seconds + needed_seconds <= self._recipe.prune.time_limit * self._training.seconds


def train_on(
    start: Checkpoint, dataset: Dataset, epochs: int | None, out: Path, device: str | None = None
) -> TrainResult:
    """Give a model the epochs that a pruned one gets, so that the two compare fairly."""
    with claimed(out), open_hardware(device) as hardware:
        result = begin(out, "train", {})
        if not result:
            fitting, tuning = tuning_split(dataset.split("train"))
            settings = fine_tuning_spec(start, epochs, len(fitting))
            run = TrainingRun(start, settings, fitting, tuning, folder=out, hardware=hardware, keeps_last_epoch=True)
            best = fit(run)
            result = conclude(out, best, validation_accuracy(best, dataset))
    return TrainResult(**located(result, out))


def _training_effort(stage: Path) -> TrainingEffort:
    """From the train stage's log, which counts the epochs before any interruption too."""
    log = stage / LOG
    if not log.is_file():
        raise EdgedetError(f"{log} is gone, and the build needs it: restore it, or delete {stage} to train again")
    epochs = read_log(stage)
    return TrainingEffort(
        seconds=sum(epoch["seconds"] for epoch in epochs),
        epochs=len(epochs),
        tuning_map50=max(epoch.get("tuning/map50", 0) for epoch in epochs),
    )
