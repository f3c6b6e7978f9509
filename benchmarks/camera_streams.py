"""Watches eight 720p RTSP cameras at 25 FPS, and reports each one's share and how old its frames are when detected.

Each picture carries its number as a bar code, so age runs from the moment that the encoded frame left the camera,
through the RTSP server, and rests on no clock of edgedet's. One feed serves all eight, and shares the cores.
"""

import argparse
import re
import tempfile
import threading
import time
from collections import defaultdict
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
from camera_rig import BUNDLE, rig
from common import VIDEO
from side import frames

from edgedet import Watcher

CAMERAS, FPS, BITS, CELL = 8, 25, 8, 32
LENGTH = 250  # frames in the loop, which is longer than the watcher lets a delay become
WARM_UP_SECONDS = 2


def numbered(index, frame):
    frame[:CELL, : BITS * CELL] = np.repeat(index >> np.arange(BITS) & 1, CELL)[:, None] * 255
    return frame


def number_of(image):
    return int(((image[CELL // 2, CELL // 2 : BITS * CELL : CELL, 1] > 128) << np.arange(BITS)).sum())


def encoded_frames(folder):
    """Each ends with the next one's delimiter, so that FFmpeg passes it on at once."""
    pictures = (numbered(*pair) for pair in enumerate(islice(cycle(frames(str(VIDEO))), LENGTH)))
    clip = rig.encode(pictures, folder / "clip.h264", FPS, "-b:v", "4M", "-x264-params", "aud=1")
    _, delimiter, *parts = re.split(rb"(\x00\x00\x00\x01\x09.)", clip.read_bytes(), flags=re.DOTALL)
    return delimiter, [unit + delimiter for unit in parts[::2]]


def send(pipe, delimiter, units, sent, done):
    pipe.write(delimiter)
    start = time.monotonic()
    for index in count():
        if done.wait(start + index / FPS - time.monotonic()):
            return
        sent[index % LENGTH] = start + index / FPS  # when it was due, so that a late sender counts against us
        pipe.write(units[index % LENGTH])


def measure(url, sent, seconds, tile):
    ages, own, start = defaultdict(list), [], float("inf")
    with Watcher(BUNDLE, [{"name": f"camera {n + 1}", "source": url} for n in range(CAMERAS)], tile=tile) as watcher:
        for result in watcher:
            now = time.monotonic()
            if start == float("inf") and watcher.status()["health"] == "ok":
                start = now + WARM_UP_SECONDS
            if now > start + seconds:
                break
            if now > start:
                ages[result.source].append(1000 * (now - sent[number_of(result.image)]))
                own.append(1000 * result.age)
    total = len(own)
    print(f"tile {tile}: {total / seconds:.1f} of {CAMERAS * FPS} FPS detected, with {watcher.status()['runner']}")
    for name, values in [*sorted(ages.items()), ("all", np.concatenate(list(ages.values()))), ("own `age_ms`", own)]:
        p50, p99, most = np.percentile(values, (50, 99, 100))
        print(f"  {name}: share {len(values) / total:.1%}; age p50 {p50:.0f}, p99 {p99:.0f}, most {most:.0f} ms")
    print(f"  outages: {sum(source['outages'] for source in watcher.status()['sources'])}")


def main(seconds):
    with tempfile.TemporaryDirectory() as folder, rig.RtspServer(Path(folder)).start() as server:
        stream, sent, done = encoded_frames(Path(folder)), {}, threading.Event()
        source = "-probesize", 32, "-analyzeduration", 0, "-f", "h264", "-framerate", FPS, "-i", "-"
        with server.feed("road", *source).start() as feed:
            sender = threading.Thread(target=send, args=(feed.process.stdin, *stream, sent, done))
            sender.start()
            try:
                for tile in (None, 640):  # tiles multiply the model's work, for a deep overload
                    measure(server.url("road"), sent, seconds, tile)
            finally:
                done.set()
                sender.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    main(parser.parse_args().seconds)
