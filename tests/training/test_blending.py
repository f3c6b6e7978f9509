from dataclasses import replace

import pytest
import torch

from edgedet.core.outputs import claimed
from edgedet.core.recipe import TrainSpec
from edgedet.models.checkpoint import read_checkpoint
from edgedet.training.blending import best_blend
from edgedet.training.hardware import open_hardware
from edgedet.training.loop import TrainingRun, fit
from edgedet.workflows.shared.runs import begin


def filled(checkpoint, value):
    model = read_checkpoint(checkpoint)
    for tensor in model.network.state_dict().values():
        tensor.fill_(value)
    return model


def values(model):
    tensors = [tensor for tensor in model.network.state_dict().values() if tensor.is_floating_point()]
    return torch.cat([tensor.flatten() for tensor in tensors])


@pytest.mark.parametrize(
    ("points", "kept"),
    [
        ({8: 60, 6: 61, 4: 62}, 4),
        ({8: 60, 6: 62, 4: 61}, 6),
        ({8: 60, 6: 59}, 8),  # halfway is not even scored
        ({8: 0, 6: 0}, 8),
    ],
)
def test_weights_go_back_towards_the_start_only_while_that_helps(trained, points, kept):
    start, tuned = filled(trained, 0), filled(trained, 8)
    blend = best_blend(tuned, start.network, judge=lambda model: points[values(model)[0].item()])
    assert values(blend).unique().tolist() == [kept]
    assert (values(start).unique().tolist(), values(tuned).unique().tolist()) == ([0], [8])


@pytest.fixture
def run(trained, dataset, tmp_path):
    samples, spec = dataset.split("train"), TrainSpec(imgsz=64, epochs=2, batch=4)
    with claimed(tmp_path), open_hardware("cpu") as hardware:
        begin(tmp_path, "train", {})
        yield TrainingRun(read_checkpoint(trained), spec, samples[:8], samples[8:10], tmp_path, hardware)


def test_training_leaves_the_model_that_it_was_given_as_it_was(run, trained):
    tuned = fit(run)
    assert torch.equal(values(run.start), values(read_checkpoint(trained)))
    assert not torch.equal(values(tuned), values(run.start))


def test_a_run_that_resumes_after_its_blend_does_not_blend_twice(run):
    def nearness_to_start(model):
        return -(values(model) - values(run.start)).norm().item()

    last_epoch = fit(replace(run, judge=lambda model: 0))
    halfway = (values(last_epoch) + values(run.start)) / 2
    for _ in range(2):
        blend = fit(replace(run, judge=nearness_to_start))
        torch.testing.assert_close(values(blend), halfway)
        assert blend.info.epochs == run.start.info.epochs + 2
