"""Races bundles of YOLO11n's and YOLO26n's ONNX files against Ultralytics' own OpenVINO INT8 exports of them.

Both sides get the same weights and shape, and the same evaluator. Weights that are absent are first trained on the
hardhat set, which takes about ten minutes for each model.
"""

import argparse
import json
import subprocess
import sys

import numpy as np
from common import HERE, WORK, edgedet, peer_command, race, ratio, side
from training_speed import CLASSES, SOURCE, two_class_copy

from edgedet import Detections
from edgedet.data.formats import load_dataset
from edgedet.metrics.coco import coco_accuracy

FOLDER = WORK / "imported"
EPOCHS = {"yolo11n": 12, "yolo26n": 14}
CASES = {"yolo11n": ("yolo11n", False), "yolo26n": ("yolo26n", False), "yolo26n-end2end": ("yolo26n", True)}
LEAST_MAP50 = 50


def ultralytics(job, **options):
    command = peer_command(HERE / "ultralytics_side.py", job, json.dumps(options, default=str))
    subprocess.run(command, check=True, stdout=sys.stderr)


def export_theirs(case, size, folder, data):
    name, end_to_end = CASES[case]
    weights = FOLDER / name / "weights" / "best.pt"
    if not weights.is_file():
        ultralytics("train", name=name, data=data, epochs=EPOCHS[name], out=FOLDER)
    folder.mkdir(parents=True, exist_ok=True)
    ultralytics("export", weights=weights, size=size, end_to_end=end_to_end, data=data, out=folder)

    samples, images, found = load_dataset(SOURCE, CLASSES).split("val"), folder / "images.json", folder / "found.json"
    images.write_text(json.dumps([str(sample.path) for sample in samples]))
    ultralytics("predict", engine=folder / "model_int8_openvino_model", size=size, images=images, out=found)
    tables = (np.array(rows, np.float32).reshape(-1, 6) for rows in json.loads(found.read_text()))
    accuracy = coco_accuracy(samples, [Detections(t[:, :4], t[:, 4], t[:, 5].astype(int)) for t in tables], CLASSES)
    print(f"  Ultralytics, OpenVINO INT8: {accuracy.map:.2f} mAP, {accuracy.map50:.2f} mAP50")


def export_ours(folder):
    """With the defaults. The first stage is the ONNX file itself, and the last is the variant that is raced."""
    command = "export", folder / "model.onnx", "--data", SOURCE, "--classes", ",".join(CLASSES)
    stages = edgedet(*command, "--out", folder / "bundle", "--overwrite", statuses=(0, 1))["validation"]
    for stage, accuracy in stages.items():
        print(f"  edgedet, {stage}: {accuracy['map']:.2f} mAP, {accuracy['map50']:.2f} mAP50")
    if stages["source model"]["map50"] < LEAST_MAP50:
        print(f"  the model is below {LEAST_MAP50} mAP50: raise its epochs, and delete its weights")


def compare(size, folder):
    def theirs(**options):
        _, *arguments = side(
            "ultralytics_side.detector", engine=folder / "model_int8_openvino_model", size=size, **options
        )
        return peer_command(*arguments)

    ours = side("ours.bundle", path=folder / "bundle")
    times = race({"edgedet": ours, "Ultralytics": theirs(), "Ultralytics, one PyTorch thread": theirs(torch_threads=1)})
    for name, timing in times.items():
        print(f"  {name}: {timing['ms']:.2f} ms")
    fast = times.pop("edgedet")
    print(f"  speed-up over Ultralytics at its best: {ratio(min(times.values(), key=lambda t: t['ms']), fast)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imgsz", default="416x416", metavar="HxW", help="default: as trained")
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    options = parser.parse_args()
    size, data = [int(side) for side in options.imgsz.split("x")], two_class_copy()
    for case in options.case or CASES:
        print(f"{case} at {options.imgsz}")
        folder = FOLDER / f"{case}-{options.imgsz}"
        export_theirs(case, size, folder, data)
        export_ours(folder)
        compare(size, folder)


if __name__ == "__main__":
    main()
