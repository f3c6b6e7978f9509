"""Each name and parameter of the doubles exists in the package that they stand for."""

import inspect
import re
import tarfile
import zipfile
from enum import EnumMeta

import pytest


def public(double):
    """A double's own (owner, name, value), for its module, classes and enumerations."""
    for name, value in vars(double).items():
        own = (isinstance(value, EnumMeta) and len(value)) or getattr(value, "__module__", None) == double.__name__
        if own and not name.startswith("_") and not inspect.ismodule(value):
            yield None, name, value
            members = (
                value.__members__ if isinstance(value, EnumMeta) else vars(value) if inspect.isclass(value) else {}
            )
            yield from ((name, key, member) for key, member in members.items() if not key.startswith("_"))


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def downloaded(references, pattern):
    return next(references.glob(pattern), None) or pytest.skip(f"no {pattern}: run `make nvidia`")


@pytest.mark.parametrize("version", ["8.6.1", "10.3.0", "11.4.0"])
def test_tensorrt_names_are_in_that_versions_bindings(install, references, version):
    # These wheels cannot be imported without TensorRT's libraries, but they hold each name as a C string.
    with zipfile.ZipFile(downloaded(references, f"tensorrt*_bindings-{version}*.whl")) as wheel:
        binary, source = (
            wheel.read(next(name for name in wheel.namelist() if name.endswith(ending)))
            for ending in ("tensorrt.so", "bindings/__init__.py")
        )
    members = list(public(install(version=version)[0]))
    names = {name for _, name, _ in members}
    names |= {word for *_, value in members if inspect.isfunction(value) for word in parameters(value)}
    missing = {name for name in names if f"{name}\0".encode() not in binary and name.encode() not in source}
    assert len(names) > 60 and not missing


def test_tensorrt_classes_and_signatures_are_those_of_the_real_builder(install, rtx):
    compared = 0
    for owner, name, value in public(install(version="11.4.0")[0]):
        real = getattr(getattr(rtx, owner) if owner else rtx, name)
        if inspect.isfunction(value):
            documented = (
                re.findall(r"[(,] ?(\w+): ", real.__doc__) if not inspect.isfunction(real) else parameters(real)
            )
            ours = parameters(value)
            assert [word for word in documented if word != "self"][: len(ours)] == ours, name
            compared += 1
    assert compared > 20


def test_cuda_bindings_names_values_and_signatures_are_real(install):
    real = pytest.importorskip("cuda.bindings.driver", exc_type=ImportError)
    install()
    from cuda.bindings import driver as double

    members = list(public(double))
    assert len(members) > 25 and double is not real
    for owner, name, value in members:
        original = getattr(getattr(real, owner) if owner else real, name)
        if owner:
            assert original.value == value.value
        elif inspect.isfunction(value):
            assert parameters(original) == parameters(value)


def test_pycuda_names_and_keywords_are_in_its_source(install, references):
    # PyCUDA has no wheels, and builds only where CUDA is installed.
    with tarfile.open(downloaded(references, "pycuda-*.tar.gz")) as archive:
        wrapper = next(member for member in archive if member.name.endswith("wrap_cudadrv.cpp"))
        source = archive.extractfile(wrapper).read().decode()
    install("pycuda")
    from pycuda import driver as double

    members = list(public(double))
    assert len(members) > 15
    for owner, name, value in members:
        section = source[source.index(f'("{owner}"') :].partition("py::class_")[0] if owner else source
        found = re.search(rf'(?:"{name}"|\({name}[,)]|EXC\({name},)([^;]*)', section)
        assert found, name
        keywords = re.findall(r'py::args?\("(\w+)"', found[1]) if inspect.isfunction(value) and not owner else []
        assert not keywords or keywords[: len(parameters(value))] == parameters(value), name
