"""Loads fresh stand-ins for NVIDIA's packages, by the names of the real ones."""

import os
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace

SETTING = "EDGEDET_TEST_DOUBLES"  # the CUDA package, TensorRT's version, and 1 for the real GPU


def modules():
    cuda, version, real_gpu = os.environ[SETTING].split()
    gpu = _load("gpu", "real_gpu" if int(real_gpu) else "simulated_gpu")
    found = {"gpu": gpu, "tensorrt": _load("tensorrt", "tensorrt_double", gpu=gpu, __version__=version)}
    for name, package in {"bindings": "cuda.bindings", "pycuda": "pycuda"}.items():
        if name != cuda:
            found[package] = None  # importing it fails
        elif not int(real_gpu):
            found[package] = SimpleNamespace(driver=_load("driver", f"{name}_double", gpu=gpu))
    return found


def _load(name, file, **given):
    spec = spec_from_file_location(name, Path(__file__).with_name(f"{file}.py"))
    module = module_from_spec(spec)
    vars(module).update(given)
    spec.loader.exec_module(module)
    return module
