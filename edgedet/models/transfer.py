"""Makes the model that training starts from: a recipe's network, with whatever of the starting weights fits it."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgedet.core.contract import Origin
from edgedet.core.errors import EdgedetError, abridged, parameter
from edgedet.core.recipe import FAMILIES, Anchors, ModelSpec, Recipe, TrainSpec
from edgedet.data.anchors import ENOUGH_REACHABLE, box_sizes, fit_anchors, reachable_share
from edgedet.data.dataset import Sample
from edgedet.models.checkpoint import Checkpoint, CheckpointInfo
from edgedet.models.families.table import build_network, network_class
from edgedet.models.loading import StartingWeights, read_starting_weights
from edgedet.models.network import Network
from edgedet.models.surgery import Replacement, layer_widths, replace_layers

logger = logging.getLogger(__name__)

_LEAST_BACKBONE_SHARE = 0.9
_HEAD_SWITCHES = ("reg_max", "depthwise_head")  # a recipe that leaves these unset takes the starting weights'
_SIZE_SWITCHES = ("family", "width", "depth", "max_channels", "c3k", "backbone")
_WEIGHTLESS_SWITCHES = ("anchors", "enhance", "nms", "proposals")


def with_pruned_size(recipe: Recipe, weights: Path | None) -> Recipe:
    """A smaller input is one of pruning's cuts, so a recipe that states no size takes that of pruned weights."""
    if "imgsz" in recipe.train.model_fields_set or not weights or weights.suffix.lower() != ".safetensors":
        return recipe
    model = read_starting_weights(weights, recipe.model).model
    if not (model and model.is_pruned):
        return recipe
    trained_size = model.info.training.imgsz if model.info.training else model.info.imgsz
    sizes = {"imgsz": trained_size, "test_imgsz": recipe.train.test_imgsz or model.info.imgsz}
    return recipe.model_copy(update={"train": recipe.train.model_copy(update=sizes)})


def start_checkpoint(
    recipe: Recipe, class_names: list[str], samples: Sequence[Sample], weights: Path | None
) -> Checkpoint:
    """A model for these classes. `samples` shape its anchors. Pruned weights keep their layers."""
    torch.manual_seed(recipe.train.seed)
    source = read_starting_weights(weights, recipe.model) if weights else None
    if source and source.model and source.model.is_pruned:
        return _from_pruned(recipe, class_names, samples, source.model, source.name)

    spec = recipe.model
    if spec.anchors in ("auto", "kmeans"):
        default_anchors = network_class(spec.family).default_anchors(spec)
        spec = spec.model_copy(update={"anchors": _fitted_anchors(default_anchors, spec, recipe.train, samples)})
    if source and source.model and source.model.info.model.family == spec.family:
        unset = [switch for switch in _HEAD_SWITCHES if getattr(spec, switch) is None]
        spec = spec.model_copy(update={switch: getattr(source.model.info.model, switch) for switch in unset})
    if source and spec.p2 and spec.p2_shortcut is None:
        spec = spec.model_copy(update={"p2_shortcut": _needs_p2_shortcut(source)})

    network = build_network(spec, len(class_names))
    if source:
        replaced = _inherit(network, spec, class_names, source)
    else:
        logger.info("Training from scratch")
        replaced = {}
    info = _info(spec, class_names, recipe.train, source.origin if source else Origin())
    return Checkpoint(network, info).with_info(replaced=replaced)


def _needs_p2_shortcut(source: StartingWeights) -> bool:
    """Weights with a stride-4 level need what they were trained with. The shortcut keeps all others intact."""
    if source.model and source.model.info.model.p2:
        return bool(source.model.info.model.p2_shortcut)
    return True


def _info(spec: ModelSpec, class_names: list[str], train: TrainSpec, origin: Origin) -> CheckpointInfo:
    imgsz = train.test_imgsz or train.imgsz
    return CheckpointInfo(model=spec, class_names=class_names, imgsz=imgsz, origin=origin)


def _inherit(
    network: Network, spec: ModelSpec, class_names: list[str], source: StartingWeights
) -> dict[str, Replacement]:
    """Copy every tensor whose role and shape match. Returns the activations that were replaced to match the source."""
    replaced: dict[str, Replacement] = {}
    if source.model and not _differences(source.model.info.model, spec, (*_SIZE_SWITCHES, *_HEAD_SWITCHES)):
        layers = dict(network.named_modules())
        replaced = {name: kind for name, kind in source.model.info.replaced.items() if name in layers}
        replace_layers(network, replaced)
        # An anchor-free head's default widths depend on the classes and levels, and its weights are worth more.
        widths = layer_widths(source.model.network)
        network.adopt_widths({name: widths[name] for name in widths if name in layers and name.startswith("head.")})

    taken = network.inherit_body(source.tensors)
    if source.model and type(source.model.network) is type(network):
        network.inherit_classes(source.model.network, _class_ids(class_names, source.model.info.class_names))
        taken |= _equal_parameters(network, source)  # the prediction layers' too, where the classes are the same
    _report(network, taken, spec, source)
    return replaced


def _equal_parameters(network: Network, source: StartingWeights) -> set[str]:
    shared = {name: tensor for name, tensor in network.named_parameters() if name in source.tensors}
    return {name for name, tensor in shared.items() if torch.equal(tensor, source.tensors[name])}


def _from_pruned(
    recipe: Recipe, class_names: list[str], samples: Sequence[Sample], pruned: Checkpoint, name: str
) -> Checkpoint:
    own, wanted, train = pruned.info.model, recipe.model, recipe.train
    unset = [switch for switch in (*_HEAD_SWITCHES, "p2_shortcut") if getattr(wanted, switch) is None]
    switches = [switch for switch in ModelSpec.model_fields if switch not in (*_WEIGHTLESS_SWITCHES, *unset)]
    if differences := _differences(own, wanted, switches):
        raise EdgedetError(f"{name} is pruned, so its architecture cannot change: {_remedy(own, differences)}")

    changes: dict[str, Any] = {"enhance": wanted.enhance, "proposals": wanted.proposals}
    if "none" not in (own.nms, wanted.nms):  # a one-to-one head is part of the shape
        changes["nms"] = wanted.nms
    if "anchors" in FAMILIES[own.family].switches and wanted.anchors != "default":
        changes["anchors"] = _anchors_of_pruned(pruned.network, wanted, train, samples)
    spec = own.model_copy(update=changes)

    model = pruned.reshaped(spec, class_names, _class_ids(class_names, pruned.info.class_names))
    logger.info(f"{name} is pruned: it keeps its layers, and trains at an input size of {train.imgsz}")
    info = _info(spec, class_names, train, pruned.info.origin)
    return Checkpoint(model.network, info).with_info(replaced=pruned.info.replaced)


def _anchors_of_pruned(network: Any, wanted: ModelSpec, train: TrainSpec, samples: Sequence[Sample]) -> Anchors:
    """Anchors for every level, of which only those that pruning has left are fitted to the data."""
    if isinstance(wanted.anchors, list):
        return wanted.anchors
    fitted = _fitted_anchors([level.anchors for level in network.levels], wanted, train, samples)
    by_stride = {level.stride: anchors for level, anchors in zip(network.levels, fitted, strict=True)}
    return [by_stride.get(level.stride, level.anchors) for level in network.all_levels]


def fits_anchors(recipe: Recipe, samples: Sequence[Sample]) -> bool:
    """Whether training on these images starts by replacing the family's default anchors."""
    spec = recipe.model
    if spec.anchors not in ("auto", "kmeans"):
        return False
    sizes = box_sizes(samples, recipe.train.imgsz, recipe.train.tile)
    return _need_fitting(network_class(spec.family).default_anchors(spec), spec, sizes)


def _fitted_anchors(anchors: Anchors, spec: ModelSpec, train: TrainSpec, samples: Sequence[Sample]) -> Anchors:
    sizes = box_sizes(samples, train.imgsz, train.tile)
    if not _need_fitting(anchors, spec, sizes):
        return anchors
    fitted = fit_anchors(sizes, anchors)
    logger.info(f"Anchors fitted to the data: {fitted}")
    return fitted


def _need_fitting(anchors: Anchors, spec: ModelSpec, sizes: np.ndarray) -> bool:
    """`kmeans` always fits anchors to the boxes' `sizes`; `auto` does so only when the given ones miss some."""
    if not len(sizes):
        return False
    return spec.anchors == "kmeans" or reachable_share(sizes, anchors) < ENOUGH_REACHABLE


def _class_ids(class_names: list[str], source_names: list[str]) -> list[int | None]:
    """Each class's number in the source, in any letter case, or None for a new one."""
    in_any_case = {name.casefold(): number for number, name in enumerate(source_names)}
    exact = {name: number for number, name in enumerate(source_names)}
    return [exact.get(name, in_any_case.get(name.casefold())) for name in class_names]


def _differences(source: ModelSpec, spec: ModelSpec, switches: Sequence[str]) -> list[str]:
    return [switch for switch in switches if getattr(source, switch) != getattr(spec, switch)]


def _remedy(source: ModelSpec, differences: list[str]) -> str:
    if "family" in differences:
        return f"use a {source.family} recipe"
    settings = ", ".join(f"{switch}: {json.dumps(getattr(source, switch))}" for switch in differences)
    return f"give its own, with {parameter('overrides')} 'model={{{settings}}}'"


def _report(network: Network, taken: set[str], spec: ModelSpec, source: StartingWeights) -> None:
    sizes = {name: tensor.numel() for name, tensor in network.named_parameters()}

    def share(prefix: str) -> float:
        part = {name: size for name, size in sizes.items() if name.startswith(prefix)}
        return sum(size for name, size in part.items() if name in taken) / sum(part.values())

    if share("backbone.") < _LEAST_BACKBONE_SHARE:
        remedy = "give weights of the same family and size"
        if source.model and (differences := _differences(source.model.info.model, spec, _SIZE_SWITCHES)):
            remedy = f"it has another architecture, so {_remedy(source.model.info.model, differences)}"
        raise EdgedetError(
            f"{source.name} fits only {share('backbone.'):.0%} of this recipe's backbone: {remedy}, "
            f"or train from scratch with {parameter('weights', 'none')}"
        )
    new_parts = dict.fromkeys(name.split(".")[0] for name in sizes if name not in taken)
    new_layers = f"; new layers in: {abridged(new_parts)}" if new_parts else ""
    logger.info(f"Loaded {share(''):.1%} of the parameters from {source.name}{new_layers}")
