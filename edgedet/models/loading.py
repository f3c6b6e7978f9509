"""Opens a trained model, or any file of weights that training can start from."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from edgedet.core.contract import Origin
from edgedet.core.errors import EdgedetError
from edgedet.core.files import is_file, sha256
from edgedet.core.recipe import ModelSpec
from edgedet.models.checkpoint import Checkpoint, CheckpointInfo, read_checkpoint, read_tensors
from edgedet.models.weights.darknet import is_darknet_name, read_darknet
from edgedet.models.weights.ultralytics import read_ultralytics

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class StartingWeights:
    name: str
    origin: Origin
    tensors: dict[str, Tensor]  # under the names that they have in our networks
    model: Checkpoint | None = None  # if they are a whole detector's


def load_model(path: Path, one_to_one: bool = False) -> Checkpoint:
    """One of our checkpoints, or a `.pt` file of YOLOv5 or Ultralytics. `one_to_one` chooses among YOLO26's heads."""
    if not is_file(path):
        inner = path / "best.safetensors"
        remedy = f"use {inner}" if inner.is_file() else "check the path"
        raise EdgedetError(f"{path} is not a model file: {remedy}")
    if path.suffix.lower() == ".safetensors":
        return read_checkpoint(path)
    if path.suffix.lower() == ".pt":
        return read_ultralytics(path, one_to_one)
    raise EdgedetError(f"{path} is not a model that edgedet reads: give a .safetensors checkpoint or a YOLO .pt file")


def read_starting_weights(path: Path, spec: ModelSpec) -> StartingWeights:
    """A model, a Darknet file or an ImageNet classifier. `spec` is the network that they are wanted for."""
    if is_darknet_name(path.name) and spec.family in ("yolov3", "yolov4"):
        return _darknet_weights(path, spec)
    if path.suffix.lower() == ".safetensors":
        tensors, our_metadata = read_tensors(path)
        if our_metadata is None:
            name = _hub_name(path)
            origin = Origin(name=name, sha256=sha256(path), licence="as on the model's card; trained on ImageNet-1k")
            return StartingWeights(name, origin, _imagenet_backbone(tensors))
    model = load_model(path, one_to_one=spec.nms == "none")
    return StartingWeights(path.name, model.info.origin, model.network.state_dict(), model)


def _darknet_weights(path: Path, spec: ModelSpec) -> StartingWeights:
    stock = read_darknet(path, spec)
    origin = Origin(name=path.name, sha256=sha256(path), licence="as published with the Darknet file")
    tensors = {key: tensor for key, tensor in stock.network.state_dict().items() if key in stock.filled}
    if not any(key.startswith("head.") for key in tensors):
        return StartingWeights(path.name, origin, tensors)
    # The format stores no class names, so these match none.
    info = CheckpointInfo(model=stock.spec, class_names=[""] * stock.classes, imgsz=416, origin=origin)
    return StartingWeights(path.name, origin, tensors, Checkpoint(stock.network, info))


def _imagenet_backbone(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a classifier's tensors, and fold ImageNet's normalisation into its first layer.

    The mean goes into what shifts that layer's output: a ResNet's batch norm subtracts it, and VGG's bias adds it.
    """
    for conv, shift, sign in (("conv1", "bn1.running_mean", 1), ("features.0", "features.0.bias", -1)):
        if shift in tensors and f"{conv}.weight" in tensors:
            weight = tensors[f"{conv}.weight"].float() / torch.tensor(_IMAGENET_STD).view(3, 1, 1)
            tensors[f"{conv}.weight"] = weight
            tensors[shift] = tensors[shift] + sign * weight.sum((2, 3)) @ torch.tensor(_IMAGENET_MEAN)
    return {f"backbone.body.{key}": tensor for key, tensor in tensors.items()}


def _hub_name(path: Path) -> str:
    repository = next((part for part in path.parts if part.startswith("models--")), None)
    return repository.removeprefix("models--").replace("--", "/") if repository else path.name
