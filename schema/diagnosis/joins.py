"""The tensor that a Resize or crop is meant to match: the one with which its result is joined."""

from collections import deque
from collections.abc import Callable

from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in, stored_constant
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.operation import Elementwise, Role
from atrous.schema.layers.reshaping import Reordering
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.traits import Category
from atrous.schema.tensors import Dimensions, TensorInfo

_MAX_DISTANCE = 24  # in layers; it keeps diagnosis linear

Tensors = Callable[[Port | None], TensorInfo | None]


def partner_sizes(
    network: Network, tensors: Tensors, layer: Layer, rank: int, axes: Dimensions
) -> Dimensions | None:
    """The partner's sizes on these axes: empty while they are not known, None if it has none."""
    pending, seen = deque([(layer.port(), axes)]), {layer.port()}
    while pending and len(seen) < _MAX_DISTANCE:
        port, axes = pending.popleft()
        for reader in (network[use.layer] for use in network.readers(port)):
            if not _keeps_sizes(reader, tensors, axes) or reader.port() in seen:
                continue
            for other in ports_in(reader, Role.DATA):
                if other in seen or _is_fixed(network, tensors, other, seen):
                    continue
                info = tensors(other)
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
    """Whether a layer keeps the sizes of these axes. Its shapes may not be known yet."""
    op, x = layer.op, tensors(layer.input(0))
    if isinstance(op, Reordering):
        return set(axes) <= set(op.order) and (x is None or x.rank == len(op.order))
    if isinstance(op, Concat):
        return op.axis % (x.rank if x and x.rank else 4) not in axes
    if not isinstance(op, Sliding):
        return isinstance(op, Elementwise) or op.category is Category.NORMALIZATION
    if not set(axes) <= set(op.layout.spatial_axes):
        return False
    y = tensors(layer.port())
    if x and y and x.rank == y.rank == len(op.stride) + 2:
        return all(x.shape[axis] == y.shape[axis] for axis in op.layout.spatial_axes)
    return set(op.stride) == {1} and op.reads_windows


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
