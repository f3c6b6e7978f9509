import fcntl
import json
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from edgedet.cli.main import main
from edgedet.data.formats.loading import load_dataset
from edgedet.data.synthetic import write_scenes
from edgedet.runtime import selection

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# A shell's background job ignores SIGINT, and so would every process that a test starts and interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The longest files go first, so that both workers of `make test` end together. The second needs none of the shared
# fixtures, and keeps one worker busy while the other builds them for the first.
FIRST_FILES = [
    "tests/workflows/test_export.py",
    "tests/models/test_families.py",
    "tests/workflows/test_build.py",
    "tests/runtime/nvidia/test_jetpack.py",
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {file: place for place, file in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that skips, unless it is for hardware.")


def fail_if_skipped(report, node):
    expected = node.get_closest_marker("gpu") or node.get_closest_marker("avx512") or hasattr(report, "wasxfail")
    if report.skipped and node.config.getoption("--no-skips") and not expected:
        report.outcome, report.longrepr = "failed", f"Only tests for a GPU or AVX-512 may skip. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A whole file skips here, when it cannot import a package."""
    return fail_if_skipped((yield), collector)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEDET_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def build_once(request, tmp_path_factory):
    """Gives the named folder, which `fill` has filled for all the workers. Tests only read it."""
    root = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        root = root.parent

    def build(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with (root / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what another worker's failure left
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return build


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("EDGEDET_TEST_DATA")
    if not folder:
        pytest.skip("set EDGEDET_TEST_DATA to the folder of real data")
    return Path(folder)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, *words):
        """Whether it failed as bad input should: status 2, and one error line that holds the words."""
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return (self.status, self.out, len(errors)) == (2, "", 1) and all(word in errors[0] for word in words)


def run_command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture
def brief_pruning(monkeypatch):
    """Pruning weighs channels and judges models on as few images as it can."""
    monkeypatch.setattr("edgedet.metrics.views._VIEWS", 1)
    monkeypatch.setattr("edgedet.metrics.views._LEAST_IMAGES", 1)
    monkeypatch.setattr("edgedet.pruning.pruner._IMPORTANCE_BATCHES", 2)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        return Outcome(run_command(*arguments), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def scenes(build_once):
    """The data.yaml of a small synthetic dataset of 64×96 images."""

    def write(folder):
        write_scenes(folder / "scenes", train=320, val=40, height=64, width=96)

    return build_once("synthetic", write) / "scenes" / "data.yaml"


@pytest.fixture(scope="session")
def dataset(scenes):
    return load_dataset(scenes)


@pytest.fixture(scope="session")
def trained(scenes, build_once):
    """The checkpoint of a small model that works on `scenes`."""

    def train(folder):
        options = ["--data", scenes, "--imgsz", 96, "--epochs", 16, "--out", folder / "shapes"]
        assert run_command("train", "demo", *options) == 0

    return build_once("trained", train) / "shapes" / "best.safetensors"


@pytest.fixture(scope="session")
def bundle(trained, scenes, build_once, private_cache):
    """`trained`, exported for this machine in INT8 and float.

    No race decides its ranks: INT8 is ahead of float, and the runtimes are in the order of the target's profile.
    """

    def rank_int8_first(draft, variants, frames):
        in_order = sorted(variants, key=lambda variant: variant.precision != "int8")
        return selection.rank_variants(draft, in_order, frames)

    def export(folder):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("EDGEDET_CACHE", str(folder / "cache"))
            patch.setattr("edgedet.export.bundling.rank_variants", rank_int8_first)
            patch.setattr(selection, "fastest_first", lambda pipelines, frames: range(len(pipelines)))
            assert run_command("export", trained, "--data", scenes, "--max-drop", 4, "--out", folder / "bundle") == 0

    exported = build_once("exported", export)
    # Each worker gets the calibration and the compiled code, as if it had exported the bundle itself.
    shutil.copytree(exported / "cache", private_cache, dirs_exist_ok=True)
    return exported / "bundle"
