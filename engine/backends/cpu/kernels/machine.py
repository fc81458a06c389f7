"""Scalar intrinsics: raw memory, calls, atomics and the clock. Addresses are int64.

With ``tile``, ``simd`` and ``memory``, this is the only code that touches LLVM.
"""

import typing
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from atrous.engine.backends.cpu.kernels.target import IS_ARM, IS_X86

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()
INT, VOID = types.int64, types.void
_NO_DENORMALS = 0x8040  # in MXCSR: flush to zero, and denormals are zero

# What an intrinsic returns: its signature, and the function that emits its code.
Typed = tuple[Any, Callable[..., Any]]
Function = typing.TypeVar("Function")


def helper(**options: Any) -> Callable[[Function], Function]:
    """Compiles a function for kernels to call. Wrappers for Python would triple the time."""
    plain = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return typing.cast("Callable[[Function], Function]", njit(**plain, **options))


def emits(signature: Any, emit: Callable[..., Any]) -> Typed:
    """Pair a signature with ``emit(builder, *argument_values)``."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = emit(builder, *values)
        return context.get_dummy_value() if signature.return_type == VOID else result

    return signature, generate


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def pointer(
    builder: Any, address: Any, element: Any, index: Any = None, pointee: Any = None
) -> Any:
    """To ``element`` number ``index`` at the address, seen as a ``pointee`` if one is given."""
    start = builder.inttoptr(address, element.as_pointer())
    target = start if index is None else builder.gep(start, [index], inbounds=True)
    return builder.bitcast(target, pointee.as_pointer()) if pointee else target


@intrinsic
def read(_: Any, record: Any, address: Any) -> Typed:
    """A NamedTuple of ints and floats, from eight bytes a field."""
    kind = record.instance_class
    is_float = [hint is float for hint in typing.get_type_hints(kind).values()]
    members = [types.float32 if each else INT for each in is_float]
    result = types.BaseTuple.from_types(members, kind)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        fields = [
            builder.load(pointer(builder, values[1], I64, I64(index), F32 if each else I64))
            for index, each in enumerate(is_float)
        ]
        return context.make_tuple(builder, result, fields)

    return result(record, INT), generate


@intrinsic
def peek(_: Any, address: Any, index: Any) -> Typed:
    return emits(INT(INT, INT), lambda b, at, i: b.load(pointer(b, at, I64, i)))


@intrinsic
def poke(_: Any, address: Any, index: Any, value: Any) -> Typed:
    return emits(VOID(INT, INT, INT), lambda b, at, i, x: b.store(x, pointer(b, at, I64, i)))


@intrinsic(prefer_literal=True)
def peek_several(_: Any, address: Any, index: Any, count: Any) -> Typed:
    """``count`` int64 from ``index`` on, as a tuple."""
    array = ir.ArrayType(I64, count.literal_value)
    signature = types.UniTuple(INT, count.literal_value)(INT, INT, count)
    return emits(signature, lambda b, at, i, _: b.load(pointer(b, at, I64, i, array)))


@intrinsic
def view(_: Any, address: Any, element: Any) -> Typed:
    """The address as a pointer that can be indexed."""
    result = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(INT, element), generate


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Typed:
    def emit(builder: Any, to: Any, start: Any, size: Any) -> None:
        cgutils.raw_memcpy(builder, pointer(builder, to, I8), pointer(builder, start, I8), size, 1)

    return emits(VOID(INT, INT, INT), emit)


@intrinsic
def prefetch(_: Any, address: Any) -> Typed:
    """Into the second-level cache."""

    def emit(builder: Any, at: Any) -> None:
        hints = I32(0), I32(2), I32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, at, I8), *hints)

    return emits(VOID(INT), emit)


@intrinsic
def call(_: Any, function: Any, arguments: Any, scratch: Any) -> Typed:
    """Call the kernel at an address."""
    kernel = ir.FunctionType(ir.VoidType(), [I64, I64]).as_pointer()
    return emits(VOID(INT, INT, INT), lambda b, at, *given: b.call(b.inttoptr(at, kernel), given))


@intrinsic
def increment(_: Any, address: Any) -> Typed:
    """Atomically; the result is the old value."""
    return emits(
        INT(INT), lambda b, at: b.atomic_rmw("add", pointer(b, at, I64), I64(1), "acq_rel")
    )


@intrinsic
def acquire(_: Any, address: Any) -> Typed:
    return emits(INT(INT), lambda b, at: b.load_atomic(pointer(b, at, I64), "acquire", 8))


@intrinsic
def pause(_: Any) -> Typed:
    """Tell the processor that this is a spin loop."""

    def emit(builder: Any) -> None:
        if IS_X86:
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif IS_ARM:
            call_llvm(builder, "llvm.aarch64.hint", ir.VoidType(), I32(1))

    return emits(VOID(), emit)


def _mxcsr(builder: Any, instruction: str, value: Any) -> Any:
    cell = cgutils.alloca_once_value(builder, value)
    address = builder.bitcast(cell, I8.as_pointer())
    call_llvm(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), address)
    return builder.load(cell)


@intrinsic
def flush_denormals(_: Any) -> Typed:
    """Take denormal floats for zero on this thread, until ``restore_denormals`` gets the result.

    On Intel's cores a multiplication with one is a hundred times slower. Arm's need no help.
    """

    def emit(builder: Any) -> Any:
        if not IS_X86:
            return I32(0)
        mode = _mxcsr(builder, "stmxcsr", I32(0))
        _mxcsr(builder, "ldmxcsr", builder.or_(mode, I32(_NO_DENORMALS)))
        return mode

    return emits(types.int32(), emit)


@intrinsic
def restore_denormals(_: Any, mode: Any) -> Typed:
    return emits(VOID(types.int32), lambda b, old: IS_X86 and _mxcsr(b, "ldmxcsr", old))


@intrinsic
def ticks(_: Any) -> Typed:
    """A counter of constant rate."""

    def emit(builder: Any) -> Any:
        if IS_ARM:  # LLVM's cycle counter may be one that user code cannot read
            binding.initialize_native_asmparser()  # or LLVM aborts on inline assembly
            return builder.asm(ir.FunctionType(I64, []), "mrs $0, cntvct_el0", "=r", [], True)
        return call_llvm(builder, "llvm.readcyclecounter", I64)

    return emits(INT(), emit)
