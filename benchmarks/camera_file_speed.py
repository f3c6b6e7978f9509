"""Races `edgedet watch` against the peer's read-then-detect loop on a minute of 720p H.264, every frame detected."""

import argparse
import json
import sys

from camera_rig import BUNDLE
from common import HERE, INFERENCE, VIDEO, looped_video, peer_command, race, ratio
from side import frames

LOOPS = 40


def main(rounds):
    video, count = looped_video(LOOPS), LOOPS * sum(1 for _ in frames(str(VIDEO)))

    def loop(name, **options):
        return [HERE / "camera_loops.py", name, json.dumps({"video": video, **options}, default=str), str(count)]

    theirs = {"model": INFERENCE / "peer.xml", "shape": (384, 640)}
    sides = {
        "edgedet": [sys.executable, *loop("ours", bundle=BUNDLE)],
        "peer": peer_command(*loop("peer", **theirs)),
        "peer, one PyTorch thread": peer_command(*loop("peer", **theirs, torch_threads=1)),
    }
    times = race(sides, rounds)
    for name, timing in times.items():
        print(f"{name}: {1000 / timing['ms']:.1f} FPS over {count} frames")
    best = min((timing for name, timing in times.items() if name.startswith("peer")), key=lambda timing: timing["ms"])
    print(f"speed-up over the peer at its best: {ratio(best, times['edgedet'])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    main(parser.parse_args().rounds)
