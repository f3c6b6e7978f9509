"""`cuda.bindings.driver` on the simulated GPU."""

from enum import IntEnum

_gpu = globals().pop("gpu")

CUresult = IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2, "CUDA_ERROR_NO_DEVICE": 100})
CUstream_flags = IntEnum("CUstream_flags", {"CU_STREAM_NON_BLOCKING": 1})
CUstreamCaptureMode = IntEnum("CUstreamCaptureMode", {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": 1})
_OK = CUresult.CUDA_SUCCESS


def _done(_=None):
    return (_OK,)


def cuInit(Flags):
    return (_OK if _gpu.present else CUresult.CUDA_ERROR_NO_DEVICE,)


def cuDeviceGet(ordinal):
    return _OK, ordinal


def cuDeviceGetName(length, dev):
    return _OK, f"{_gpu.name}\0".ljust(length).encode()


def cuDeviceGetPCIBusId(length, dev):
    return _OK, b"0000:01:00.0\0".ljust(length)


def cuDevicePrimaryCtxRetain(dev):
    _gpu.retained += 1
    return _OK, "primary"


def cuDevicePrimaryCtxRelease(dev):
    _gpu.retained -= 1
    assert _gpu.retained or not _gpu.leaks().keys() - {"contexts"}, "the context went before what it holds"
    return _done()


def cuCtxPushCurrent(ctx):
    assert _gpu.retained
    return _done(_gpu.contexts().append(ctx))


def cuCtxPopCurrent():
    return _OK, _gpu.contexts().pop()


def cuMemAlloc(bytesize):
    if bytesize > _gpu.free_bytes:
        return CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
    return _OK, _gpu.allocate(_gpu.memory, bytesize)


def cuMemFree(dptr):
    return _done(_gpu.destroy(_gpu.memory, dptr))


def cuMemHostAlloc(bytesize, Flags):
    return _OK, _gpu.allocate(_gpu.pinned, bytesize)


def cuMemFreeHost(p):
    return _done(_gpu.destroy(_gpu.pinned, p))


def cuMemcpyHtoDAsync(dstDevice, srcHost, ByteCount, hStream):
    return _done(_gpu.copy(hStream, dstDevice, srcHost, ByteCount))


def cuMemcpyDtoHAsync(dstHost, srcDevice, ByteCount, hStream):
    return _done(_gpu.copy(hStream, dstHost, srcDevice, ByteCount))


def cuStreamCreate(Flags):
    return _OK, _gpu.create(_gpu.streams, [])


def cuStreamDestroy(hStream):
    return _done(_gpu.destroy(_gpu.streams, hStream))


def cuStreamSynchronize(hStream):
    return _done(_gpu.synchronize(hStream))


def cuStreamBeginCapture(hStream, mode):
    _gpu.recordings[hStream] = []
    return _done()


def cuStreamEndCapture(hStream):
    return _OK, _gpu.create(_gpu.graphs, _gpu.recordings.pop(hStream))


def cuGraphInstantiate(hGraph, flags):
    return _OK, _gpu.create(_gpu.graphs, _gpu.graphs[hGraph])


def cuGraphLaunch(hGraphExec, hStream):
    steps = _gpu.graphs[hGraphExec]
    return _done(_gpu.queue(hStream, "graph", lambda: [step() for step in steps]))


def cuGraphDestroy(hGraph):
    return _done(_gpu.destroy(_gpu.graphs, hGraph))


def cuGraphExecDestroy(hGraphExec):
    return cuGraphDestroy(hGraphExec)
