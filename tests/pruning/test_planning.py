import math

import pytest

from edgedet.core.recipe import PruneSpec
from edgedet.pruning.planning import (
    Attempt,
    TrainingEffort,
    fine_tuning_epochs,
    first_speedup,
    next_speedup,
    reason_to_skip,
)

LONG = TrainingEffort(seconds=900, epochs=60, tuning_map50=80)


@pytest.mark.parametrize("most_within_budget", [1.05, 1.2, 1.5, 2.2, 4, 20])
def test_the_goals_close_in_on_the_fastest_model_within_the_budget(most_within_budget):
    attempts, goal = [], first_speedup(PruneSpec(), LONG, images=500, max_drop=1)
    while goal:
        drop = (math.log(goal) / math.log(most_within_budget)) ** 2
        attempts.append(Attempt(goal, speedup=goal, drop=drop, accepted=drop <= 1))
        assert len(attempts) <= 8
        goal = next_speedup(attempts, max_drop=1)
    fastest = max((attempt.goal for attempt in attempts if attempt.accepted), default=1)
    assert min(most_within_budget, 10) / 1.2 <= fastest <= most_within_budget


def test_nothing_faster_is_tried_after_a_goal_that_was_out_of_reach():
    assert next_speedup([Attempt(goal=2, speedup=1.7, drop=0, accepted=True)], max_drop=1) is None


@pytest.mark.parametrize(
    ("training", "images", "words"),
    [
        (LONG, 300, None),
        (LONG._replace(tuning_map50=12), 300, "12.0 mAP50"),
        (LONG, 9, "only 9 training images"),
        (LONG._replace(seconds=20), 300, "more than 2 times the 20 s"),
    ],
)
def test_pruning_is_skipped_where_it_cannot_pay_unless_a_goal_is_stated(dataset, training, images, words):
    samples = [sample for sample in dataset.split("train") if len(sample.xyxy)][:images]
    reason = reason_to_skip(PruneSpec(), training, samples)
    assert words in reason if words else reason is None
    assert reason_to_skip(PruneSpec(speedup=1.5), training, samples) is None


def test_fine_tuning_is_shortened_to_fit_the_time():
    assert fine_tuning_epochs(PruneSpec(), LONG, images=500) == 20
    assert fine_tuning_epochs(PruneSpec(speedup=2), LONG, images=500) == 30
    hurried = fine_tuning_epochs(PruneSpec(time_limit=0.5), LONG, images=500)
    assert 6 <= hurried < 0.5 * 60 / 2  # the dense model and the pruned one each take that many
    assert fine_tuning_epochs(PruneSpec(time_limit=0.5, epochs=40), LONG, images=500) == 40


def test_a_build_leaves_time_for_a_second_try_or_else_aims_low():
    def plan(time_limit):
        spec = PruneSpec(time_limit=time_limit)
        return fine_tuning_epochs(spec, LONG, images=500), first_speedup(spec, LONG, images=500, max_drop=1)

    assert plan(2) == (20, 1.4)
    assert plan(1.5) == (16, 1.4)  # 220 s of searching and exporting, and 16 × 4.6 epochs of 15 s, fit in 1,350 s
    assert plan(1.2) == (20, 1.2)
