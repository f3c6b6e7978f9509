"""Opens whatever a user gives as MODEL, together with the data that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgedet.core.bundle import Bundle
from edgedet.core.errors import EdgedetError
from edgedet.core.progress import note
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.formats import load_dataset
from edgedet.data.input_size import input_size
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.variants import fastest_variant, open_variant

if TYPE_CHECKING:
    from edgedet.models.checkpoint import Checkpoint


@dataclass(frozen=True)
class RunOptions:
    """`backend` and `precision` apply to a bundle; `imgsz` and `device` to a checkpoint."""

    backend: str | None = None
    precision: str | None = None
    imgsz: str | None = None
    device: str | None = None
    tile: int | None = None


def open_dataset(path: Path, classes: Sequence[str] | None = None) -> Dataset:
    dataset = load_dataset(path, classes)
    for line in dataset.notes:
        note(f"Dataset: {line}")
    return dataset


def open_checkpoint(path: Path, classes: Sequence[str] | None = None) -> "Checkpoint":
    """A checkpoint or a YOLOv5 file, cut down to `classes` if they are given."""
    if not path.exists():
        raise EdgedetError(f"model {path} does not exist: check the path")
    from edgedet.models.loading import load_model

    checkpoint = load_model(path)
    return checkpoint.with_classes(list(classes)) if classes else checkpoint


def open_pipeline(path: Path, options: RunOptions, samples: Sequence[Sample] = ()) -> tuple[Pipeline, str]:
    """A bundle's or a checkpoint's pipeline, and the name of what runs it. `samples` shape a checkpoint's input."""
    if path.is_dir() and not (path / "best.safetensors").is_file():
        if options.imgsz or options.device:
            raise EdgedetError("a bundle's input size and device are fixed at export: drop --imgsz and --device")
        bundle = Bundle.open(path)
        variant = fastest_variant(bundle, options.backend, options.precision)
        return open_variant(bundle, variant, tile=options.tile), variant.name
    if options.backend or options.precision:
        raise EdgedetError("--backend and --precision choose among a bundle's variants: export the model first")
    checkpoint = open_checkpoint(path)
    from edgedet.models.torch_backend import choose_device, torch_pipeline

    checkpoint.network.to(choose_device(options.device))
    size = input_size(options.imgsz, checkpoint.info.imgsz, samples)
    return torch_pipeline(checkpoint, *size, tile=options.tile), "pytorch-fp32"
