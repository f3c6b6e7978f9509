"""Describes the machine that a result was measured on."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import cv2

from edgedet import __version__
from edgedet.bench.result import Machine
from edgedet.core.cores import usable_cores
from edgedet.runtime.backends import BACKENDS


def this_machine() -> Machine:
    versions = {"edgedet": __version__, "python": platform.python_version(), "opencv": cv2.__version__}
    for package in ("numpy", *(entry.package for entry in BACKENDS.values())):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    system = f"{platform.system()} {platform.machine()}"
    return Machine(processor=_processor(), cores=usable_cores(), system=system, versions=versions)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"^(?:model name|Model)\s*: (.+)", info.read_text(), re.MULTILINE) if info.is_file() else None
    return named[1] if named else platform.processor() or platform.machine()
