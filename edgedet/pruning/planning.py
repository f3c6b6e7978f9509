"""What `build` tries in the time that it has: whether to prune at all, how long to fine-tune, and which speed-ups."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from edgedet.core.recipe import MOST_SPEEDUP, PruneSpec
from edgedet.data.dataset import Sample
from edgedet.metrics.evidence import TRUSTED_IMAGES, WORKING_MAP50, is_enough

# Roughly what a candidate costs: timing and exporting, the search, and for each epoch of fine-tuning one of the pruned
# model with its teacher, and a cheaper one at a smaller input alone. The dense model's further epochs come once.
_FIXED_SECONDS = 50
_SEARCH_IMAGES = 2000  # the search takes as long as training on this many
_EPOCHS_PER_EPOCH = 1.8
_LEAST_EPOCH_SHARE = 0.1  # of training's epochs; with fewer, a pruned model does not recover
_FAIR_EPOCH_SHARE = 0.25  # fine-tuning is shortened as far as this to leave time for a second candidate

_LOSS_AT_TWICE_THE_SPEED = 4.0  # points of mAP, as a first guess. Loss grows about as the square of log(speed-up)
_CAUTIOUS_SHARE = 0.25  # of the budget, which is aimed at where a rejected candidate can have no successor
_LEAST_SPEEDUP = 1.15
_LEAST_STEP = 1.08  # two speed-ups that are nearer than this give the same model


class TrainingEffort(NamedTuple):
    """What the train stage took and reached."""

    seconds: float
    epochs: int
    tuning_map50: float


class Attempt(NamedTuple):
    goal: float  # the speed-up that was asked for
    speedup: float
    drop: float | None  # points of mAP, on the judging images
    accepted: bool


def fine_tuning_epochs(spec: PruneSpec, training: TrainingEffort, images: int) -> int:
    """Half of training's for one stated goal, and a third for each of several, or as many as there is time for."""
    if spec.epochs:
        return spec.epochs
    wanted = math.ceil(training.epochs / (2 if spec.has_goal else 3))
    for_each_of_two = _affordable_epochs(spec, training, images, candidates=2)
    if not spec.has_goal and for_each_of_two >= _FAIR_EPOCH_SHARE * training.epochs:
        return min(wanted, for_each_of_two)
    for_one = _affordable_epochs(spec, training, images, candidates=1)
    return min(wanted, max(for_one, _least_epochs(training)))


def reason_to_skip(spec: PruneSpec, training: TrainingEffort, samples: Sequence[Sample]) -> str | None:
    """For output: why pruning cannot pay, if that is plain beforehand. A goal that the user stated is always tried."""
    if spec.has_goal:
        return None
    if training.tuning_map50 < WORKING_MAP50:
        return (
            f"pruning was skipped, as at {training.tuning_map50:.1f} mAP50 on the tuning split the model is too weak "
            "to show what it would lose"
        )
    object_counts = [len(sample.xyxy) for sample in samples if len(sample.xyxy)]
    if not is_enough(images=len(object_counts), objects=sum(object_counts)):
        return (
            f"pruning was skipped, as only {len(object_counts)} training images hold objects, "
            f"and judging a pruned model takes {TRUSTED_IMAGES}"
        )
    if _affordable_epochs(spec, training, len(samples), candidates=1) < (spec.epochs or _least_epochs(training)):
        return (
            f"pruning was skipped, as it would take more than {spec.time_limit:g} times the {training.seconds:.0f} s "
            "of training. To try it all the same, raise prune.time_limit or set prune.speedup"
        )
    return None


def first_speedup(spec: PruneSpec, training: TrainingEffort, images: int, max_drop: float) -> float:
    """A guess at what the budget allows. It is as likely too high as not, so it needs time for a second try."""
    epochs = fine_tuning_epochs(spec, training, images)
    has_second_try = _affordable_epochs(spec, training, images, candidates=2) >= epochs
    aimed_drop = max_drop if has_second_try else _CAUTIOUS_SHARE * max_drop
    return _rounded(2 ** math.sqrt(aimed_drop / _LOSS_AT_TWICE_THE_SPEED))


def next_speedup(attempts: Sequence[Attempt], max_drop: float) -> float | None:
    """The goal to try next, to two places of which the last is 0 or 5. None if no other would tell anything new."""
    accepted = [attempt for attempt in attempts if attempt.accepted]
    fastest_accepted = max(accepted, key=lambda attempt: attempt.speedup, default=None)
    slowest_rejected = min((attempt.goal for attempt in attempts if not attempt.accepted), default=None)

    floor = max(fastest_accepted.goal, fastest_accepted.speedup) if fastest_accepted else 1.0
    if slowest_rejected:
        goal = math.sqrt(floor * slowest_rejected)
    elif fastest_accepted and fastest_accepted.speedup >= fastest_accepted.goal:
        room = math.sqrt(max_drop / max(fastest_accepted.drop or 0, 1e-6))
        goal = floor ** min(max(room, 1.3), 1.6)
    else:
        return None  # the last goal was out of reach
    goal = _rounded(goal)
    return goal if floor * _LEAST_STEP <= goal <= (slowest_rejected or math.inf) / _LEAST_STEP else None


def _rounded(speedup: float) -> float:
    return min(max(round(20 * speedup) / 20, _LEAST_SPEEDUP), MOST_SPEEDUP)


def _least_epochs(training: TrainingEffort) -> int:
    return max(1, math.ceil(_LEAST_EPOCH_SHARE * training.epochs))


def _affordable_epochs(spec: PruneSpec, training: TrainingEffort, images: int, candidates: int) -> int:
    """Of fine-tuning, for each of so many candidates and for the dense model."""
    if not training.seconds:
        return 0
    epoch_seconds = training.seconds / training.epochs
    overhead_seconds = candidates * (_FIXED_SECONDS + _SEARCH_IMAGES / images * epoch_seconds)
    seconds_per_epoch = (1 + candidates * _EPOCHS_PER_EPOCH) * epoch_seconds
    return math.floor((spec.time_limit * training.seconds - overhead_seconds) / seconds_per_epoch)
