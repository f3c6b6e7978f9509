"""Native code for `fused_norm`: four passes over a bf16 feature map, which run on PyTorch's own threads.

A map is a (pixels, channels) matrix. A pass reads maps and one number a channel from each of some constants. It may
write a map, and may add up two sums for each channel.
"""

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from llvmlite import ir
from torch import Tensor, nn

from edgedet.runtime.backends.compiled.codegen import (
    FLOATS,
    I16,
    I32,
    I64,
    INTS,
    LANES,
    POINTER,
    VOID,
    Function,
    Value,
    Variable,
    vector_of,
)
from edgedet.runtime.backends.compiled.isa.avx512 import Avx512
from edgedet.runtime.backends.compiled.jit import load_object, optimised, target_machine

LEAKY_SLOPE = 0.1
_HALVES = vector_of(I16, LANES)
_MOST_PARTS = 64  # threads take parts in any order. Each has its own sums, so the result is the same on any number
_STRIP = 32  # the pixels whose channels are all done before the next ones', so that they are read from memory once
_AHEAD = 4 * _STRIP  # in pixels: how far ahead memory is fetched


def _sigmoid(z: Value) -> Value:
    """To one part in 5,000, where bf16 holds one in 256. The compiled back end's exact one takes twice as long."""
    code = z.code
    power = z * -math.log2(math.e)
    fraction = power - power.apply("floor")
    two_to_the_fraction = fraction.fma(0.078024, 0.226067).fma(fraction, 0.695834).fma(fraction, 0.999925)
    all_lanes, current_rounding = code.constant(I16, -1), code.constant(I32, 4)
    exponential = code.intrinsic(  # this multiplies by 2 to the whole part of the power
        "x86.avx512.mask.scalef.ps.512", FLOATS, two_to_the_fraction, power, z, all_lanes, current_rounding
    )
    return _reciprocal(exponential + 1.0)


def _reciprocal(x: Value) -> Value:
    """To 14 bits."""
    return x.code.intrinsic("x86.avx512.rcp14.ps.512", FLOATS, x, x, x.code.constant(I16, -1))


def _silu(z: Value) -> tuple[Value, Value]:
    gate = _sigmoid(z)
    return z * gate, gate * z.fma(1.0 - gate, 1.0)


def _mish(z: Value) -> tuple[Value, Value]:
    """`MishFromSigmoid` derives this form."""
    s = _sigmoid(z)
    q = 1.0 - s
    reciprocal = _reciprocal(q.fma(q, 1.0))
    gate, ratio = s.fma(q, s) * reciprocal, q * reciprocal
    return z * gate, (4.0 * z * s).fma(ratio * ratio, gate)


def _leaky_relu(z: Value) -> tuple[Value, Value]:
    slope = (z > 0.0).choose(z.like(1.0), LEAKY_SLOPE)
    return z * slope, slope


# It gives its value and its derivative. LLVM drops whichever a pass does not use.
Activation = Callable[[Value], tuple[Value, Value]]
ACTIVATIONS: dict[type[nn.Module], Activation] = {
    nn.SiLU: _silu,
    nn.Mish: _mish,
    nn.LeakyReLU: _leaky_relu,
    nn.Identity: lambda z: (z, z.like(1.0)),
}


class Outcome(NamedTuple):
    """Of sixteen channels of one pixel."""

    written: Value | None = None
    summed: tuple[Value, ...] = ()


# A pass takes the activation, then its maps' values, then its constants.
Pass = Callable[..., Outcome]


def moments(_: Activation, x: Value, centre: Value) -> Outcome:
    """Around a `centre` near the mean, so that the variance is not the difference of two large numbers."""
    deviation = x - centre
    return Outcome(summed=(deviation, deviation * deviation))


def activated(activation: Activation, x: Value, gain: Value, shift: Value) -> Outcome:
    value, _ = activation(x.fma(gain, shift))
    return Outcome(written=value)


def norm_gradient(activation: Activation, x: Value, gradient: Value, gain: Value, shift: Value, mean: Value) -> Outcome:
    """From the gradient of the activation's output to that of the norm's."""
    _, slope = activation(x.fma(gain, shift))
    before = gradient * slope
    return Outcome(written=before, summed=(before, before * (x - mean)))


def input_gradient(_: Activation, x: Value, gradient: Value, gain: Value, slope: Value, offset: Value) -> Outcome:
    return Outcome(written=gradient.fma(gain, x.fma(slope, offset)))


@cache
def is_supported() -> bool:
    """PyTorch's Linux builds load an OpenMP runtime for the whole process, which has GNU's entry point."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and sys.platform == "linux" and hasattr(ctypes.CDLL(None), "GOMP_parallel")


def run(
    step: Pass,
    activation: Activation,
    maps: Sequence[Tensor],
    constants: Sequence[Tensor],
    out: Tensor | None = None,
) -> Tensor:
    """Returns the (parts, 2, channels) sums, if the pass has any. `out` may be one of the `maps`.

    Maps are bf16 and constants float32, and both must have their channels next to each other.
    """
    pixels, channels = maps[0].shape
    part_pixels = max(_STRIP, -(-pixels // _MOST_PARTS))
    sums = torch.zeros(-(-pixels // part_pixels), 2, channels)
    job = [0, len(sums), part_pixels, pixels, channels, sums.data_ptr()]
    for matrix in (maps[0] if out is None else out, *maps):
        job += [matrix.data_ptr(), matrix.stride(0)]
    job += [constant.data_ptr() for constant in constants]
    _, address = _compiled(step, activation, len(maps), len(constants))
    _in_parallel()(address, (ctypes.c_int64 * len(job))(*job), torch.get_num_threads(), 0)
    return sums


@cache
def _in_parallel() -> Callable[..., None]:
    """Threads of our own would compete with OpenMP's, which spin for a while after each convolution."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    return signature(("GOMP_parallel", ctypes.CDLL(None)))


@cache
def _compiled(step: Pass, activation: Activation, maps: int, constants: int) -> tuple[object, int]:
    """What keeps the function in memory, and its address."""
    isa, module = Avx512(), ir.Module()
    module.triple = isa.triple
    code = Function(module, "run", [POINTER])
    _PassWriter(code, maps, constants).write(lambda *values: step(activation, *values))
    code.finish()
    engine = load_object(target_machine(isa).emit_object(optimised(module, isa)), isa)
    return engine, engine.get_function_address("run")


class _PassWriter:
    """Writes the function that every thread runs. Its argument is `run`'s job, which starts with the next free part."""

    def __init__(self, code: Function, maps: int, constants: int) -> None:
        self._code = code
        (self._next_part,) = code.arguments
        fields = (self._next_part + 8 * index for index in range(1, 8 + 2 * maps + constants))
        self._parts, self._part_pixels, self._pixels, self._channels = (next(fields).load(I64) for _ in range(4))
        self._sums = next(fields).load(POINTER)
        self._out, *self._maps = ((next(fields).load(POINTER), next(fields).load(I64)) for _ in range(1 + maps))
        self._constants = [field.load(POINTER) for field in fields]

    def write(self, step: Pass) -> None:
        code = self._code
        with code.forever() as leave_if:
            part = self._next_part.add_atomic(code.index(1))
            leave_if(part >= self._parts)
            first = part * self._part_pixels
            stop = (first + self._part_pixels).minimum(self._pixels)
            with code.loop((stop - first + (_STRIP - 1)) // _STRIP) as strip:
                start = first + strip * _STRIP
                with code.loop((self._channels + (LANES - 1)) // LANES) as block:
                    self._write_block(step, part, block * LANES, start, (start + _STRIP).minimum(stop))

    def _write_block(self, step: Pass, part: Value, channel: Value, start: Value, stop: Value) -> None:
        """Sixteen channels, or as many as are left, of the pixels from `start` to `stop`."""
        code = self._code
        mask = code.lanes_below(self._channels - channel)
        constants = [_load(pointer + 4 * channel, FLOATS, mask) for pointer in self._constants]
        totals = [Variable(code.constant(FLOATS, 0)) for _ in range(2)]
        with code.loop(stop, start) as pixel:
            matrices = self._out, *self._maps
            for pointer, pitch in matrices:  # the processor does not foresee this order by itself
                (pointer + 2 * ((pixel + _AHEAD) * pitch + channel)).prefetch()
            out, *places = (pointer + 2 * (pixel * pitch + channel) for pointer, pitch in matrices)
            outcome = step(*(_from_bf16(_load(place, _HALVES, mask)) for place in places), *constants)
            if outcome.written is not None:
                _store(out, _to_bf16(outcome.written), mask)
            for total, term in zip(totals, outcome.summed, strict=False):
                total.value += term
        for index in range(len(outcome.summed)):
            place = self._sums + 4 * ((2 * part + index) * self._channels + channel)
            _store(place, _load(place, FLOATS, mask) + totals[index].value, mask)


def _load(pointer: Value, kind: ir.VectorType, mask: Value) -> Value:
    """Lanes outside the mask are 0, and their memory is not touched."""
    code, name = pointer.code, f"masked.load.v{LANES}{kind.element.intrinsic_name}.p0"
    return code.intrinsic(name, kind, pointer, code.constant(I32, 1), mask, code.constant(kind, 0))


def _store(pointer: Value, vector: Value, mask: Value) -> None:
    code, name = pointer.code, f"masked.store.v{LANES}{vector.type.element.intrinsic_name}.p0"
    code.intrinsic(name, VOID, vector, pointer, code.constant(I32, 1), mask)


def _from_bf16(halves: Value) -> Value:
    """A bf16 number is the upper half of a float32."""
    return (halves.to(I32) << 16).bits_as(FLOATS)


def _to_bf16(floats: Value) -> Value:
    return ((floats.bits_as(INTS) + 0x8000) >> 16).to(I16)
