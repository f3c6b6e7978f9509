"""Opens whatever a user gives as MODEL, together with the data that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from edgedet.core.bundle import FLOAT_GRAPH, MANIFEST, Bundle
from edgedet.core.errors import EdgedetError, parameter
from edgedet.core.files import exists, is_file, valid_text
from edgedet.data.dataset import Sample
from edgedet.data.input_size import input_size
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.selection import open_fastest
from edgedet.runtime.streams import open_variant_streams, suits_streams

if TYPE_CHECKING:
    from edgedet.export.importing.imported import ImportedModel
    from edgedet.models.checkpoint import Checkpoint


@dataclass(frozen=True)
class OnnxHints:
    """What the user says of an ONNX file, in place of its metadata."""

    layout: str | None = None
    names: str | None = None


@dataclass(frozen=True)
class RunOptions:
    """`backend` and `precision` apply to a bundle; `imgsz` and `device` to a checkpoint; `hints` to ONNX."""

    backend: str | None = None
    precision: str | None = None
    imgsz: str | None = None
    device: str | None = None
    tile: int | None = None
    hints: OnnxHints = field(default_factory=OnnxHints)


def is_model(path: Path) -> bool:
    """Whether a path is a bundle, or is named as a model's file is."""
    return path.suffix.lower() in (".pt", ".safetensors", ".onnx") or is_file(path / MANIFEST)


def open_onnx(path: Path, hints: OnnxHints, classes: Sequence[str] | None = None) -> "ImportedModel | None":
    """None if the path is not an ONNX file's."""
    if path.suffix.lower() != ".onnx" or path.is_dir():
        if hints != OnnxHints():
            raise EdgedetError(
                f"{parameter('layout')} and {parameter('names')} describe an ONNX file, which {path} is not: drop them"
            )
        return None
    if (path.parent / MANIFEST).is_file() and path.name == FLOAT_GRAPH:
        raise EdgedetError(f"{path} is part of a bundle: give its folder, {path.parent}")
    from edgedet.export.importing.imported import ImportedModel

    return ImportedModel.open(path, hints.layout, hints.names, classes)


def open_checkpoint(path: Path, classes: Sequence[str] | None = None) -> "Checkpoint":
    """A checkpoint or a YOLO .pt file, cut down to `classes` if they are given."""
    if not exists(path):
        raise EdgedetError(f"model {path} does not exist: check the path")
    if (path / MANIFEST).is_file():
        raise EdgedetError(f"{path} is a bundle, which is final: give the checkpoint that it was exported from")
    if path.suffix.lower() == ".onnx":
        raise EdgedetError(f"{path} can be exported but not trained or pruned: give a checkpoint or a YOLO .pt file")
    if is_file(path) and not is_model(path):
        raise EdgedetError(
            f"{path} is not a model that edgedet reads: give a YOLO .pt file, a .safetensors checkpoint or, "
            "unless it is to be pruned, an ONNX file"
        )
    from edgedet.models.loading import load_model

    checkpoint = load_model(path)
    return checkpoint.with_classes(list(classes)) if classes else checkpoint


def open_pipeline(path: Path, options: RunOptions, samples: Sequence[Sample] = ()) -> tuple[Pipeline, str]:
    """Any model's pipeline, and the name of what runs it.

    `samples` are those that it will score. They shape the input, where it is not fixed.
    """
    imported = open_onnx(path, options.hints)
    if path.is_dir() and not (path / "best.safetensors").is_file():
        if options.imgsz or options.device:
            raise EdgedetError(
                "a bundle's input size and device are fixed at export: "
                f"drop {parameter('imgsz')} and {parameter('device')}"
            )
        return _open_bundle(Bundle.open(path), options, images=len(samples))
    if options.backend or options.precision:
        raise EdgedetError(
            f"{parameter('backend')} and {parameter('precision')} choose among a bundle's variants: "
            "export the model first"
        )
    if imported:
        if options.device:
            raise EdgedetError(
                f"an ONNX file runs on the CPU: drop {parameter('device')}, or export it for a {parameter('target')}"
            )
        return imported.pipeline(imported.input_size(options.imgsz, samples), options.tile), "onnxruntime-original"
    checkpoint = open_checkpoint(path)
    from edgedet.models.torch_backend import choose_device, torch_pipeline

    checkpoint.network.to(choose_device(options.device))
    size = input_size(options.imgsz, checkpoint.info.imgsz, samples)
    return torch_pipeline(checkpoint, *size, tile=options.tile), "pytorch-fp32"


def _open_bundle(bundle: Bundle, options: RunOptions, images: int) -> tuple[Pipeline, str]:
    variant, pipeline = open_fastest(bundle, options.backend, options.precision, tile=options.tile)
    if suits_streams(bundle, variant, images):
        pipeline.close()
        pipeline = open_variant_streams(bundle, variant, options.tile)
    return pipeline, variant.name


def model_name(model: Path) -> str:
    """Trainers leave RUN/best.* or RUN/weights/best.*, and the run's name says more, if the path gives one."""
    if model.stem != "best" or model.parent == Path():
        return valid_text(model.stem)
    folder = model.resolve().parent
    run = folder.parent if folder.name == "weights" else folder
    return valid_text(run.name)


def stored_thresholds(model: Path) -> dict[str, float]:
    """Those of a bundle, by class."""
    if not is_file(model / MANIFEST):
        raise EdgedetError(f"{parameter('thresholds')} uses those stored in a bundle, which {model} is not: drop it")
    return Bundle.open(model).stored_thresholds()
