"""`edgedet doctor`. It imports what it checks only as it checks it, so that it runs on a broken install."""

import json
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module
from typing import Any, Literal

from edgedet import __version__
from edgedet.core import host
from edgedet.core.errors import EdgedetError, first_line
from edgedet.core.target import Target
from edgedet.runtime.backends import cache
from edgedet.runtime.backends.base import Backend, BackendUnavailableError, BrokenRuntimeError, Check
from edgedet.runtime.backends.probing import ProbeFailedError, run_probe
from edgedet.runtime.backends.table import BACKENDS, get_backend

_JETPACK_6_RELEASE = 36  # of Jetson Linux
_JETPACK_OPENCV = (
    f"{host.SEE_JETPACK_PACKAGES}, then run `pip uninstall opencv-python opencv-python-headless` "
    "and `pip install 'numpy<2'`"
)


def doctor() -> dict[str, Any]:
    targets = host.matching_targets()
    checks = [
        Check("edgedet", "ok", f"{__version__} on Python {platform.python_version()}, {host.processor()}"),
        *_runtimes(targets),
        _instructions(),
        _opencv(),
        _cache(),
    ]
    if host.is_jetson():
        checks += [*_jetson_release(), _power_mode()]
    return {
        "targets": [target.name for target in targets],
        "checks": [asdict(check) for check in checks],
        "healthy": all(check.status != "problem" for check in checks),
    }


def _runtimes(targets: list[Target]) -> Iterator[Check]:
    """Those of this machine's targets, and those for an NVIDIA GPU wherever they are installed."""
    names = [name for target in targets for name in target.runtimes]
    for backend in BACKENDS.values():
        if backend.uses_cuda and backend.automatic and backend.is_installed():
            names.append(backend.name)
    for backend in map(get_backend, dict.fromkeys(names)):
        yield from _probe(backend)


def _probe(backend: Backend) -> list[Check]:
    """A back end's checks, made in a child process so that a runtime that aborts is a finding like any other."""
    if not backend.is_installed():
        return _checks(backend)
    try:
        printed = run_probe(f"from {__name__} import print_checks; print_checks({backend.name!r})")
    except ProbeFailedError as error:
        return [Check(backend.name, "problem", f"{backend.package} {error}", backend.repair_remedy(error))]
    last_line = printed.splitlines()[-1]  # a runtime may print lines of its own
    return [Check(**fields) for fields in json.loads(last_line)]


def print_checks(backend_name: str) -> None:
    """The child's side of `_probe`."""
    print(json.dumps([asdict(check) for check in _checks(get_backend(backend_name))]))


def _checks(backend: Backend) -> list[Check]:
    try:
        return backend.checks()
    except BackendUnavailableError as error:
        is_problem = backend.is_essential() or isinstance(error, BrokenRuntimeError)
        return [Check(backend.name, "problem" if is_problem else "advice", error.cause, error.remedy)]
    except EdgedetError as error:  # a wrong setting, which reinstalling would not mend
        return [Check(backend.name, "problem", str(error))]


def _instructions() -> Check:
    dot_products = host.int8_instructions()
    if dot_products or not host.cpu_flags():
        return Check("CPU instructions", "ok", ", ".join(dot_products) or "not listed by this system")
    found = "no 8-bit dot product, so INT8 gains less"
    return Check("CPU instructions", "advice", found, "compare the precisions with `edgedet bench`")


def _opencv() -> Check:
    jetson = host.is_jetson()
    try:
        cv2 = import_module("cv2")
    except ImportError as error:
        fix = _JETPACK_OPENCV if jetson else "run `pip install --force-reinstall opencv-python-headless`"
        return Check("OpenCV", "problem", first_line(error), fix)
    found = f"{cv2.__version__} with NumPy {import_module('numpy').__version__}"
    if re.search(r"GStreamer:\s*YES", cv2.getBuildInformation()):
        return Check("OpenCV", "ok", f"{found} and GStreamer")
    if jetson:
        return Check("OpenCV", "problem", f"{found} has no GStreamer, which CSI cameras need", _JETPACK_OPENCV)
    return Check("OpenCV", "advice", f"{found} has no GStreamer", "for GStreamer sources, use the system's OpenCV")


def _cache() -> Check:
    if cache.is_writable():
        return Check("Cache", "ok", str(cache.root()))
    builds_are_slow = any(backend.builds_engines and backend.is_installed() for backend in BACKENDS.values())
    status: Literal["problem", "advice"] = "problem" if builds_are_slow else "advice"
    return Check("Cache", status, f"{cache.root()} is not writable", "set EDGEDET_CACHE to a writable folder")


def _jetson_release() -> Iterator[Check]:
    release = host.jetson_release()
    if release is None:  # hidden, as in a container
        return
    major = int(release.partition(".")[0])
    if major < _JETPACK_6_RELEASE:
        yield Check("Jetson Linux", "problem", release, "flash JetPack 6 or newer")
    else:
        yield Check("Jetson Linux", "ok", release)


def _power_mode() -> Check:
    mode = host.power_mode()
    if mode is None:
        return Check("Power mode", "advice", "nvpmodel does not answer", "run `sudo nvpmodel -q` outside any container")
    if mode.startswith("MAXN"):
        return Check("Power mode", "ok", mode)
    modes = re.findall(r"<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=(\S+?)\s*>", host.read("etc/nvpmodel.conf"))
    fastest = [f"run `sudo nvpmodel -m {number}` for {name}" for number, name in modes if name.startswith("MAXN")]
    fix = fastest[0] if fastest else "choose the highest mode of /etc/nvpmodel.conf with `sudo nvpmodel -m ID`"
    return Check("Power mode", "advice", f"{mode}, which limits the clocks", f"if power and cooling allow, {fix}")
