"""The layers that can be added, and parameters that suit the tensor that they will read."""

import difflib
import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers import catalogue
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import Comparison, ElementwiseBinary, ElementwiseUnary
from atrous.schema.layers.geometry import Layout, Layout3d
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.tensors import TensorInfo

_ACTIVATION_CONSTANTS = {
    Function.BOUNDED_RELU: (6.0, 0.0),
    Function.LEAKY_RELU: (0.01, 0.0),
    Function.LINEAR: (1.0, 0.0),
    Function.HARD_SIGMOID: (1 / 6, 0.5),
}


@dataclass(frozen=True)
class Entry:
    """A layer type, or a common choice of its parameters, under the name that users type."""

    name: str
    op: Operation

    @property
    def summary(self) -> str:
        """The first paragraph of the layer's description."""
        return (inspect.getdoc(type(self.op)) or "").split("\n\n")[0].replace("\n", " ")


@functools.cache
def palette() -> Mapping[str, Entry]:
    """The entries by name: each type that needs no trained weights, and presets such as ReLu6."""
    ops: dict[str, Operation] = {
        name: kind()
        for name, kind in catalogue().items()
        if kind.in_palette
        and (kind.initializable or all(slot.role is not Role.WEIGHT for slot in kind.slots))
    }
    for function in Function:
        ops[function] = Activation(function, *_ACTIVATION_CONSTANTS.get(function, (1.0, 1.0)))
    for kind in (ElementwiseUnary, ElementwiseBinary, Comparison):
        for choice in parameters_of(kind)["operation"].choices:
            values: dict[str, Any] = {"operation": choice}
            ops[choice] = kind(**values)
    ops["ReLu6"] = ops[Function.BOUNDED_RELU]
    ops["MaxPool"] = Pooling2d()
    ops["AveragePool"] = Pooling2d(kind=PoolKind.AVERAGE)
    ops["GlobalAveragePool"] = Pooling2d(kind=PoolKind.AVERAGE, whole_map=True)
    return {str(name): Entry(str(name), ops[name]) for name in sorted(ops, key=str.lower)}


def find_entry(name: str) -> Entry:
    """The entry of this name, in any letter case."""
    entries = {key.lower(): entry for key, entry in palette().items()}
    if name.lower() in entries:
        return entries[name.lower()]
    similar = difflib.get_close_matches(name.lower(), entries, n=1, cutoff=0.5)
    hint = f"; did you mean {entries[similar[0]].name}?" if similar else ""
    raise ModelError(f"there is no layer type '{name}' to add{hint}")


def suited(op: Operation, x: TensorInfo | None, layout: Layout) -> Operation:
    """The operation with parameters that work on ``x``, and mostly keep its shape."""
    values: dict[str, Any] = {}
    if own := getattr(op, "layout", None):
        family = Layout if isinstance(own, Layout) else Layout3d
        values["layout"] = next(e for e in family if e.channels_first == layout.channels_first)
    if x:
        spatial = layout.spatial_axes if x.rank == 4 else ()
        values |= op.suited_to(x.shape, spatial, layout.channel_axis)
    return replace(op.preset(), **values)


def declared_output(op: Operation, x: TensorInfo | None, name: str) -> Tensor:
    """A new layer's output. Most take the input's type, and so declare none."""
    if op.preset_type:
        return Tensor(name, *op.preset_type)
    fixed = op.fixed_quantization(x.dtype) if x and x.quantization else None
    return Tensor(name, x.dtype, fixed) if x and fixed else Tensor(name)
