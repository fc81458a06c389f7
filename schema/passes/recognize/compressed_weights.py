"""Recognition of weights that are stored in few bits, and widened by layers before their use."""

from collections.abc import Iterator

from atrous.schema.ir.graph import LayerId, Port, execution_order
from atrous.schema.layers.boundary import Constant
from atrous.schema.passes.recognize.composite import Composite, Kind
from atrous.schema.passes.recognize.regions import Regions


def find_compressed_weights(regions: Regions) -> Iterator[Composite]:
    """The layers between a narrow constant and the floats that the network computes with."""
    network, constant = regions.network, regions.constant_layers
    seen = set[LayerId]()
    for port, uses in network.uses.items():
        if port.layer not in constant or isinstance(network[port.layer].op, Constant):
            continue
        wide = network.info(port)
        if not wide or wide.dtype.kind != "f" or all(use.layer in constant for use in uses):
            continue
        sources = execution_order(network.layers, [network[port.layer]], seen)
        layers = tuple(each.id for each in sources if not isinstance(each.op, Constant))
        seen.update(layers)
        narrow = (
            Port(each.id)
            for each in sources
            if isinstance(each.op, Constant)
            and each.op.value.size == wide.size
            and each.op.value.itemsize < wide.dtype.itemsize
        )
        if stored := next(narrow, None):
            yield Composite(Kind.COMPRESSED_WEIGHTS, layers, (stored,))
