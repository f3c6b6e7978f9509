"""AVX-512, as in Intel's Skylake Xeons, and with VNNI's dot product, as in later Xeons and in AMD from Zen 4 on."""

from collections.abc import Sequence

from edgedet.runtime.backends.compiled.codegen import FLOATS, I8, I16, I32, INTS, VOID, Function, Value, vector_of
from edgedet.runtime.backends.compiled.isa.interface import PairProducts

_WORDS, _BYTES = vector_of(I16, 32), vector_of(I8, 64)
_CURRENT_ROUNDING, _ROUND_DOWN = 4, 9
_SMALLER_MAGNITUDE_WITH_FIRST_SIGN = 2


class Avx512(PairProducts):
    name = "avx512"
    triple, cpu, features = "x86_64-unknown-linux-gnu", "x86-64-v4", ""
    registers, register_lanes = 30, 16  # the dot product keeps two of the 32 for itself
    saturates = True
    dot_cycles, pair_cycles = 1.5, 1.0

    def dot(self, sums: Value, quads: Value, weights: Value) -> Value:
        code = sums.code
        pairs = code.intrinsic("x86.avx512.pmaddubs.w.512", _WORDS, quads.bits_as(_BYTES), weights.bits_as(_BYTES))
        return self.dot_pairs(sums, pairs, pairs.like(1))

    def dot_pairs(self, sums: Value, pairs: Value, weights: Value) -> Value:
        """With VNNI, LLVM joins the multiplication and the addition into one `vpdpwssd`."""
        operands = pairs.bits_as(_WORDS), weights.bits_as(_WORDS)
        return sums + sums.code.intrinsic("x86.avx512.pmaddw.d.512", INTS, *operands)

    def clamp(self, x: Value, limit: float) -> Value:
        code = x.code
        operation, all_lanes = code.constant(I32, _SMALLER_MAGNITUDE_WITH_FIRST_SIGN), code.constant(I16, -1)
        rounding = code.constant(I32, _CURRENT_ROUNDING)
        return code.intrinsic(
            "x86.avx512.mask.range.ps.512", FLOATS, x, x.like(limit), operation, x, all_lanes, rounding
        )

    def table_index(self, x: Value) -> Value:
        return _to_integers(x, _ROUND_DOWN)

    def look_up(self, table: Value, index: Value) -> Value:
        return table.code.intrinsic("x86.avx512.permvar.sf.512", FLOATS, table, index)

    def narrow(self, vectors: Sequence[Value]) -> Value:
        code = vectors[0].code
        integers = [_to_integers(vector, _CURRENT_ROUNDING) for vector in vectors]
        low = code.intrinsic("x86.avx512.packssdw.512", _WORDS, *integers[:2])
        high = code.intrinsic("x86.avx512.packssdw.512", _WORDS, *integers[2:])
        packed = code.intrinsic("x86.avx512.packuswb.512", _BYTES, low, high)
        # Packing works within each quarter of a register, and so interleaves the four vectors.
        return packed.bits_as(INTS).pick([4 * (lane % 4) + lane // 4 for lane in range(16)]).bits_as(_BYTES)

    def pause(self, code: Function) -> None:
        code.intrinsic("x86.sse2.pause", VOID)


class Avx512Vnni(Avx512):
    name = "avx512-vnni"
    features = "+avx512vnni,+fast-dpwssd"
    registers = 32
    saturates = False
    dot_cycles, pair_cycles = 0.5, 0.5

    def dot(self, sums: Value, quads: Value, weights: Value) -> Value:
        return sums.code.intrinsic(
            "x86.avx512.vpdpbusd.512", INTS, sums, quads.bits_as(_BYTES), weights.bits_as(_BYTES)
        )


def _to_integers(x: Value, rounding: int) -> Value:
    code = x.code
    unused, all_lanes = code.constant(INTS, 0), code.constant(I16, -1)
    return code.intrinsic("x86.avx512.mask.cvtps2dq.512", INTS, x, unused, all_lanes, code.constant(I32, rounding))
