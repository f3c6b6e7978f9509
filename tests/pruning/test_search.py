from contextlib import closing
from itertools import chain, repeat

import pytest
import torch

from edgedet.core.recipe import PruneSpec
from edgedet.core.target import Target
from edgedet.models.checkpoint import read_checkpoint
from edgedet.pruning.goal import Goal, Speed
from edgedet.pruning.search import Plan, Search

BOARD = Target(name="board", runtimes=["onnxruntime"], precisions=["int8"], channel_alignment=16)


@pytest.fixture(autouse=True)
def brief(brief_pruning, monkeypatch):
    monkeypatch.setattr("edgedet.pruning.search._STEP_SHARE", 0.3)


def searching(source, dataset):
    goal = Goal(PruneSpec(epochs=1), BOARD)
    return closing(Search(source, goal, dataset.split("train"), torch.device("cpu")))


def test_every_way_is_taken_just_to_the_goal_and_a_smaller_input_alone_is_one(trained, dataset):
    oversized = read_checkpoint(trained).with_info(imgsz=160)  # it learnt at 96, so less is better
    with searching(oversized, dataset) as search:
        candidates = search.candidates(PruneSpec(speedup=1.75))
    assert {(each.plan.imgsz, each.plan.steps > 0) for each in candidates} == {(160, True), (128, True), (96, False)}
    assert all(each.speed.speedup >= 1.75 for each in candidates)
    assert candidates[0].plan.imgsz < 160


def test_a_level_that_finds_nothing_goes_and_a_needed_one_stays(trained, dataset):
    with searching(read_checkpoint(trained), dataset) as search:
        (only,) = search.candidates(PruneSpec(speedup=1.03, resize=False))
        pruned = search.model(only.plan)
    assert only.plan == Plan(96, steps=1)
    assert pruned.info.replaced["head.p5"] == "removed" and "p3" in pruned.network.head


def steps_to_reach(speedup, source, dataset, truths_over_prediction):
    """Each step is predicted to add 0.1 to the speed-up, and each race finds that wrong by the next factor."""

    def predict(plan):
        return Speed(1 + plan.steps / 10, None)

    def measure(plans):
        factor = next(truths_over_prediction)
        return [Speed(factor * predict(plan).speedup, None) for plan in plans]

    with searching(read_checkpoint(source), dataset) as search:
        search._cut_further = lambda: True
        search._predict, search.model = predict, lambda plan: plan
        search.speedometer.measure = measure
        (only,) = search.candidates(PruneSpec(speedup=speedup, resize=False))
    return only.plan.steps


@pytest.mark.parametrize(("factor", "speedup", "steps"), [(1.0, 1.5, 5), (0.85, 1.5, 8), (1.25, 1.55, 3)])
def test_a_race_moves_a_plan_to_the_first_that_really_meets_the_goal(trained, dataset, factor, speedup, steps):
    assert steps_to_reach(speedup, trained, dataset, repeat(factor)) == steps


def test_one_race_on_a_busy_machine_does_not_deepen_the_cuts(trained, dataset):
    assert steps_to_reach(1.5, trained, dataset, chain([0.7], repeat(1.0))) == 5
