"""What the camera benchmarks share: the bundle that inference_speed.py exports, and the tests' servers."""

import sys
from importlib import import_module

from common import HERE, WORK

sys.path.append(str(HERE.parent / "tests" / "camera"))
rig = import_module("rig")

MODELS = WORK / "inference"
BUNDLE = MODELS / "384x640"
if not BUNDLE.is_dir():
    sys.exit("run benchmarks/inference_speed.py first: it exports the models")
