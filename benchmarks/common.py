"""What the benchmark scripts share: data, the peer's environment and interleaved timing."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from edgedet import Detections
from edgedet.metrics.coco import coco_accuracy

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("EDGEDET_TEST_DATA", HERE.parent.parent / "shared" / "data")).resolve()
WORK = HERE.parent / "runs" / "benchmarks"
INFERENCE = WORK / "inference"  # the exports of inference_speed.py
COCO = DATA / "coco"
WEIGHTS = DATA / "weights" / "yolov5n.pt"
VIDEO = DATA / "videos" / "dashcam-720p.mp4"
_PEER = HERE.parent / ".peer"
_PEER_SIDES = ("peer.", "sahi_side.", "ultralytics_side.")


def peer_command(*arguments):
    """A command line for the peer's Python, which is installed on first use."""
    requirements, installed = HERE / "peer-requirements.txt", _PEER / "installed.txt"
    if not installed.is_file() or installed.read_text() != requirements.read_text():
        venv.create(_PEER, with_pip=True)
        subprocess.run([_PEER / "bin" / "pip", "install", "-q", "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return [_PEER / "bin" / "python", *map(str, arguments)]


def peer(job, script="peer.py", **options):
    """Run one function of a script in the peer's environment."""
    subprocess.run(peer_command(HERE / script, job, json.dumps(options, default=str)), check=True, stdout=sys.stderr)


def edgedet(*arguments, statuses=(0,)):
    """Run a command as a user would, and return its JSON."""
    done = subprocess.run([sys.executable, "-m", "edgedet", *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    if done.returncode not in statuses:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def looped_video(loops):
    """The 720p H.264 clip, so many times over."""
    path = WORK / "videos" / f"dashcam-{loops}-times.mp4"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        repeated = ["-stream_loop", str(loops - 1), "-i", VIDEO]
        subprocess.run(["ffmpeg", "-v", "error", *repeated, "-an", "-c", "copy", path], check=True)
    return path


def side(factory, frames=VIDEO, **options):
    """The command that serves timings of `module.function(**options)`, in the environment it needs."""
    arguments = [HERE / "side.py", frames, factory, json.dumps(options, default=str)]
    return peer_command(*arguments) if factory.startswith(_PEER_SIDES) else [sys.executable, *arguments]


def race(sides, rounds=9):
    """Time each side in its own process, taking turns. Gives each one's median, p99 and rounds' medians, in ms."""
    with ExitStack() as stack:
        workers = {}
        for name, command in sides.items():
            workers[name] = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            _block(workers[name])
        blocks = [{name: _block(worker) for name, worker in workers.items()} for _ in range(rounds)]
    return {
        name: {
            "ms": statistics.median(ms for block in blocks for ms in block[name]),
            "p99": np.percentile([ms for block in blocks for ms in block[name]], 99),
            "rounds": [statistics.median(block[name]) for block in blocks],
        }
        for name in sides
    }


def ratio(slow, fast):
    """A speed-up as the ratio of medians, with its range over the rounds."""
    each = [first / second for first, second in zip(slow["rounds"], fast["rounds"], strict=True)]
    return f"{slow['ms'] / fast['ms']:.2f}× (rounds {min(each):.2f}–{max(each):.2f})"


def _block(worker):
    worker.stdin.write(b"\n")
    worker.stdin.flush()
    return json.loads(worker.stdout.readline())


def peer_accuracy(model, shape, dataset, script="peer.py", **options):
    """The peer's detections on the validation split, scored by the evaluator that scores ours."""
    samples = dataset.split("val")
    with tempfile.TemporaryDirectory() as folder:
        images, found = Path(folder, "images.json"), Path(folder, "detections.json")
        images.write_text(json.dumps([str(sample.path) for sample in samples]))
        peer("predict", script, model=model, shape=shape, images=images, out=found, **options)
        tables = [np.array(rows, np.float32).reshape(-1, 6) for rows in json.loads(found.read_text())]
    detections = [Detections(table[:, :4], table[:, 4], table[:, 5].astype(int)) for table in tables]
    return coco_accuracy(samples, detections, dataset.class_names)
