"""Drives Ultralytics through its own functions. This runs in an environment that has it."""

import json
import os
import sys
import tempfile
from pathlib import Path

_CONFIG = tempfile.TemporaryDirectory()
(Path(_CONFIG.name) / "Ultralytics").mkdir()
(Path(_CONFIG.name) / "Ultralytics" / "Arial.ttf").touch()  # or it is downloaded; nothing here draws
os.environ.update(
    YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", OPENVINO_TELEMETRY_OPTOUT="1", YOLO_CONFIG_DIR=_CONFIG.name
)

import torch  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.engine import trainer  # noqa: E402


def detector(engine, size):
    """From a frame to boxes in host memory, at edgedet's default thresholds."""
    model = YOLO(engine, task="detect")
    return lambda frame: model.predict(frame, imgsz=size, conf=0.25, iou=0.45, verbose=False)[0].boxes.cpu()


def train(name, data, epochs, out):
    """From random weights, with a schedule for few epochs on a CPU."""
    trainer.autocast = lambda *_, **__: torch.autocast("cpu", torch.bfloat16)  # its own is for GPUs only
    model = YOLO(f"{name}.yaml")
    model.add_callback("on_train_start", lambda run: run.model.to(memory_format=torch.channels_last))
    model.train(
        **{"data": data, "epochs": epochs, "project": out, "name": name, "exist_ok": True, "plots": False},
        **{"imgsz": 416, "batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.003, "warmup_epochs": 1},
        **{"warmup_bias_lr": 0.0, "mosaic": 0.0, "scale": 0.25, "amp": False, "cache": "ram", "val": False},
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](**json.loads(sys.argv[2]))
