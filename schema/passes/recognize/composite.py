"""What recognition finds."""

from dataclasses import dataclass
from enum import StrEnum

from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import Array


class Kind(StrEnum):
    """The operations that are recognized, as users see them named."""

    LAYER_NORM = "LayerNorm"
    GELU = "GELU"
    SILU = "SiLU"
    HARD_SWISH = "Hard swish"
    ATTENTION = "Attention"
    COMPRESSED_WEIGHTS = "Compressed weights"


@dataclass(frozen=True, eq=False)
class Composite:
    """Layers that together are one operation, whose result is the last layer's.

    Where one layer computes the same to within float32's rounding, that is ``op``, on the
    ``inputs`` and then the ``weights``. Nothing else then reads the tensors between the layers.
    """

    kind: Kind
    layers: tuple[LayerId, ...]  # in execution order, without constants
    inputs: tuple[Port, ...]
    op: Operation | None = None
    weights: tuple[Array, ...] = ()

    @property
    def result(self) -> Port:
        return Port(self.layers[-1])
