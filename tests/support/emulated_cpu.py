"""A pytest plugin that runs the kernels of an instruction set which this CPU lacks.

The kernels take the vector width and tiles of $EMULATED_FEATURES. LLVM splits their vectors for
the host, and each instruction that they call by name is replaced by its definition.
"""

import os
import sys

import numba
from llvmlite import ir
from numba.core.registry import cpu_target

I8, I32 = ir.IntType(8), ir.IntType(32)

cpu_target.target_context.codegen()  # made now, so that it is the host's
# The kernels read the features once, on import. The extra one gives them a cache of their own.
host_features = numba.config.CPU_FEATURES
numba.config.CPU_FEATURES = f"{os.environ['EMULATED_FEATURES']},+emulated"
from atrous.engine.backends.cpu import kernels  # noqa: E402

numba.config.CPU_FEATURES = host_features
call_llvm = kernels.machine.call_llvm


def _lanes(builder, vector, indices):
    mask = ir.Constant(ir.VectorType(I32, len(indices)), list(indices))
    return builder.shuffle_vector(vector, vector, mask)


def _summed_products(builder, total, x, weights, bits, *, signed):
    count, depth = total.type.count * 32 // bits, 32 // bits
    narrow, wide = ir.VectorType(ir.IntType(bits), count), ir.VectorType(I32, count)
    x = (builder.sext if signed else builder.zext)(builder.bitcast(x, narrow), wide)
    products = builder.mul(x, builder.sext(builder.bitcast(weights, narrow), wide))
    for first in range(depth):
        total = builder.add(total, _lanes(builder, products, range(first, count, depth)))
    return total


def _looked_up(builder, table, places, is_zero):
    found = places.type(None)
    for lane in map(I32, range(places.type.count)):
        value = builder.extract_element(table, builder.extract_element(places, lane))
        found = builder.insert_element(found, value, lane)
    return builder.select(is_zero, places.type(None), found)


def _vpdpbusd(builder, result, total, x, weights):
    return _summed_products(builder, total, x, weights, 8, signed=False)


def _sdot(builder, result, total, x, weights):
    set.discard(builder.function.attributes, '"target-features"="+neon,+dotprod"')
    return _summed_products(builder, total, x, weights, 8, signed=True)


def _cvtps2dq(builder, result, vector, *_):
    rounded = call_llvm(builder, "llvm.rint.v16f32", vector.type, vector)
    fits = builder.fcmp_ordered("<", rounded, vector.type([2.0**31] * 16))
    whole = call_llvm(builder, "llvm.fptosi.sat.v16i32.v16f32", result, rounded)
    return builder.select(fits, whole, result([-(2**31)] * 16))


def _pshufb(builder, result, table, indices):
    starts = result([lane & ~15 for lane in range(result.count)])
    places = builder.or_(builder.and_(indices, result([15] * result.count)), starts)
    return _looked_up(builder, table, places, builder.icmp_signed("<", indices, result(None)))


def _tbl4(builder, result, *operands):
    *parts, indices = operands
    while len(parts) > 1:
        both = ir.Constant(ir.VectorType(I32, size := 2 * parts[0].type.count), list(range(size)))
        parts = [
            builder.shuffle_vector(*parts[at : at + 2], both) for at in range(0, len(parts), 2)
        ]
    beyond = builder.icmp_unsigned(">", indices, result([63] * 16))
    return _looked_up(builder, parts[0], builder.and_(indices, result([63] * 16)), beyond)


DEFINITIONS = {
    "llvm.x86.avx512.vpdpbusd.512": _vpdpbusd,
    "llvm.x86.avx512.mask.cvtps2dq.512": _cvtps2dq,
    "llvm.x86.avx512.pshuf.b.512": _pshufb,
    "llvm.aarch64.neon.sdot.v4i32.v16i8": _sdot,
    "llvm.aarch64.neon.tbl4.v16i8": _tbl4,
}


def emulating(builder, name, result, *arguments):
    if name in DEFINITIONS:
        return DEFINITIONS[name](builder, result, *arguments)
    return call_llvm(builder, name, result, *arguments)


for name, module in list(sys.modules.items()):
    if name.startswith(kernels.__name__) and hasattr(module, "call_llvm"):
        module.call_llvm = emulating
kernels.machine.IS_ARM = False  # the clock and the spin loop are the host's
