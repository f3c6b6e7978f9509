"""The table of back ends, and what each must provide."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from edgedet.core.errors import EdgedetError, install_hint, unknown_name


class Backend(Protocol):
    """A loaded graph. Fill `input`, then call `run`; its results last until the next call."""

    input: np.ndarray

    def run(self) -> list[np.ndarray]: ...


@dataclass(frozen=True)
class LoadOptions:
    threads: int | None = None
    digest: str | None = None  # the graph's SHA-256, under which a back end may cache what it compiles


class _Entry(NamedTuple):
    module: str  # beside this file, with a `load(graph, options)` function
    package: str
    extra: str


BACKENDS = {
    "openvino": _Entry("openvino_backend", "openvino", "openvino"),
    "onnxruntime": _Entry("onnxruntime_backend", "onnxruntime", "all"),
}


def is_available(name: str) -> bool:
    return name in BACKENDS and find_spec(BACKENDS[name].package) is not None


def require_backend(name: str) -> None:
    if name not in BACKENDS:
        raise unknown_name("back end", name, BACKENDS)
    if not is_available(name):
        raise EdgedetError(f"the {name} back end is not installed: {install_hint(BACKENDS[name].extra)}")


def load_backend(name: str, graph: Path | bytes, options: LoadOptions | None = None) -> Backend:
    """Load an ONNX graph from a file or from memory."""
    require_backend(name)
    return import_module(f"edgedet.runtime.{BACKENDS[name].module}").load(graph, options or LoadOptions())


def float_backend(graph: Path | bytes) -> Backend:
    """A graph in float32 on the CPU, for reference results. Either runtime gives the same; OpenVINO is faster."""
    return load_backend("openvino" if is_available("openvino") else "onnxruntime", graph)
