"""Finds the ways to a speed goal: cuts alone, a smaller input alone, or some of each.

Each way is taken just far enough to meet the goal, and its accuracy after fine-tuning is forecast from views of
training images.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from edgedet.core.files import temporary_folder
from edgedet.core.recipe import SIZE_STEP, PruneSpec
from edgedet.data.dataset import Sample
from edgedet.data.input_size import fitted_size
from edgedet.data.splits import tuning_split
from edgedet.metrics.views import Views, judging_images
from edgedet.models.checkpoint import Checkpoint, read_checkpoint
from edgedet.models.torch_backend import torch_pipeline
from edgedet.pruning.fine_tuning import fine_tuning_spec
from edgedet.pruning.goal import Goal, Speed, Speedometer, open_speedometer
from edgedet.pruning.pruner import Pruner

logger = logging.getLogger(__name__)

_STEP_SHARE = 0.05  # of the time that is left, cut before importance is measured anew
_SIZES_WITH_CUTS = 3
_MOST_SPEEDUP_FROM_CUTS = 2.3  # a way that needs more of them is tried only if there is no other
_MOST_RACES = 4
_RACE_NOISE = 0.1  # the share by which two races on an idle machine may disagree
_BATCH = 4
_LASTING_SHARE = 0.25  # of what cuts lose, which fine-tuning does not win back
_LEAST_LEVEL_LOSS, _MOST_LEVEL_LOSS = 0.2, 1.0  # points of mAP: the bounds on what a head level may cost


class Plan(NamedTuple):
    imgsz: int
    steps: int  # of the `Pruner`


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    speed: Speed
    forecast_map: float | None  # on the judging images, after fine-tuning. None if it has no rival


class Search:
    """For one source model and target. Goals that are searched for in turn share its measurements and its cuts.

    Nothing is measured or cut until the first goal needs it. Close it to delete its files.
    """

    def __init__(self, source: Checkpoint, goal: Goal, train: Sequence[Sample], device: torch.device) -> None:
        """Of the `goal`, `candidates` may be given another speed. `train` holds the tuning images too."""
        self._source, self._goal, self._train, self._device = source, goal, train, device
        source.network.to(device)
        self._fitting, _ = tuning_split(train)
        self._spec = fine_tuning_spec(source, goal.spec.epochs, len(self._fitting))
        self._resources = ExitStack()
        self._cut_files: list[Path] = []  # the model after each step. A large one's would not all fit in memory
        self._is_cut_to_the_end = False
        self._predictions: dict[Plan, Speed] = {}
        self._measurements: dict[Plan, Speed] = {}
        self._raced_again: set[Plan] = set()
        self._source_maps: dict[int, float] = {}  # by input size

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def speedometer(self) -> Speedometer:
        return self._resources.enter_context(open_speedometer(self._source, self._goal, self._train))

    def candidates(self, goal: PruneSpec) -> list[Candidate]:
        """Those that meet the goal, the most promising first. If none does, the one that comes nearest."""
        unchanged = Plan(self._source.info.imgsz, steps=0)
        if self._predict(unchanged).excess(goal) <= 1:
            return [Candidate(unchanged, self._predict(unchanged), forecast_map=None)]

        plans = self._just_fast_enough(self._ways(goal), goal)
        fast_enough = [plan for plan in plans if self._measurements[plan].excess(goal) <= 1]
        if len(fast_enough) < 2:
            nearest = min(plans, key=lambda plan: self._measurements[plan].excess(goal))
            return [Candidate(nearest, self._measurements[nearest], forecast_map=None)]
        rivals = [Candidate(plan, self._measurements[plan], self._forecast(plan)) for plan in fast_enough]
        return sorted(rivals, key=lambda candidate: -(candidate.forecast_map or 0))

    def model(self, plan: Plan) -> Checkpoint:
        """Before any fine-tuning. With no cuts, its network is the source's own."""
        model = read_checkpoint(self._cut_files[plan.steps - 1]) if plan.steps else self._source
        model.network.to(self._device)
        return model.with_info(imgsz=plan.imgsz)

    def judged_map(self, model: Checkpoint) -> float:
        """On views of the judging images."""
        size = fitted_size(model.info.imgsz, self._train)
        return self._views.score(torch_pipeline(model, *size, batch=_BATCH, tile=self._spec.tile)).map or 0

    def source_map_at(self, imgsz: int) -> float:
        """The source model's `judged_map` at an input size."""
        if imgsz not in self._source_maps:
            self._source_maps[imgsz] = self.judged_map(self._source.with_info(imgsz=imgsz))
        return self._source_maps[imgsz]

    def _ways(self, goal: PruneSpec) -> list[int | None]:
        """The input sizes at which to cut, and None for a smaller input alone."""
        if not goal.resize:
            return [self._source.info.imgsz]
        too_slow = list(takewhile(lambda plan: self._predict(plan).excess(goal) > 1, self._plans_along(None)))
        in_reach = [plan for plan in too_slow if self._predict(plan).excess(goal) <= _MOST_SPEEDUP_FROM_CUTS]
        sizes = [plan.imgsz for plan in in_reach or too_slow[-1:]]
        spread = np.linspace(0, len(sizes), min(_SIZES_WITH_CUTS, len(sizes)), endpoint=False)
        return [*(sizes[round(place)] for place in spread), None]

    def _plans_along(self, way: int | None) -> Iterator[Plan]:
        """Ever faster, from the model with no cuts. A cut is made when it is first reached."""
        if way is None:
            yield from (Plan(imgsz, steps=0) for imgsz in range(self._source.info.imgsz, SIZE_STEP, -SIZE_STEP))
            return
        for steps in count():
            if steps > len(self._cut_files) and not self._cut_further():
                return
            yield Plan(way, steps)

    def _just_fast_enough(self, ways: Sequence[int | None], goal: PruneSpec) -> list[Plan]:
        """A measured plan for each way. Where a race proves a prediction wrong, the plan moves by as much."""
        errors = dict.fromkeys(ways, 1.0)
        raced: dict[int | None, list[Plan]] = {way: [] for way in ways}
        for _ in range(_MOST_RACES):
            plans = {way: self._first_to_meet(goal, way, errors[way]) for way in ways}
            self._race({plan for way, plan in plans.items() if not self._is_known(plan, goal, errors[way])})
            for way, plan in plans.items():
                raced[way].append(plan)
                errors[way] = self._error(plan, goal)

        def latest_to_meet(plans: list[Plan]) -> Plan:
            return min(reversed(plans), key=lambda plan: max(1, self._measurements[plan].excess(goal)))

        return list(dict.fromkeys(map(latest_to_meet, raced.values())))

    def _first_to_meet(self, goal: PruneSpec, way: int | None, error: float) -> Plan:
        """Or else the way's last plan."""
        for plan in self._plans_along(way):
            if self._is_known(plan, goal, error):
                excess = self._measurements[plan].excess(goal)
            else:
                excess = error * self._predict(plan).excess(goal)
            if excess <= 1 - self.speedometer.margin:
                break
        return plan

    def _race(self, plans: set[Plan]) -> None:
        if not plans:
            return
        entrants = sorted(plans)
        speeds = self.speedometer.measure([self.model(plan) for plan in entrants])
        self._raced_again |= plans & self._measurements.keys()
        self._measurements.update(zip(entrants, speeds, strict=True))

    def _is_known(self, plan: Plan, goal: PruneSpec, error: float) -> bool:
        """Whether its measured speed is to be believed, given the `error` that its way's latest race showed.

        A plan that was far slower than that may have been raced on a busy machine. To rule it out for good would cost
        accuracy for speed that nobody asked for, so it gets a second race.
        """
        if plan not in self._measurements:
            return False
        return plan in self._raced_again or self._error(plan, goal) <= (1 + _RACE_NOISE) * error

    def _error(self, plan: Plan, goal: PruneSpec) -> float:
        """Its measured time over its predicted one."""
        return self._measurements[plan].excess(goal) / self._predict(plan).excess(goal)

    def _predict(self, plan: Plan) -> Speed:
        if plan not in self._predictions:
            self._predictions[plan] = self.speedometer.predict(self.model(plan))
        return self._predictions[plan]

    def _cut_further(self) -> bool:
        """False if nothing is left to cut."""
        self._is_cut_to_the_end = self._is_cut_to_the_end or not self._pruner.step(_STEP_SHARE)
        if self._is_cut_to_the_end:
            return False
        path = self._folder / f"{len(self._cut_files)}.safetensors"
        self._pruner.checkpoint.save(path)
        self._cut_files.append(path)
        logger.info(f"Cut the layers to {self._pruner.share:.0%} of their time")
        return True

    def _forecast(self, plan: Plan) -> float:
        """Fine-tuning takes a cut model most of the way back to its teacher: the source, at the same input size."""
        teacher_map = self.source_map_at(plan.imgsz)
        if not plan.steps:
            return teacher_map
        return teacher_map - _LASTING_SHARE * (teacher_map - self.judged_map(self.model(plan)))

    def _may_drop_level(self, lighter: Checkpoint, time_share: float) -> bool:
        """A level goes if that loses less than a smaller input would for as much time, and little in all."""
        imgsz = self._source.info.imgsz
        source_map = self.source_map_at(imgsz)
        if not source_map:
            return False
        loss = source_map - self.judged_map(lighter)
        if not _LEAST_LEVEL_LOSS < loss <= _MOST_LEVEL_LOSS:
            return loss <= _LEAST_LEVEL_LOSS
        half_the_pixels = max(2, round(imgsz / math.sqrt(2) / SIZE_STEP)) * SIZE_STEP
        loss_per_halving = source_map - self.source_map_at(half_the_pixels)
        return loss <= -math.log2(time_share) * loss_per_halving

    @cached_property
    def _views(self) -> Views:
        return Views(judging_images(self._train), mirror=self._spec.augment.mirror)

    @cached_property
    def _pruner(self) -> Pruner:
        cost = self.speedometer.cost
        return Pruner(self._source, self._spec, self._fitting, cost=cost, may_drop_level=self._may_drop_level)

    @cached_property
    def _folder(self) -> Path:
        return self._resources.enter_context(temporary_folder())
