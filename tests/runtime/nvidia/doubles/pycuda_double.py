"""`pycuda.driver` on the simulated GPU. Like the real one, it frees an object with its last reference."""

import ctypes
import math
import weakref

import numpy as np

_gpu = globals().pop("gpu")


class Error(Exception):
    pass


def init(flags=0):
    if not _gpu.present:
        raise Error("cuInit failed: no CUDA-capable device is detected")


class Context:
    def push(self):
        _gpu.contexts().append(self)

    @staticmethod
    def pop():
        _gpu.contexts().pop()


class Device:
    def __init__(self, number):
        pass

    def name(self):
        return _gpu.name

    def pci_bus_id(self):
        return "0000:01:00.0"

    def retain_primary_context(self):
        return Context()


class Stream:
    def __init__(self, flags=0):
        self._handle = _gpu.create(_gpu.streams, [])
        weakref.finalize(self, _gpu.streams.pop, self._handle)

    @property
    def handle(self):
        return self._handle

    def synchronize(self):
        _gpu.synchronize(self._handle)


class DeviceAllocation:
    def __init__(self, address):
        self._address = address

    def __int__(self):
        return self._address

    def free(self):
        _gpu.destroy(_gpu.memory, self._address)


def mem_alloc(size):
    if size > _gpu.free_bytes:
        raise Error("cuMemAlloc failed: out of memory")
    return DeviceAllocation(_gpu.allocate(_gpu.memory, size))


def pagelocked_empty(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    address = _gpu.allocate(_gpu.pinned, size)
    block = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(block, _gpu.pinned.pop, address)
    return np.frombuffer(block, dtype).reshape(shape)


def memcpy_htod_async(dest, src, stream):
    _gpu.copy(stream.handle, dest, src.ctypes.data, src.nbytes)


def memcpy_dtoh_async(dest, src, stream):
    _gpu.copy(stream.handle, dest.ctypes.data, src, dest.nbytes)
