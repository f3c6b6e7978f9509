"""Ultralytics' side of a race. This runs in an environment that has it."""

import os

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")

from ultralytics import YOLO


def detector(engine, size):
    """From a frame to boxes in host memory, at edgedet's default thresholds."""
    model = YOLO(engine, task="detect")
    return lambda frame: model.predict(frame, imgsz=size, conf=0.25, iou=0.45, verbose=False)[0].boxes.cpu()
