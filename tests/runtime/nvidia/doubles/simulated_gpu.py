"""A strict GPU in host memory. Work runs only when its stream is waited for, and misuse is an AssertionError."""

import ctypes
import threading
from itertools import count

import numpy as np

name = "Simulated GPU"
present = True
free_bytes = 1 << 30
memory, pinned, streams, recordings, graphs = {}, {}, {}, {}, {}
retained = 0
events = []  # what was queued and waited for, in order
_handles = count(1)
_thread = threading.local()


def contexts():
    """This thread's stack."""
    return vars(_thread).setdefault("stack", [])


def require_context():
    assert contexts(), "no CUDA context is current in this thread"


def leaks():
    held = {"memory": memory, "pinned": pinned, "streams": streams, "graphs": graphs, "contexts": contexts()}
    return {kind: len(items) for kind, items in held.items() if items}


def create(table, value):
    require_context()
    table[handle := next(_handles)] = value
    return handle


def allocate(table, size):
    require_context()
    block = np.full(size, 0xFF, np.uint8)
    table[block.ctypes.data] = block
    return block.ctypes.data


def destroy(table, key):
    require_context()
    assert table is graphs or not any(streams.values()), "freed while work is queued"
    del table[key]


def queue(stream, kind, work):
    require_context()
    events.append((kind, stream))
    recordings.get(stream, streams[stream]).append(work)


def copy(stream, target, source, size):
    host, device = (source, target) if target in memory else (target, source)
    assert len(pinned[host]) == len(memory[device]) == size, "an asynchronous copy needs whole, pinned buffers"
    queue(stream, "copy", lambda: ctypes.memmove(target, source, size))


def synchronize(stream):
    require_context()
    assert stream not in recordings, "a stream cannot be waited for while it is captured"
    events.append(("wait", stream))
    while streams[stream]:
        streams[stream].pop(0)()


def is_capturing(stream):
    return stream in recordings


def launch(stream, inputs, outputs, compute):
    """Queue `compute` on device buffers, which are given as {address: size}."""
    views = [[memory[address] for address in buffers] for buffers in (inputs, outputs)]
    queue(stream, "engine", lambda: compute(*views))
