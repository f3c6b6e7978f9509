"""Opens an ONNX file, and refuses those that are no box detector."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto
from onnx.checker import ValidationError

from edgedet.core.errors import EdgedetError, first_line
from edgedet.core.files import is_file

MOST_BYTES = 1 << 30
_FAMILIES = "edgedet takes YOLOv5, YOLOv8, YOLO11, YOLO26 and YOLOX detectors"
_TASKS = {"segment": "segmentation", "obb": "rotated-box", "classify": "classification"}
_QUANTISED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    model: onnx.ModelProto
    metadata: dict[str, str]
    input: str
    output: str
    half_input: bool
    batch: int | None  # None where the axis is dynamic
    height: int | None
    width: int | None

    def literal(self, key: str) -> Any:
        """A metadata value that is a Python literal, or None. Nothing in it is run."""
        try:
            return ast.literal_eval(self.metadata.get(key, "None"))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None

    @property
    def is_quantised(self) -> bool:
        return any(node.op_type in _QUANTISED for node in self.model.graph.node)

    @property
    def has_half(self) -> bool:
        return self.half_input or any(t.data_type == TensorProto.FLOAT16 for t in self.model.graph.initializer)


def read_onnx(path: Path) -> OnnxFile:
    model = _load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    _check_kind(path, metadata, {node.op_type for node in model.graph.node})
    output = _detections_output(path, model.graph)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [info for info in model.graph.input if info.name not in weights]
    if len(inputs) != 1:
        raise EdgedetError(f"{path} has {len(inputs)} inputs, where an image alone is expected: {_FAMILIES}")
    kind = inputs[0].type.tensor_type.elem_type
    shape = _shape(inputs[0])
    if kind not in (TensorProto.FLOAT, TensorProto.FLOAT16) or len(shape) != 4 or shape[1] not in (3, None):
        raise EdgedetError(
            f"{path} takes {TensorProto.DataType.Name(kind).lower()} {described(shape)}, where float "
            "batch×3×height×width is expected: give the file as its trainer exports it, for colour images"
        )
    batch, _, height, width = shape
    return OnnxFile(
        path=path,
        model=model,
        metadata=metadata,
        input=inputs[0].name,
        output=output,
        half_input=kind == TensorProto.FLOAT16,
        batch=batch,
        height=height,
        width=width,
    )


def described(shape: tuple[int | None, ...]) -> str:
    return "×".join("?" if side is None else str(side) for side in shape)


def _load(path: Path) -> onnx.ModelProto:
    if not is_file(path):
        raise EdgedetError(f"model {path} does not exist: check the path")
    _check_size(path, path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.output):
        raise EdgedetError(f"{path} is damaged or not an ONNX model: copy or export it again")
    external = [entry for tensor in model.graph.initializer for entry in tensor.external_data]
    lengths = [int(entry.value) for entry in external if entry.key == "length" and entry.value.isdecimal()]
    _check_size(path, sum(lengths))
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (ValidationError, OSError, ValueError) as error:
        raise EdgedetError(
            f"{path} keeps its weights in another file, which cannot be read ({first_line(error)}): "
            "copy that file beside it"
        ) from None
    return model


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise EdgedetError(f"{path} holds {size >> 20} MiB, over the limit of {MOST_BYTES >> 20}: give a smaller model")


def _check_kind(path: Path, metadata: dict[str, str], operators: set[str]) -> None:
    task = metadata.get("task", "detect")
    if task != "detect":
        raise EdgedetError(f"{path} is a {_TASKS.get(task, task[:40])} model: {_FAMILIES}")
    if operators & {"NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMSDynamic_TRT"}:
        raise EdgedetError(f"{path} has NMS built in, with fixed thresholds: export it again without NMS")
    if "GridSample" in operators or "DETR" in metadata.get("head", ""):
        raise EdgedetError(f"{path} is a DETR model: {_FAMILIES}")


def _detections_output(path: Path, graph: onnx.GraphProto) -> str:
    """Older YOLOv5 exports also give each level's five-dimensional logits, which are of no use here."""
    shapes = {info.name: _shape(info) for info in graph.output}
    tables = {name: shape for name, shape in shapes.items() if len(shape) != 5}
    ranks = sorted(map(len, tables.values()))
    if ranks in ([3], [0]):  # a file need not state its output's shape
        return next(iter(tables))
    likeness_by_ranks = {(2,): ", as a classification model does", (3, 4): ", as a segmentation model does"}
    given = " and ".join(described(shape) for shape in shapes.values())
    raise EdgedetError(
        f"{path} gives {given}{likeness_by_ranks.get(tuple(ranks), '')}, where one table of boxes is expected: "
        f"{_FAMILIES}, as their trainers export them"
    )


def _shape(info: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in info.type.tensor_type.shape.dim)
