"""Runs the TensorRT double's work in a real CUDA stream: copies to the host, a host function and copies back."""

import ctypes

import numpy as np

_cuda = ctypes.CDLL("libcuda.so.1")
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_staging, _callbacks = {}, []  # a captured graph goes on using both


def _call(name, *arguments):
    status = getattr(_cuda, name)(*(ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments))
    assert status == 0, f"{name} gave {status}"


def _host(address, size):
    if (address, size) not in _staging:
        pointer = ctypes.c_void_p()
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(ctypes.c_void_p()), 0)
        _call("cuMemHostAlloc", ctypes.byref(pointer), size, 0)
        _staging[address, size] = np.frombuffer((ctypes.c_uint8 * size).from_address(pointer.value), np.uint8)
    return _staging[address, size]


def free_bytes():
    free = ctypes.c_size_t()
    _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(ctypes.c_size_t()))
    return free.value


def is_capturing(stream):
    status = ctypes.c_int()
    _call("cuStreamIsCapturing", stream, ctypes.byref(status))
    return bool(status.value)


def launch(stream, inputs, outputs, compute):
    views = [[_host(*buffer) for buffer in buffers.items()] for buffers in (inputs, outputs)]
    _callbacks.append(_Callback(lambda _: compute(*views)))
    for address, host in zip(inputs, views[0], strict=True):
        _call("cuMemcpyDtoHAsync_v2", host.ctypes.data, address, host.nbytes, stream)
    _call("cuLaunchHostFunc", stream, _callbacks[-1], None)
    for address, host in zip(outputs, views[1], strict=True):
        _call("cuMemcpyHtoDAsync_v2", address, host.ctypes.data, host.nbytes, stream)
