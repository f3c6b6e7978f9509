"""Compiles kernels to an object file, keeps that in the cache, and loads it into this process."""

import hashlib
import logging
from collections.abc import Sequence
from functools import cache as once
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from edgedet import __version__
from edgedet.core.files import fingerprint
from edgedet.runtime.backends import cache
from edgedet.runtime.backends.compiled.codegen import I64, POINTER, Function
from edgedet.runtime.backends.compiled.isa.interface import InstructionSet
from edgedet.runtime.backends.compiled.kernels.kernel import Kernel
from edgedet.runtime.backends.compiled.scheduler import ENTRY, emit_scheduler

logger = logging.getLogger(__name__)

_CACHE_KIND = "compiled"


class NativeCode:
    """The loaded functions, which last as long as this object."""

    def __init__(self, kernels: Sequence[Kernel], isa: InstructionSet, keep: bool) -> None:
        """With `keep`, the object file goes into the cache, for the next process."""
        unique = tuple(dict.fromkeys(kernels))
        content = _cached_object(unique, type(isa)) if keep else _compile(unique, type(isa))
        self._engine = load_object(content, isa)
        self.scheduler = self._engine.get_function_address(ENTRY)
        self.kernels = {kernel: self._engine.get_function_address(_name(n)) for n, kernel in enumerate(unique)}


def load_object(content: bytes, isa: InstructionSet) -> llvm.ExecutionEngine:
    """An object file's functions stay in this process for as long as the result does."""
    empty = llvm.parse_assembly(f'target triple = "{isa.triple}"')
    engine = llvm.create_mcjit_compiler(empty, target_machine(isa))
    engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    return engine


def target_machine(isa: InstructionSet) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(isa.triple).create_target_machine(isa.cpu, isa.features, opt=2, jit=True)


def generate_module(kernels: Sequence[Kernel], isa: InstructionSet) -> llvm.ModuleRef:
    """The scheduler, and for each kernel a function of its operands' addresses, its scratch and its tasks."""
    module = ir.Module()
    module.triple = isa.triple
    emit_scheduler(module, isa)
    for number, kernel in enumerate(kernels):
        code = Function(module, _name(number), [POINTER, POINTER, I64, I64])
        addresses, scratch, first, stop = code.arguments
        operands = ((addresses + 8 * index).load(POINTER) for index in count())
        kernel.emit(code, isa, chain([scratch], operands) if kernel.scratch_bytes else operands, first, stop)
        code.finish()
    return optimised(module, isa)


def optimised(module: ir.Module, isa: InstructionSet) -> llvm.ModuleRef:
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    # The kernels are already unrolled and vectorised. All that is left is to put their variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(parsed, llvm.create_pass_builder(target_machine(isa), llvm.create_pipeline_tuning_options()))
    return parsed


def _name(number: int) -> str:
    return f"kernel{number}"


@lru_cache(maxsize=4)  # an export loads the same shapes with several sets of weights
def _compile(kernels: tuple[Kernel, ...], isa: type[InstructionSet]) -> bytes:
    return target_machine(isa()).emit_object(generate_module(kernels, isa()))


def _cached_object(kernels: tuple[Kernel, ...], isa: type[InstructionSet]) -> bytes:
    """An entry starts with its own key, so that an intact file of other code is never run in its place."""
    key = fingerprint(
        repr(kernels), isa.name, __version__, _generator_digest(), llvmlite.__version__, llvm.llvm_version_info
    )

    def build() -> bytes:
        if not cache.is_scratch():  # there it is one step of a measurement, which is announced already
            logger.warning("Compiling the model for this processor. This takes a few seconds, once.")
        return key.encode() + _compile(kernels, isa)

    entry = cache.get_or_build(_CACHE_KIND, key, build)
    if not entry.startswith(key.encode()):
        entry = build()
        cache.put(_CACHE_KIND, key, entry)
    return entry[len(key) :]


@once
def _generator_digest() -> str:
    """Of this package's source, which can change while edgedet's version stays the same."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
