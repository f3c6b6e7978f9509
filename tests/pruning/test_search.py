import pytest
import torch

from edgedet.bench.scoring import score
from edgedet.models.checkpoint import read_checkpoint
from edgedet.models.torch_backend import torch_pipeline
from edgedet.pruning.cost import CostModel
from edgedet.pruning.search import Pruner
from edgedet.training.loader import TrainingPictures, batches
from edgedet.training.schedule import Schedule


@pytest.fixture
def shrink(trained, dataset):
    def run(cost, share, source=None):
        source, samples = source or read_checkpoint(trained), dataset.split("train")
        spec = source.info.training
        stream = batches(
            TrainingPictures(samples, Schedule.fit(spec, len(samples)), "none"), 1, torch.device("cpu"), 0, 1
        )
        pruner = Pruner(source, spec, (64, 96), cost, stream)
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
