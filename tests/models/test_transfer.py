"""What training takes from its starting weights."""

import json
from dataclasses import replace

import pytest
import torch

from edgedet import EdgedetError
from edgedet.core.recipe import load_recipe
from edgedet.data.anchors import COCO_ANCHORS
from edgedet.models.checkpoint import Checkpoint, read_checkpoint
from edgedet.models.loading import load_model
from edgedet.models.surgery import layer_widths, replace_layers
from edgedet.models.transfer import fits_anchors, start_checkpoint
from edgedet.pruning.dependencies import ChannelGroups
from edgedet.pruning.levels import without_a_level

IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
NARROW = ["model.width=0.125"]


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return read_checkpoint(tmp_path / "model.safetensors")


def test_boxes_and_classes_of_the_same_name_carry_over(real_data, tmp_path):
    weights = real_data / "weights/yolo11n.pt"
    started = reloaded(start_checkpoint(load_recipe("yolo11n"), ["helmet", "Car"], [], weights), tmp_path)
    before, after = load_model(weights).network(IMAGES), started.network(IMAGES)
    torch.testing.assert_close(after[::2], before[::2])
    torch.testing.assert_close([level[..., 1] for level in after[1::2]], [level[..., 2] for level in before[1::2]])
    assert all(level[..., 0].sigmoid().mean() < 0.05 for level in after[1::2]) and not started.is_pruned


@pytest.mark.parametrize(("anchors", "imgsz"), [("kmeans", 96), ("auto", 64)])
def test_fitted_anchors_leave_the_coarsest_level_alone_where_all_objects_are_small(dataset, anchors, imgsz):
    samples = [replace(sample, xyxy=sample.xyxy / 5) for sample in dataset.split("train")]
    recipe = load_recipe("yolov5n", [*NARROW, f"model.anchors={anchors}", f"train.imgsz={imgsz}"])
    fine, *_, coarse = start_checkpoint(recipe, dataset.class_names, samples, None).info.model.anchors
    assert fits_anchors(recipe, samples) and fine != COCO_ANCHORS[0] and coarse == COCO_ANCHORS[-1]


def test_the_papers_switches_keep_every_pretrained_layer_and_can_be_pruned(real_data):
    weights = real_data / "weights/yolov8n.pt"
    source = load_model(weights)
    recipe = load_recipe("yolov8n", ["model={p2: true, upsample: carafe, cbam: true}"])
    network = start_checkpoint(recipe, source.info.class_names, [], weights).network.eval()
    state = network.state_dict()
    assert all(torch.equal(state[key], tensor) for key, tensor in source.network.state_dict().items())
    assert network(IMAGES)[0].shape == (2, 16, 24, 64)
    assert network.top_down["p2"].block.fuse.conv in ChannelGroups(network).roots


@pytest.mark.parametrize("name", ["yolov5n", "yolo11n", "yolov4"])
def test_an_added_stride_4_level_leaves_the_other_levels_outputs_as_they_were(name, tmp_path):
    anchors = [[(8, 8)]] * 4
    three, four = ([f"model.anchors={json.dumps(sizes)}"] * (name != "yolo11n") for sizes in (anchors[1:], anchors))
    small, weights = [*NARROW, "model.depth=0.2"], tmp_path / "source.safetensors"
    source = start_checkpoint(load_recipe(name, small + three), ["a"], [], None)
    source.save(weights)
    recipe = load_recipe(name, [*small, *four, "model.p2=true"])
    network = reloaded(start_checkpoint(recipe, ["a"], [], weights), tmp_path).network

    before, after = source.network.train()(IMAGES), network.train()(IMAGES)
    torch.testing.assert_close(after[-len(before) :], before)
    sum(output.square().sum() for output in after).backward()
    last_norm = [layer for layer in network.bottom_up["p3"].modules() if isinstance(layer, torch.nn.BatchNorm2d)][-1]
    assert last_norm.weight.grad.abs().min() > 0  # so the new branch can learn


def test_weights_that_were_trained_with_no_stride_4_shortcut_get_none(tmp_path):
    recipe = load_recipe("yolo11n", [*NARROW, "model.p2=true"])
    source = start_checkpoint(recipe, ["a"], [], None)
    source.save(tmp_path / "source.safetensors")
    started = start_checkpoint(recipe, ["a"], [], tmp_path / "source.safetensors")
    torch.testing.assert_close(started.network(IMAGES), source.network(IMAGES))


def test_a_one_to_one_head_starts_from_an_ordinary_one(tmp_path):
    ordinary = start_checkpoint(load_recipe("yolo26n", [*NARROW, "model.nms=hard"]), list("abc"), [], None)
    ordinary.save(tmp_path / "ordinary.safetensors")
    dual = start_checkpoint(load_recipe("yolo26n", NARROW), list("abc"), [], tmp_path / "ordinary.safetensors")
    expected = ordinary.network.eval()(IMAGES)
    torch.testing.assert_close(reloaded(dual, tmp_path).network.all_outputs(IMAGES), expected + expected)


@pytest.mark.parametrize(
    ("name", "settings", "block", "layer"),
    [
        ("yolo26n", NARROW, "psa.blocks.0.attention", "backbone.p4.block.bypass.conv"),
        ("yolov5n", NARROW, "backbone.p3.block.blocks.1", "backbone.p4.down.conv"),
        ("faster-rcnn-uav", [*NARROW, "model.backbone=resnet18"], None, "backbone.body.layer2.0.conv1"),
    ],
)
def test_a_pruned_model_keeps_its_shape_for_other_classes(dataset, tmp_path, name, settings, block, layer):
    recipe, samples = load_recipe(name, [*settings, "train.imgsz=96"]), dataset.split("train")[:8]
    pruned = start_checkpoint(recipe, ["a", "b"], samples, None)
    if block:
        pruned = next(without_a_level(pruned, samples, recipe.train))
        replace_layers(pruned.network, {block: "identity"})
        pruned = pruned.with_info(replaced=pruned.info.replaced | {block: "identity"})
    ChannelGroups(pruned.network).remove(pruned.network.get_submodule(layer), list(range(8)))
    pruned.save(tmp_path / "pruned.safetensors")

    started = reloaded(start_checkpoint(recipe, ["c", "b", "d"], samples, tmp_path / "pruned.safetensors"), tmp_path)
    before, after = pruned.network.state_dict(), started.network.state_dict()
    changed = {key.rpartition(".")[0] for key in before if not torch.equal(before[key], after[key])}
    class_predictors = {name for name in pruned.network.output_layer_names() if ".box." not in name}
    assert before.keys() == after.keys() and changed == class_predictors

    wider = load_recipe(name, [*settings, "model.width=0.25"])
    with pytest.raises(EdgedetError, match=r"is pruned, so its architecture cannot change.*width: 0.125"):
        start_checkpoint(wider, ["a"], samples, tmp_path / "pruned.safetensors")


def test_training_goes_on_from_a_pruned_checkpoint_at_its_size(cli, trained, scenes, tmp_path):
    source = read_checkpoint(trained)
    ChannelGroups(source.network).remove(source.network.backbone["p5"].down.conv, list(range(64)))
    Checkpoint(source.network, source.info).save(tmp_path / "pruned.safetensors")
    command = "train", "yolov5n", "--weights", tmp_path / "pruned.safetensors", "--data", scenes, "--epochs", 1
    result = cli(*command, "--set", "train.lr=0.0001", "--out", tmp_path / "run", "--json").json
    tuned = read_checkpoint(tmp_path / "run/best.safetensors")
    assert (layer_widths(tuned.network), tuned.info.imgsz) == (layer_widths(source.network), 96)
    assert result["validation"]["map50"] > 60


@pytest.mark.parametrize(("classes", "words"), [(["a", "b"], "Loaded 100.0%"), (["a", "c"], "new layers in: head")])
def test_the_head_is_called_new_only_if_a_class_is(tmp_path, caplog, classes, words):
    recipe = load_recipe("yolo11n", NARROW)
    start_checkpoint(recipe, ["a", "b"], [], None).save(tmp_path / "own.safetensors")
    with caplog.at_level("INFO", logger="edgedet"):
        start_checkpoint(load_recipe("yolo11n", [*NARROW, "train.seed=1"]), classes, [], tmp_path / "own.safetensors")
    assert words in caplog.text and ("new layers" in caplog.text) == ("c" in classes)
