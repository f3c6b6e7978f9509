"""One side of a race: for each line on standard input, it times a pass over a video's frames or a folder's images."""

import json
import os
import re
import sys
import time
from importlib import import_module
from pathlib import Path

import cv2

MOST_SECONDS = 1.5
FOLDER_IMAGES = 8  # few enough for a slow side to see them all in a pass


def frames(path):
    if Path(path).is_dir():
        yield from (cv2.imread(str(image)) for image in sorted(Path(path).iterdir())[:FOLDER_IMAGES])
        return
    capture = cv2.VideoCapture(path)
    while (frame := capture.read()[1]) is not None:
        yield frame


def peak_mib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(video, factory, options):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    module, function = factory.split(".")
    detect = getattr(import_module(module), function)(**json.loads(options))
    for _ in sys.stdin:
        time.sleep(0.25)  # the other side's threads spin for a moment after its turn
        print(json.dumps(timed_pass(detect, video)), file=answers, flush=True)


def timed_pass(detect, video):
    """Decoding runs on threads of its own, so it is finished before the clock starts."""
    decoded, times = list(frames(video)), []
    detect(decoded[0])
    for frame in decoded * 2:
        start = time.perf_counter()
        detect(frame)
        times.append(1000 * (time.perf_counter() - start))
        if sum(times) > 1000 * MOST_SECONDS:
            break
    return times


if __name__ == "__main__":
    main(*sys.argv[1:])
