"""Makes a checkpoint or an ONNX file ready for export, with the images to calibrate and judge it on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from edgedet.core.bundle import Stage
from edgedet.core.class_names import match_names
from edgedet.core.media.images import image_size
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.frames import media_files, still_images
from edgedet.data.input_size import input_size, requested_sides
from edgedet.data.splits import shuffled, tuning_split
from edgedet.export.bundling import ExportImages, ExportModel
from edgedet.export.quantization.quantize import QuantParams
from edgedet.metrics.scoring import find_the_same, float_streams
from edgedet.runtime.pipeline import Pipeline
from edgedet.workflows.shared.models import OnnxHints, model_name, open_checkpoint, open_onnx

if TYPE_CHECKING:
    from edgedet.models.checkpoint import Checkpoint


_MOST_UNLABELLED = 400
_WORTH_TRACING = 100  # images


@dataclass(frozen=True)
class ExportShape:
    """What to export of a model."""

    imgsz: str | None = None
    batch: int = 1
    classes: Sequence[str] | None = None
    hints: OnnxHints = field(default_factory=OnnxHints)


@dataclass(frozen=True)
class Exportable:
    """A checkpoint or an ONNX file, before its input size is chosen."""

    class_names: list[str]
    imported: bool  # trained elsewhere, so no images were held out for tuning
    source: Callable[[Sequence[Sample], Sequence[Sample]], ExportModel]  # from images to fit, and ones to fine-tune on


def traced(
    name: str, model: "Checkpoint", size: tuple[int, int], batch: int = 1, labelled: Sequence[Sample] = ()
) -> ExportModel:
    """A checkpoint, ready for export. `labelled` images let it be fine-tuned for INT8, should that be needed."""
    from edgedet.models.torch_backend import torch_pipeline
    from edgedet.models.tracing import trace

    contract = model.contract(*size, batch)

    def retrain(grids: Mapping[str, QuantParams]) -> onnx.ModelProto:
        from edgedet.training.qat import tune_for_int8

        return trace(tune_for_int8(model, labelled, grids), contract.input)

    graph = trace(model.network, contract.input)
    stages = {Stage.SOURCE: torch_pipeline(model, *size)}
    return ExportModel(
        name=name,
        graph=graph,
        contract=contract,
        origin=model.info.origin,
        stages=stages,
        retrain=retrain if labelled else None,
        tile=model.info.training.tile if model.info.training else None,
    )


def quick_pipeline(model: "Checkpoint", size: tuple[int, int], samples: Sequence[Sample]) -> Pipeline:
    """The checkpoint in float32, for scoring about as many images as `samples`.

    On many, its traced graph takes less time, and is used if it gives PyTorch's boxes on the first few.
    """
    from edgedet.models.torch_backend import torch_pipeline
    from edgedet.models.tracing import trace

    in_pytorch = torch_pipeline(model, *size)
    if len(samples) < _WORTH_TRACING:
        return in_pytorch
    graph = trace(model.network, in_pytorch.contract.input)
    as_graph = float_streams(graph.SerializeToString(), in_pytorch.contract, images=len(samples))
    return as_graph if find_the_same(in_pytorch, as_graph, samples) else in_pytorch


def open_exportable(model: Path, shape: ExportShape) -> Exportable:
    name = model_name(model)
    if imported := open_onnx(model, shape.hints, shape.classes):

        def converted(samples: Sequence[Sample], labelled: Sequence[Sample]) -> ExportModel:
            size = imported.input_size(shape.imgsz, samples)
            scaled = imported.with_pixel_range_of(samples)
            own = imported.input_size(None, samples) if imported.trained_sides() else size
            made = scaled.source(name, size, shape.batch)
            if size == own:
                return made
            return replace(made, stages={**made.stages, Stage.TRAINED_SHAPE: scaled.pipeline(own)})

        return Exportable(class_names=imported.class_names, imported=True, source=converted)
    if shape.imgsz is not None:
        requested_sides(shape.imgsz)  # refuses a wrong size before PyTorch is loaded
    checkpoint = open_checkpoint(model, shape.classes)

    def source(samples: Sequence[Sample], labelled: Sequence[Sample]) -> ExportModel:
        scaled = checkpoint.with_pixel_range_of(samples)
        size = input_size(shape.imgsz, checkpoint.info.imgsz, samples)
        own = input_size(None, checkpoint.info.imgsz, samples)
        made = traced(name, scaled, size, shape.batch, labelled)
        if size == own:
            return made
        return replace(made, stages={**made.stages, Stage.TRAINED_SHAPE: quick_pipeline(scaled, own, samples)})

    return Exportable(class_names=checkpoint.info.class_names, imported=checkpoint.info.training is None, source=source)


def export_images(checkpoint: "Checkpoint", dataset: Dataset) -> ExportImages:
    return _images(dataset.for_model(checkpoint.info.class_names), imported=checkpoint.info.training is None)


def _images(dataset: Dataset, imported: bool) -> ExportImages:
    fitting, tuning = tuning_split(dataset.split("train"), imported)
    return ExportImages(shuffled(fitting, "calibration"), tuning, dataset.split("val"), imported=imported)


@contextmanager
def prepared(path: Path, data: Dataset | Path | None, shape: ExportShape) -> Iterator[tuple[ExportModel, ExportImages]]:
    """A path in place of a dataset is a folder of images or a video, which the model labels for itself."""
    model = open_exportable(path, shape)
    if not isinstance(data, Path):
        images = _images(data.for_model(model.class_names), model.imported) if data else ExportImages()
        # Fine-tuning would unlearn any class that the data has no labels for.
        complete = data and set(match_names(model.class_names, data.class_names)) == set(model.class_names)
        yield model.source([*images.calibration, *images.tuning], images.calibration if complete else ()), images
        return
    with still_images(media_files(data), _MOST_UNLABELLED) as paths:
        unlabelled = [Sample.create(path, image_size(path), np.empty((0, 4)), []) for path in paths]
        source = model.source(unlabelled, ())
        fitting, tuning = tuning_split(unlabelled, imported=True)
        yield source, ExportImages(shuffled(fitting, "calibration"), tuning, imported=True)
