import pytest
import torch

from edgedet.bench.scoring import score
from edgedet.models.checkpoint import read_checkpoint
from edgedet.models.torch_backend import torch_pipeline
from edgedet.pruning.cost import CostModel
from edgedet.pruning.search import Material, Pruner


@pytest.fixture
def shrink(trained, dataset):
    def run(cost, share, source=None, tuning=()):
        source = source or read_checkpoint(trained)
        pruner = Pruner(source, Material(source.info.training, dataset.split("train"), tuning), cost)
        pruner.shrink(share)
        return pruner.checkpoint

    return run


def test_dead_channels_go_first_and_live_ones_stay(shrink, trained, dataset):
    source = read_checkpoint(trained)
    norm = source.network.backbone["p3"].down.bn
    norm.weight.data[:16] = norm.bias.data[:16] = 0
    pruned = shrink(CostModel.from_flops(16), 0.999, source)
    assert torch.equal(pruned.network.backbone["p3"].down.bn.weight, norm.weight[16:])


def test_a_moderate_cut_still_works_before_any_fine_tuning(shrink, dataset):
    assert score(torch_pipeline(shrink(CostModel.from_flops(16), 0.85), 64, 96), dataset.split("val")).map50 > 60


def test_where_activations_cost_time_the_largest_maps_are_swapped_first(shrink):
    cost = CostModel(1e-9, {"silu": 1e-7, "mish": 1e-7, "hardswish": 0, "relu": 0}, 0, 16)
    assert shrink(cost, 0.99).info.replaced == {"stem.act": "hardswish"}


def test_the_input_shrinks_only_where_that_costs_little(shrink, trained, dataset):
    cost, tuning = CostModel.from_flops(16), dataset.split("val")
    assert shrink(cost, 0.95, tuning=tuning).info.imgsz == 96
    oversized = read_checkpoint(trained).with_info(imgsz=160)  # it learnt at 96, so less is better
    assert shrink(cost, 0.7, oversized, tuning).info.imgsz == 128


def test_a_slight_saving_from_activations_is_taken_only_to_avoid_deep_cuts(shrink):
    cost = CostModel(1e-9, {"silu": 1e-8, "mish": 1e-8, "hardswish": 0, "relu": 0}, 0, 16)
    assert "hardswish" not in shrink(cost, 0.95).info.replaced.values()
    assert shrink(cost, 0.69).info.replaced["stem.act"] == "hardswish"
