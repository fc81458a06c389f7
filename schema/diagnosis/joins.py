"""The tensor that a Resize or crop is meant to match: the one with which its result is joined."""

from collections import deque
from collections.abc import Mapping

from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in, stored_constant
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.normalization import BatchNormalization, Softmax
from atrous.schema.layers.operation import Role
from atrous.schema.layers.reshaping import Reordering
from atrous.schema.layers.resize import Resize
from atrous.schema.passes.layout.permute import BROADCASTING, POINTWISE, spatial_axes
from atrous.schema.tensors import Dimensions, TensorInfo

_MAX_DISTANCE = 24  # in layers; it keeps diagnosis linear
_KEEPS_SIZES = (*POINTWISE, *BROADCASTING, Concat, BatchNormalization, Softmax)

Tensors = Mapping[Port, TensorInfo]


def partner_sizes(
    network: Network, tensors: Tensors, layer: Layer, rank: int, axes: Dimensions
) -> Dimensions | None:
    """The partner's sizes on these axes: empty while they are not known, None if it has none."""
    pending, seen = deque([(layer.port(), axes)]), {layer.port()}
    while pending and len(seen) < _MAX_DISTANCE:
        port, axes = pending.popleft()
        for reader in (network[use.layer] for use in network.uses.get(port, ())):
            if not _keeps_sizes(reader, tensors, axes) or reader.port() in seen:
                continue
            for other in ports_in(reader, Role.DATA):
                if other in seen or _is_fixed(network, tensors, other, seen):
                    continue
                info = tensors.get(other)
                if info is None:
                    return ()
                if info.rank == rank and any(info.shape[axis] > 1 for axis in axes):
                    return tuple(int(info.shape[axis]) for axis in axes)
            if isinstance(reader.op, Reordering):
                pending.append((reader.port(), tuple(map(reader.op.order.index, axes))))
            else:
                pending.append((reader.port(), axes))
            seen.add(reader.port())
    return None


def _has_fixed_size(layer: Layer) -> bool:
    return isinstance(layer.op, Resize) and not (any(layer.op.scale) or layer.input(2))


def _keeps_sizes(layer: Layer, tensors: Tensors, axes: Dimensions) -> bool:
    op, x = layer.op, tensors.get(port) if (port := layer.input(0)) else None
    if isinstance(op, Reordering):
        return set(axes) <= set(op.order) and (x is None or x.rank == len(op.order))
    if isinstance(op, Concat):
        return op.axis % (x.rank if x and x.rank else 4) not in axes
    if not isinstance(op, Sliding):
        return isinstance(op, _KEEPS_SIZES)
    if not set(axes) <= set(spatial_axes(op)):
        return False
    y = tensors.get(layer.port())
    if x and y and x.rank == y.rank == len(op.stride) + 2:
        return all(x.shape[axis] == y.shape[axis] for axis in spatial_axes(op))
    return set(op.stride) == {1} and not isinstance(op, TransposeConvolution2d)


def _is_fixed(network: Network, tensors: Tensors, port: Port, own: set[Port]) -> bool:
    """Whether a tensor has its size from a constant, or from the layer in question."""
    for _ in range(_MAX_DISTANCE):
        layer = network.layers.get(port.layer)
        if layer is None or port in own or stored_constant(network, port):
            return True
        if _has_fixed_size(layer):
            return True
        sources = ports_in(layer, Role.DATA)
        if len(sources) != 1 or not _keeps_sizes(layer, tensors, ()):
            return False
        port = sources[0]
    return False
