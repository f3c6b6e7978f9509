"""One side of camera_file_speed.py: for each line on standard input, it times a whole video, decoding included."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from side import frames


def peer(video, **options):
    """Its usual loop: read a frame, then detect."""
    from peer import detector

    detect = detector(**options)
    detect(next(frames(video)))

    def run():
        start = time.perf_counter()
        count = sum(detect(frame) is not None for frame in frames(video))
        return count, time.perf_counter() - start

    return run


def ours(video, bundle):
    """As `edgedet watch --jsonl`. Loading the model is left out, as it is for the peer; writing the records is not."""
    from edgedet import Watcher

    def run():
        with tempfile.TemporaryDirectory() as folder:
            records = Path(folder, "out.jsonl")
            watcher, start = Watcher(bundle, video, jsonl=records), time.perf_counter()
            watcher.run()
            return len(records.read_bytes().splitlines()), time.perf_counter() - start

    return run


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    run = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    for turn, _ in enumerate(sys.stdin):
        time.sleep(0.25)  # the other side's threads spin for a moment after its turn
        count, seconds = run() if turn else (1, 0)  # a race's first turn only waits for each side to load
        assert not turn or count == int(sys.argv[3]), f"{count} frames were detected"
        print(json.dumps([1000 * seconds / count]), file=answers, flush=True)
