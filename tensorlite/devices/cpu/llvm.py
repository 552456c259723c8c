"""From IR text to addresses in this process."""

from __future__ import annotations

import hashlib
import itertools
import weakref
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tensorlite.core.locks import COMPILER, uninterrupted
from tensorlite.devices.cpu import diskcache
from tensorlite.devices.cpu.ir import Function


class Target(NamedTuple):
    """What the generated code needs to know of a processor."""

    vector_bytes: int
    registers: int


@cache
@uninterrupted
def host() -> Target:
    with COMPILER:
        features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return Target(64, 32)
    return Target(32, 16) if features.get("avx2") else Target(16, 32 if features.get("neon") else 16)


@cache
def _machine() -> tuple[Any, Any, str]:
    """Return the code generator, the linker, and all that their output depends on apart from the IR."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = target_machine(triple, name, features)
    identity = f"{_RECIPE} {llvm.llvm_version_info} {triple} {name} {features}\n"
    return machine, llvm.create_lljit_compiler(machine, suppress_errors=True), identity


_RECIPE = 1
"""Part of the disk cache's keys. Raise it with any change to the two functions below."""


def target_machine(triple: str, processor: str, features: str) -> Any:
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(processor, features, opt=2, reloc="pic", codemodel="small")


def prepared(source: str, machine: Any) -> Any:
    """Return a module that is ready for a machine's code generator."""
    if "windows" in machine.triple:  # Code with floats refers to this there, and only a static library defines it.
        source += "\n@_fltused = global i32 0"
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The IR is vectorised and scheduled already; its variables only have to become registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


_numbers = itertools.count()
_loaded: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
"""The library that holds each function, for as long as some program uses it."""

_libraries: list[Any] = []
"""Keeps each until `_unload_unused`, so that no finalizer calls LLVM where a fork or Ctrl-C could cut that short."""
_SPARED = 64
"""The latest libraries stay loaded, since an eager `scan` asks for the same code at each call."""


def _unload_unused() -> None:
    older = list(map(weakref.ref, _libraries[:-_SPARED]))
    del _libraries[:-_SPARED]
    _libraries[:0] = [library for each in older if (library := each()) is not None]


@uninterrupted
def load(source: str, names: Iterable[str]) -> Any:
    """Compile a module, unless the disk cache has it, and return a library that maps `names` to addresses.

    The linker raises for a symbol that this process lacks, so no call can lead nowhere.
    """
    with COMPILER:
        _unload_unused()
        machine, linker, identity = _machine()
        code = diskcache.cached(identity + source, lambda: machine.emit_object(prepared(source, machine)))
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        _libraries.append(builder.link(linker, f"tensorlite{next(_numbers)}"))
        return _libraries[-1]


def load_steps(functions: Sequence[Function]) -> list[tuple[int, Any]]:
    """Return each function's address, and the library to keep while it is in use. Equal ones compile once."""
    bodies = [function.text() for function in functions]
    names = [f"step_{hashlib.sha256(body.encode()).hexdigest()[:32]}" for body in bodies]
    with COMPILER:
        libraries = {name: _loaded.get(name) for name in names}
        missing = {name: body for name, body in zip(names, bodies, strict=True) if libraries[name] is None}
        if missing:
            source = [*sorted(set().union(*(function.declarations for function in functions))), _ATTRIBUTES]
            source += [f"define void @{name}{_SIGNATURE} {{\n{body}\n}}" for name, body in missing.items()]
            fresh = dict.fromkeys(missing, load("\n".join(source), missing))
            libraries.update(fresh)
            _loaded.update(fresh)
    return [(library[name], library) for name in names if (library := libraries[name]) is not None]


_SIGNATURE = "(ptr noalias readonly %bases, ptr noalias readonly %arguments, i64 %task) #0"
_ATTRIBUTES = 'attributes #0 = { nounwind "probe-stack"="inline-asm" "min-legal-vector-width"="512" }'
