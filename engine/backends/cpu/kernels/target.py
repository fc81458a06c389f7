"""The instruction set that kernels are compiled for.

It comes from Numba, so NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can mask it.
"""

from enum import Enum

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features

_ARM_NAMES = {"ASIMD": "+neon", "ASIMDDP": "+dotprod"}


def host_features() -> list[str]:
    """LLVM does not look for Arm's dot products, so NumPy is asked too."""
    seen = np.show_config("dicts")["SIMD Extensions"]
    names = {*seen.get("baseline", ()), *seen.get("found", ())}
    from_numpy = (feature for name, feature in _ARM_NAMES.items() if name in names)
    return [*get_host_cpu_features().split(","), *from_numpy]


_LISTED = numba.config.CPU_FEATURES
FEATURES = frozenset(host_features() if _LISTED is None else _LISTED.split(","))

IS_X86 = "+sse2" in FEATURES
IS_ARM = "+neon" in FEATURES
LANES = 16 if {"+avx512f", "+avx512bw"} <= FEATURES else 8 if "+avx2" in FEATURES else 4
REGISTERS = 32 if LANES == 16 or IS_ARM else 16
NAME = {16: "AVX-512", 8: "AVX2", 4: "NEON" if IS_ARM else "SSE2" if IS_X86 else "generic"}[LANES]

# Kernels load whole vectors, so they may read this many bytes past a tensor, but never write them.
OVERREAD = 256


class Dot(Enum):
    """How 8-bit products are summed into 32-bit lanes. All three are exact."""

    VNNI = "VNNI"  # four unsigned by signed bytes
    SDOT = "sdot"  # four signed by signed bytes
    WIDENED = "16-bit"  # two 16-bit numbers


if ("+avx512vnni" if LANES == 16 else "+avxvnni") in FEATURES and LANES > 4:
    DOT = Dot.VNNI
else:
    DOT = Dot.SDOT if "+dotprod" in FEATURES else Dot.WIDENED
DOT_DEPTH = 2 if DOT is Dot.WIDENED else 4
