"""Times each command from start to exit, on inputs of two sizes that are ten times apart.

python benchmarks/commands.py [--scales 1 10] [--only export eval ...]

The model is the COCO YOLO11n at 320 px. At scale 1 there are 200 training and 100 validation images, and a 720p video
of 152 frames. A job may need the output of one above it, which is kept from an earlier run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time

import cv2
import numpy as np
from common import COCO, DATA, WORK, looped_video
from yolo_files import write_description, write_sample

from edgedet.core.media.images import read_image
from edgedet.data.formats.loading import load_dataset

IMAGES = {"train": 200, "val": 100}
VIDEO_LOOPS = 4
HALF_WIDTH, HEIGHT = 320, 480
WEIGHTS = DATA / "weights" / "yolo11n.pt"

DETECT_IN_PYTHON = """
from pathlib import Path
from edgedet import Detector
with Detector("export") as detector:
    for image in Path("data/images/val").iterdir():
        detector(image)
"""
EVALUATE_IN_PYTHON = "from edgedet import api; api.evaluate('export', data='data')"


def jobs(video):
    """Python's arguments for each job. It runs in its scale's folder, and its `--out` is the job's name."""
    model = [WEIGHTS, "--data", "data", "--imgsz", 320]
    commands = {
        "check": ["data", "check", "data"],
        "train": ["train", "yolo11n", "--epochs", 1, "--weights", *model],
        "calibrate": ["calibrate", *model],
        "export": ["export", *model],
        "eval": ["eval", "export", "--data", "data"],
        "bench": ["bench", "export", "--data", "data", "--source", video],
        "predict-images": ["predict", "export", "data/images/val"],
        "predict-video": ["predict", "export", video],
    }
    commands = {name: [*words, "--out", name] for name, words in commands.items()}
    commands["report"] = ["report", "bench", "--overwrite"]
    commands["watch"] = ["watch", "export", video, "--track", "--jsonl", "frames.jsonl", "--overwrite"]
    by_command_line = {name: ["-m", "edgedet", *words] for name, words in commands.items()}
    return by_command_line | {"Detector": ["-c", DETECT_IN_PYTHON], "api.evaluate": ["-c", EVALUATE_IN_PYTHON]}


def write_pairs(folder, scale):
    """A YOLO dataset whose images are two COCO photographs side by side, so that each of them is new."""
    source, random = load_dataset(COCO), np.random.default_rng(0)
    for split, count in IMAGES.items():
        samples = source.split(split)
        for index in range(count * scale):
            halves, xyxy, class_ids = [], [], []
            for left in (0, HALF_WIDTH):
                sample = samples[random.integers(len(samples))]
                halves.append(cv2.resize(read_image(sample.path), (HALF_WIDTH, HEIGHT), interpolation=cv2.INTER_AREA))
                stretch = [HALF_WIDTH / sample.width, HEIGHT / sample.height] * 2
                xyxy.append(sample.xyxy * stretch + [left, 0, left, 0])
                class_ids.append(sample.class_ids)
            write_sample(folder, split, f"{index}.jpg", np.hstack(halves), np.vstack(xyxy), np.hstack(class_ids))
    write_description(folder, source.class_names)


def measure(name, arguments, folder):
    """A job's time, and the peak memory of its largest process. It starts with an empty cache, if it calibrates."""
    shutil.rmtree(folder / name, ignore_errors=True)
    cache = folder / "cache"
    if name in ("calibrate", "export"):
        shutil.rmtree(cache, ignore_errors=True)
    environment = os.environ | {"EDGEDET_CACHE": str(cache)}
    log_file = folder / f"{name}.log"
    with log_file.open("w") as log:
        start = time.perf_counter()
        job = subprocess.Popen(
            [sys.executable, *map(str, arguments)], cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(job.pid, 0)
        seconds = time.perf_counter() - start
    missed_a_budget = os.waitstatus_to_exitcode(status) == 1 and (folder / name).is_dir()
    if status and not missed_a_budget:
        sys.exit(f"{name} failed: see {log_file}")
    return {"seconds": round(seconds, 1), "MiB": round(usage.ru_maxrss / 1024)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--only", nargs="+", choices=jobs(video=None))
    options = parser.parse_args()
    for scale in options.scales:
        folder = WORK / "commands" / str(scale)
        if not (folder / "data" / "data.yaml").is_file():
            write_pairs(folder / "data", scale)
        for name, arguments in jobs(looped_video(VIDEO_LOOPS * scale)).items():
            if not options.only or name in options.only:
                print(f"{name} at scale {scale}: {json.dumps(measure(name, arguments, folder))}", flush=True)


if __name__ == "__main__":
    main()
