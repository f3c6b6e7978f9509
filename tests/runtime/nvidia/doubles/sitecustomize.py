"""Python runs this at start-up, which gives a test's child processes the doubles too."""

import os
import sys

import doubles

if doubles.SETTING in os.environ:
    sys.modules.update(doubles.modules())
