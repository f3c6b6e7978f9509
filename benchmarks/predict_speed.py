"""`edgedet predict` from start to exit, on a folder of photos and on a video, with and without annotated copies.

python benchmarks/predict_speed.py BUNDLE [ROUNDS]
"""

import statistics
import sys
import tempfile
import time

from common import DATA, edgedet, looped_video


def frames_per_second(bundle, source, option):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        frames = edgedet("predict", bundle, source, option, "--out", out)["frames"]
        return frames / (time.perf_counter() - start)


if __name__ == "__main__":
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 5
    for source in (DATA / "coco/images/val", looped_video(12)):
        for option in ("--no-annotate", "--annotate"):
            rates = [frames_per_second(sys.argv[1], source, option) for _ in range(rounds)]
            print(f"{source.name} {option}: {statistics.median(rates):.0f} FPS ({min(rates):.0f}–{max(rates):.0f})")
