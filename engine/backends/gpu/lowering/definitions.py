"""The numbers that the kernels share with Python."""

from enum import Enum, StrEnum, auto

from atrous.engine.backends.gpu.device import LINE, Library, Limits
from atrous.engine.backends.gpu.lowering.tiling import (
    ATTENTION_SLICES,
    ITEM_PIXELS,
    TILE_DEPTH,
    TILE_QUADS,
)
from atrous.schema.layers.activation import Function
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.pooling import PoolKind
from atrous.schema.layers.reduction import Reduction
from atrous.schema.limits import MAX_RANK


class StorageType(StrEnum):
    """The types that kernels can read as real numbers, by NumPy's names."""

    FLOAT32 = auto()
    FLOAT16 = auto()
    UINT8 = auto()
    INT8 = auto()
    INT16 = auto()


class Extra(Enum):
    """Element-wise operations that are layers of their own."""

    IDENTITY = auto()
    FLOOR = auto()
    NEAREST_EVEN_STEP = auto()
    PRELU = auto()


class Second(Enum):
    """What a convolution does with its second tensor."""

    RESIDUAL = auto()
    POST_ADD = auto()
    POST_MUL = auto()


_ENUMERATIONS: dict[str, type[Enum]] = {
    "TYPE": StorageType,
    "FUNCTION": Function,
    "UNARY": Unary,
    "BINARY": Binary,
    "EXTRA": Extra,
    "SECOND": Second,
    "POOL": PoolKind,
    "REDUCTION": Reduction,
}
_NAMES = [
    f"{prefix}_{member.name}" for prefix, members in _ENUMERATIONS.items() for member in members
]
_PREFIXES = {members: prefix for prefix, members in _ENUMERATIONS.items()}
_CODES = {name: number for number, name in enumerate(_NAMES)}


def code(member: Enum) -> int:
    """The number by which kernels know a member of one of the enumerations above."""
    return _CODES[f"{_PREFIXES[type(member)]}_{member.name}"]


def preamble(library: Library, limits: Limits) -> str:
    """The definitions that start a library's source. None depends on a geometry."""
    definitions = _CODES | {
        "GROUP": limits.group_size,
        "LINE": LINE,
        "MAX_RANK": MAX_RANK,
        "TILE_QUADS": TILE_QUADS,
        "TILE_DEPTH": TILE_DEPTH,
        "ITEM_PIXELS": ITEM_PIXELS,
        "ATTENTION_SLICES": ATTENTION_SLICES,
        "BINDINGS": limits.bindings,
        "NATIVE_HALF": int(limits.native_half),
        f"OPERANDS_{library.name}": 1,
    }
    return "".join(f"#define {name} {value}\n" for name, value in definitions.items())
