"""Drives YOLOv5 through its own functions. This runs in the peer's environment."""

import json
import os
import sys
import tempfile
from pathlib import Path

_CONFIG = tempfile.TemporaryDirectory()
(Path(_CONFIG.name) / "Arial.ttf").touch()  # or it is downloaded; nothing here draws
os.environ.update(
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    HF_HUB_OFFLINE="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1",
    YOLOV5_CONFIG_DIR=_CONFIG.name,
    YOLO_CONFIG_DIR=_CONFIG.name,
)

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
from yolov5.models.experimental import attempt_load  # noqa: E402
from yolov5.utils.augmentations import letterbox  # noqa: E402
from yolov5.utils.general import non_max_suppression, scale_boxes  # noqa: E402


def _tensor(frame, shape):
    padded = letterbox(frame, tuple(shape), auto=False)[0]
    return torch.from_numpy(np.ascontiguousarray(padded.transpose(2, 0, 1)[::-1]))[None].float() / 255


def detector(model, shape, torch_threads=None, **nms):
    """From a frame to boxes, as the peer's detect script does it, for a .pt file or an OpenVINO .xml."""
    if torch_threads:
        torch.set_num_threads(torch_threads)
    if model.endswith(".pt"):
        network = attempt_load(model)
    else:
        import openvino

        compiled = openvino.Core().compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"})

        def network(images):
            return torch.from_numpy(compiled(images.numpy())[0])

    @torch.inference_mode()
    def detect(frame):
        (found,) = non_max_suppression(network(_tensor(frame, shape)), **nms)
        scale_boxes(shape, found[:, :4], frame.shape)
        return found

    return detect


def export(weights, shape, images, out):
    """Its best CPU export: ONNX, then NNCF's mixed preset."""
    import nncf
    import openvino

    network = attempt_load(weights)
    network.model[-1].export, network.model[-1].inplace = True, False
    graph = Path(out).with_suffix(".onnx")
    torch.onnx.export(network, (torch.zeros(1, 3, *shape),), graph, opset_version=17, dynamo=False)
    calibration = nncf.Dataset(
        sorted(Path(images).iterdir()), lambda path: _tensor(cv2.imread(str(path)), shape).numpy()
    )
    quantized = nncf.quantize(openvino.convert_model(graph), calibration, preset=nncf.QuantizationPreset.MIXED)
    openvino.save_model(quantized, out, compress_to_fp16=False)


def predict(model, shape, images, out):
    """Detections under edgedet's evaluation thresholds, as rows of xyxy, score and class."""
    detect = detector(model, shape, conf_thres=0.001, iou_thres=0.45, multi_label=True, max_det=500)
    Path(out).write_text(
        json.dumps([detect(cv2.imread(path)).tolist() for path in json.loads(Path(images).read_text())])
    )


def train(**options):
    from yolov5 import train as trainer

    sys.argv[1:] = []
    trainer.run(noplots=True, exist_ok=True, **options)


if __name__ == "__main__":
    globals()[sys.argv[1]](**json.loads(sys.argv[2]))
