"""Lets the runner's tests use bundles that another Python exported, where PyTorch is not installed."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def bundle(request):
    exported = os.environ.get("EDGEDET_TEST_BUNDLE")
    return Path(exported) if exported else request.getfixturevalue("bundle")
