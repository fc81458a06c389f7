"""The size that a model was exported at, where its inputs are dynamic but a Reshape is not."""

import math
from collections.abc import Iterator

from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.network import Lineage, Network
from atrous.schema.ir.queries import has_dynamic_dims
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.tensors import Dimensions, Symbol


def at_baked_size(network: Network) -> Network:
    """The network with the stand-ins that its first baked Reshape was made for, if it has one."""
    if not has_dynamic_dims(network, first_axis=1):
        return network
    shapes = (layer.op.shape for layer in network.input_layers if isinstance(layer.op, Input))
    names = list(
        dict.fromkeys(n.name for each in shapes for n in each[1:] if isinstance(n, Symbol))
    )
    values = dynamic_dims(network)
    doubled = bind(network, {name: 2 * values[name] for name in names})
    for layer in network.order:
        op, x, larger = layer.op, network.info(layer.input(0)), doubled.info(layer.input(0))
        if not (isinstance(op, Reshape) and x and larger) or layer.input(1) or 0 in op.shape:
            continue
        pairs = zip(x.shape, larger.shape, strict=False)
        lengths = [int(first) for first, second in pairs if first != second]
        if len(lengths) != len(names) or -1 in op.shape[1:] or not x.size:
            continue
        if op.shape[:1] == (-1,) and x.shape[0] != larger.shape[0]:  # it takes in no batch
            continue
        batch = x.shape[0] if op.shape[:1] == (-1,) else 1
        area, rest = divmod(abs(math.prod(op.shape)) * batch * math.prod(lengths), x.size)
        for sizes in _factorings(area, op.shape, len(names)) if area > 1 and not rest else ():
            lines = zip(names, sizes, lengths, strict=True)
            bound = bind(network, {name: size * round(values[name] / n) for name, size, n in lines})
            if bound is network:
                return network
            if not bound.has_errors:
                return bound.with_lineage(Lineage(caveats=network.lineage.caveats))
    return network


def _factorings(area: int, shape: Dimensions, count: int) -> Iterator[Dimensions]:
    """So many lengths with this product: those that the shape names, else equal ones."""
    runs = (shape[at : at + count] for at in reversed(range(1, len(shape) - count + 1)))
    yield from (run for run in runs if math.prod(run) == area)
    if (side := round(area ** (1 / count))) ** count == area:
        yield (side,) * count
