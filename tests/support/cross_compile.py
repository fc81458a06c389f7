"""Prints the main kernels' assembly for another CPU, as JSON: name -> (sums in a tile, blocks).

Usage: python -m support.cross_compile TRIPLE FEATURES
"""

import json
import re
import sys

import numba
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary

triple, features = sys.argv[1:]
# The kernels read the features once, on import. Numba's own code generator keeps the host's.
numba.config.CPU_FEATURES, host_features = features, numba.config.CPU_FEATURES
from atrous.engine.backends.cpu.kernels import TILES, bytewise, dense, depthwise  # noqa: E402

numba.config.CPU_FEATURES = host_features


class CapturedError(Exception):
    pass


def capture(library):
    raise CapturedError(str(library._final_module))


def assembly(body):
    try:
        numba.njit("void(int64, int64)", error_model="numpy", no_cpython_wrapper=True)(body)
    except CapturedError as captured:
        source = re.sub(r'"target-(cpu|features)"="[^"]*"', "", str(captured))
    machine = binding.Target.from_triple(triple).create_target_machine(features=features, opt=3)
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = triple, str(machine.target_data)
    return re.split(r"\n\.LBB", machine.emit_assembly(module))


finalize = JITCodeLibrary._finalize_final_module
JITCodeLibrary._finalize_final_module = lambda library: (
    capture(library) if "body" in library.name else finalize(library)
)
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
rows, registers = TILES[0]
kernels = {
    "float": (rows * registers, dense.multiply(rows, registers, False)),
    "8-bit": (rows * registers, dense.multiply(rows, registers, True)),
    "look-up": (0, bytewise.lookup()),
    "depthwise": (3 * 7, depthwise.depthwise(3, 1, 7, False)),
}
print(json.dumps({name: (sums, assembly(body)) for name, (sums, body) in kernels.items()}))
