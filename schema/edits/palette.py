"""The layers that can be added, and parameters that suit the tensor that they will read."""

import difflib
import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.layers import catalogue
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Input, Opaque
from atrous.schema.layers.conversion import Cast, Quantize
from atrous.schema.layers.convolution import Convolution, TransposeConvolution2d
from atrous.schema.layers.elementwise import Comparison, ElementwiseBinary, ElementwiseUnary
from atrous.schema.layers.geometry import Layout, Layout3d, NamedPadding
from atrous.schema.layers.indexing import Slice
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import LogSoftmax, Softmax
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import ArgMinMax, Reducing
from atrous.schema.layers.reshaping import ChannelShuffle, Reordering, Reshape
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import BroadcastTo, Tile
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.tensors import FLOAT32, INT8, Quantization, TensorInfo

_ACTIVATION_CONSTANTS = {
    Function.BOUNDED_RELU: (6.0, 0.0),
    Function.LEAKY_RELU: (0.01, 0.0),
    Function.LINEAR: (1.0, 0.0),
    Function.HARD_SIGMOID: (1 / 6, 0.5),
}
_ALONG_CHANNELS = (Concat, Splitter, Softmax, LogSoftmax, ChannelShuffle, ArgMinMax)


@dataclass(frozen=True)
class Entry:
    """A layer type, or a common choice of its parameters, under the name that users type."""

    name: str
    op: Operation

    @property
    def summary(self) -> str:
        return (inspect.getdoc(type(self.op)) or "").split("\n\n")[0].replace("\n", " ")


@functools.cache
def palette() -> Mapping[str, Entry]:
    """By name: every type whose weights the editor can make up, and presets such as ReLu6."""
    ops: dict[str, Operation] = {
        name: kind()
        for name, kind in catalogue().items()
        if kind not in (Opaque, StoredCast, ViewConcat, ViewSplitter)  # only readers make these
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
    entries = {key.lower(): entry for key, entry in palette().items()}
    if name.lower() in entries:
        return entries[name.lower()]
    similar = difflib.get_close_matches(name.lower(), entries, n=1, cutoff=0.5)
    hint = f"; did you mean {entries[similar[0]].name}?" if similar else ""
    raise ModelError(f"there is no layer type '{name}' to add{hint}")


def layout_at(network: Network, port: Port | None) -> Layout:
    """The layout of an image, judged by the nearest layer that has one: above it, else anywhere."""
    seen = set()
    while port and port.layer in network.layers and port not in seen:
        seen.add(port)
        layer = network[port.layer]
        if isinstance(layer.op, Reordering) and len(layer.op.order) == 4:
            return Layout.NCHW if layer.op.order[1] == 3 else Layout.NHWC
        if layout := getattr(layer.op, "layout", None):
            return Layout.NCHW if layout.channels_first else Layout.NHWC
        if isinstance(layer.op, Input) and len(shape := layer.op.shape) == 4:
            if (shape[1] <= 4) != (shape[3] <= 4):
                return Layout.NCHW if shape[1] <= 4 else Layout.NHWC
            break
        port = layer.input(0)
    layouts = (getattr(layer.op, "layout", None) for layer in network.order)
    return next((each for each in layouts if isinstance(each, Layout)), Layout.NHWC)


def suited(op: Operation, x: TensorInfo | None, layout: Layout) -> Operation:
    """The operation with parameters that work on ``x``, and mostly keep its shape."""
    values: dict[str, Any] = {}
    if own := getattr(op, "layout", None):
        family = Layout if isinstance(own, Layout) else Layout3d
        values["layout"] = next(e for e in family if e.channels_first == layout.channels_first)
    if isinstance(op, Convolution):
        values["padding"] = NamedPadding.SAME
    if isinstance(op, TransposeConvolution2d):
        values["stride"] = (2, 2)
    if isinstance(op, Resize):
        values["scale"] = (2.0, 2.0)
    return replace(op, **values, **(_suited_to_shape(op, x, layout) if x else {}))


def _suited_to_shape(op: Operation, x: TensorInfo, layout: Layout) -> dict[str, Any]:
    axes = tuple(range(x.rank))
    spatial = layout.sizes(axes)[1] if x.rank == 4 else ()
    match op:
        case Reshape() | BroadcastTo():
            return {"shape": tuple(map(int, x.shape))}
        case Reordering() if x.rank != 4:
            return {"axes": axes}
        case Pad():
            return {"pads": tuple(int(axis in spatial) for axis in axes for _ in range(2))}
        case Slice():
            return {"begin": (0,) * x.rank, "size": (-1,) * x.rank}
        case Tile():
            return {"multiples": (1,) * x.rank}
        case Reducing():
            return {"axes": spatial or axes[-1:], "keep_dims": True}
    return {"axis": layout.channel_axis} if spatial and isinstance(op, _ALONG_CHANNELS) else {}


def declared_output(op: Operation, x: TensorInfo | None, name: str) -> Tensor:
    """Most outputs take the input's type. LiteRT prescribes the scale of a bounded function's."""
    if isinstance(op, Input | Cast):
        return Tensor(name, FLOAT32)
    if isinstance(op, Quantize):
        return Tensor(name, INT8, Quantization.per_tensor(1 / 16))
    fixed = op.fixed_quantization(x.dtype) if x and x.quantization else None
    return Tensor(name, x.dtype, fixed) if x and fixed else Tensor(name)
