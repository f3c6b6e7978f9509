"""The compiled back end's entry in the table, and the choice of an instruction set."""

import ctypes
import os
import platform
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edgedet.core import host
from edgedet.core.errors import unknown_name
from edgedet.core.parallel import usable_cores
from edgedet.runtime.backends.base import Backend, BackendUnavailableError, Check, LoadOptions, Session

if TYPE_CHECKING:
    from edgedet.runtime.backends.compiled.isa.interface import InstructionSet

ISA_VARIABLE = "EDGEDET_ISA"  # holds the back end to one instruction set, to see how another processor would fare
_DEFAULT_MOST_THREADS = 8  # a detector's layers are too short to share among more
_AT_HWCAP, _HWCAP_DOT_PRODUCT = 16, 1 << 20


class _Entry(NamedTuple):
    module: str
    class_name: str
    flags: set[str]  # as Linux names them


_AVX2 = {"avx2", "fma", "bmi1", "bmi2", "movbe", "f16c"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
INSTRUCTION_SETS = {  # the fastest first
    "avx512-vnni": _Entry("avx512", "Avx512Vnni", _AVX512 | {"avx512_vnni"}),
    "avx-vnni": _Entry("avx2", "AvxVnni", _AVX2 | {"avx_vnni"}),
    "avx512": _Entry("avx512", "Avx512", _AVX512),
    "avx2": _Entry("avx2", "Avx2", _AVX2),
    "neon": _Entry("neon", "Neon", {"asimddp"}),
}


class Compiled(Backend):
    name = "compiled"
    package = "llvmlite"
    precisions = ("int8",)
    fork_safe = True
    lazy_boxes = True

    def find_device(self) -> str:
        return f"{self.device} with {chosen_instruction_set()}"

    def installation(self) -> tuple[str, int | None]:
        version, changed = super().installation()
        return f"{version} {os.environ.get(ISA_VARIABLE, '')}", changed

    def create_session(self, graph: Path | bytes, options: LoadOptions) -> Session:
        from edgedet.runtime.backends.compiled.scheduler import MOST_THREADS
        from edgedet.runtime.backends.compiled.session import open_session

        return open_session(
            graph.read_bytes() if isinstance(graph, Path) else graph,
            options.contract,
            load_instruction_set(chosen_instruction_set()),
            threads=min(options.threads or _DEFAULT_MOST_THREADS, usable_cores(), MOST_THREADS),
            keep_code=options.digest is not None,
        )

    def checks(self) -> list[Check]:
        import_module(f"{self.package}.binding")  # the package itself loads no library
        return super().checks()


def supported_instruction_sets() -> list[str]:
    """Those that this processor has, the fastest first."""
    if sys.platform != "linux":
        return []
    flags = host.cpu_flags() if platform.machine() == "x86_64" else set()
    if platform.machine() == "aarch64":  # asked of the kernel, as an emulator shows its host's /proc/cpuinfo
        has_dot_product = ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_DOT_PRODUCT
        flags = {"asimddp"} if has_dot_product else set()
    return [name for name, entry in INSTRUCTION_SETS.items() if entry.flags <= flags]


def chosen_instruction_set() -> str:
    supported, asked = supported_instruction_sets(), os.environ.get(ISA_VARIABLE)
    if asked and asked not in INSTRUCTION_SETS:
        raise unknown_name(f"instruction set in {ISA_VARIABLE}", asked, INSTRUCTION_SETS)
    if asked and asked not in supported:
        raise BackendUnavailableError(f"this processor has no {asked}", f"unset {ISA_VARIABLE}")
    if not supported:
        raise BackendUnavailableError(
            "the compiled back end needs Linux on x86-64 with AVX2, or on 64-bit ARM with the dot product",
            "use another back end",
        )
    return asked or supported[0]


def load_instruction_set(name: str) -> "InstructionSet":
    entry = INSTRUCTION_SETS[name]
    return getattr(import_module(f"{__package__}.isa.{entry.module}"), entry.class_name)()
