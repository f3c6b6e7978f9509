"""DeepStream-Yolo's parser: one (batch, N, 6) output of corners, score and class, before NMS."""

import onnx

from edgedet.core.contract import Contract
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE
from edgedet.export.consumers.common import GRAPH, LABELS, OUTPUT, decoded_graph, one_line_names

_NMS, _NO_CLUSTERING = 2, 4


def files(model: onnx.ModelProto, contract: Contract) -> dict[str, bytes]:
    graph, xyxy, scores = decoded_graph(model, contract)
    step = graph.steps("deepstream")
    class_ids = step("Cast", step("ArgMax", scores, axis=2), to=onnx.TensorProto.FLOAT)
    graph.outputs = [graph.add("Concat", [xyxy, step("ReduceMax", scores, axes=[2]), class_ids], OUTPUT, axis=2)]
    labels = (name.replace(";", ",") for name in one_line_names(contract))  # nvinfer ends a label at a semicolon
    return {
        GRAPH: graph.to_model().SerializeToString(),
        LABELS: "".join(f"{label}\n" for label in labels).encode(),
        "config_infer_primary.txt": _config(contract).encode(),
    }


def _config(contract: Contract) -> str:
    batch = contract.input.batch
    return f"""\
# Copy these files into DeepStream-Yolo's folder, and name this one as the primary GIE's config-file.
[property]
onnx-file={GRAPH}
labelfile-path={LABELS}
model-engine-file=model_b{batch}_gpu0_fp32.engine
gpu-id=0
gie-unique-id=1
process-mode=1
network-type=0
network-mode=0
batch-size={batch}
num-detected-classes={len(contract.class_names)}
model-color-format=0
net-scale-factor={1 / 255}
maintain-aspect-ratio=1
symmetric-padding=1
cluster-mode={_NO_CLUSTERING if contract.nms == "none" else _NMS}
custom-lib-path=nvdsinfer_custom_impl_Yolo/libnvdsinfer_custom_impl_Yolo.so
parse-bbox-func-name=NvDsInferParseYolo
engine-create-func-name=NvDsInferYoloCudaEngineGet

[class-attrs-all]
pre-cluster-threshold={DEFAULT_SCORE}
nms-iou-threshold={DEFAULT_IOU}
"""
