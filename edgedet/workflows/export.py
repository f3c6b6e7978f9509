"""`edgedet export` and `edgedet calibrate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedet.bench.parity import stage_accuracies
from edgedet.bench.scoring import score
from edgedet.bench.simulation import joint_verdict, simulated_accuracies
from edgedet.core.bundle import CALIBRATION_RECORD, MANIFEST, Bundle
from edgedet.core.errors import EdgedetError
from edgedet.core.files import check_output, staged_folder
from edgedet.core.profiles import CalibrationProfile
from edgedet.core.progress import note
from edgedet.data.dataset import Dataset
from edgedet.data.input_size import input_size
from edgedet.data.splits import shuffled, tuning_split
from edgedet.export.bundling import Images, Source, Wishes, write_bundle
from edgedet.export.calibrator import Calibrator
from edgedet.runtime.backends import runs_on_this_cpu
from edgedet.runtime.variants import fastest_of, open_variant
from edgedet.workflows.models import open_checkpoint

if TYPE_CHECKING:
    from edgedet.models.checkpoint import Checkpoint


@dataclass(frozen=True)
class Shape:
    """What to export of a model."""

    imgsz: str | None = None
    batch: int = 1
    classes: Sequence[str] | None = None


def export(
    model: Path, dataset: Dataset | None, shape: Shape, wishes: Wishes, out: Path, overwrite: bool = False
) -> dict[str, Any]:
    """Write a bundle, and report on the validation split whether it keeps to the budget.

    That is judged on the fastest variant for this CPU, and by simulation on those for other devices.
    """
    check_output(out, overwrite, MANIFEST)
    source, images = _prepare(model, dataset, shape)
    if dataset is None:
        note("No --data: the bundle is float only, and its accuracy is unmeasured")
    with staged_folder(out) as folder:
        write_bundle(source, images, wishes, folder)
    bundle = Bundle.open(out)
    manifest = bundle.manifest
    summary: dict[str, Any] = {
        "bundle": str(out),
        "input": manifest.contract.input.model_dump(),
        "classes": manifest.contract.class_names,
        "variants": [variant.model_dump() for variant in manifest.variants],
        "notes": manifest.notes,
        "within_budget": None,
    }
    if images.validation:
        stages, deployed = stage_accuracies(bundle, images.validation), {}
        if here := [variant for variant in manifest.variants if runs_on_this_cpu(variant.backend)]:
            variant = fastest_of(bundle, here)
            deployed[variant.name] = score(open_variant(bundle, variant), images.validation)
        deployed |= simulated_accuracies(bundle, images.validation)
        if deployed:
            summary["within_budget"], summary["verdict"] = joint_verdict(stages, deployed, wishes.max_drop)
        summary["validation"] = {name: a.model_dump(mode="json") for name, a in (stages | deployed).items()}
    return summary


def calibrate(
    model: Path,
    dataset: Dataset,
    shape: Shape,
    profile: CalibrationProfile,
    out: Path,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the ranges and each layer's sensitivity. A later export of the same model and images reuses them."""
    check_output(out, overwrite, CALIBRATION_RECORD)
    if (out / MANIFEST).exists():
        raise EdgedetError(f"{out} is a bundle: choose another --out")
    source, images = _prepare(model, dataset, shape)
    calibrator = Calibrator(source.graph, source.contract, [sample.path for sample in images.calibration], profile)
    sensitivity = calibrator.sensitivity()
    with staged_folder(out) as folder:
        (folder / CALIBRATION_RECORD).write_text(calibrator.record.model_dump_json(indent=1), encoding="utf-8")
    record = calibrator.record
    return {
        "record": str(out / CALIBRATION_RECORD),
        "images": record.images,
        "tensors": len(record.ranges),
        "sensitivity": sensitivity,
    }


def traced(name: str, stages: Mapping[str, "Checkpoint"], size: tuple[int, int], batch: int = 1) -> Source:
    """The last of `stages`, ready for export."""
    from edgedet.models.torch_backend import torch_pipeline
    from edgedet.models.tracing import trace

    *_, model = stages.values()
    contract = model.contract(*size, batch)
    pipelines = {stage: torch_pipeline(checkpoint, *size) for stage, checkpoint in stages.items()}
    return Source(name, trace(model.network, contract.input), contract, model.info.origin, pipelines)


def export_images(checkpoint: "Checkpoint", dataset: Dataset) -> Images:
    dataset = dataset.for_model(checkpoint.info.class_names)
    fitting, tuning = tuning_split(dataset.split("train"), imported=checkpoint.info.training is None)
    return Images(shuffled(fitting, "calibration"), tuning, dataset.split("val"))


def _prepare(model: Path, dataset: Dataset | None, shape: Shape) -> tuple[Source, Images]:
    checkpoint = open_checkpoint(model, shape.classes)
    images = export_images(checkpoint, dataset) if dataset else Images()
    size = input_size(shape.imgsz, checkpoint.info.imgsz, [*images.calibration, *images.tuning])
    name = model.resolve().parent.name if model.stem == "best" else model.stem
    return traced(name, {"source model": checkpoint}, size, shape.batch), images
