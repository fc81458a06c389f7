"""The kernels' sources. A library depends on types and the device, and never on a geometry."""

from enum import Enum, StrEnum, auto
from importlib import resources

from atrous.engine.backends.gpu.device import LINE
from atrous.engine.backends.gpu.tiling import ITEM_PIXELS, TILE_DEPTH, TILE_QUADS
from atrous.schema.layers.activation import Function
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.pooling import PoolKind
from atrous.schema.layers.reduction import Reduction
from atrous.schema.limits import MAX_RANK


class Library(StrEnum):
    """A program of kernels. All but the first hold the convolutions, for one kind of operands."""

    LAYERS = auto()
    FLOAT32 = auto()
    FLOAT16 = auto()
    BYTES = auto()
    MIXED = auto()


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


_ENUMERATIONS: dict[str, type[Enum]] = {
    "TYPE": StorageType,
    "FUNCTION": Function,
    "UNARY": Unary,
    "BINARY": Binary,
    "EXTRA": Extra,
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


def source(library: Library, group_size: int, *, native_half: bool) -> str:
    """A library's OpenCL C, after the definitions that it shares with Python."""
    definitions = _CODES | {"GROUP": group_size, "LINE": LINE, "MAX_RANK": MAX_RANK}
    if library is Library.LAYERS:
        files = ["common", "elementwise", "movement", "sampling", "reduction"]
    else:
        files = ["common", "products", "direct", "gemm", "depthwise"]
        definitions |= {
            "TILE_QUADS": TILE_QUADS,
            "TILE_DEPTH": TILE_DEPTH,
            "ITEM_PIXELS": ITEM_PIXELS,
        }
        definitions[f"OPERANDS_{library.name}"] = 1
        if native_half:
            definitions["NATIVE_HALF"] = 1
    folder = resources.files("atrous.engine.backends.opencl") / "kernels"
    lines = [f"#define {name} {value}" for name, value in definitions.items()]
    for name in files:
        lines += [f'#line 1 "{name}.cl"', (folder / f"{name}.cl").read_text("utf-8")]
    return "\n".join(lines)
