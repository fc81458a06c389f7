"""How much memory a network's tensors need."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant, Output
from atrous.schema.layers.traits import Category

_FUSING = {
    *(Category.CONVOLUTION, Category.DEPTHWISE, Category.DENSE),
    *(Category.POOLING, Category.ELEMENTWISE, Category.NORMALIZATION),
}


def dying_after(network: Network) -> dict[LayerId, list[Port]]:
    """For each layer, the tensors that nothing needs once it has run. Outputs never die."""
    dying: dict[LayerId, list[Port]] = {layer.id: [] for layer in network.order}
    for layer in network.order:
        for port in layer.ports:
            readers = [use.layer for use in network.uses.get(port, ())]
            if not any(isinstance(network[reader].op, Output) for reader in readers):
                dying[readers[-1] if readers else layer.id].append(port)
    return dying


def live_bytes(network: Network) -> dict[LayerId, int]:
    """The activations alive while each layer runs, one layer at a time and nothing fused."""
    return _live(network, _sizes(network), dying_after(network))


@dataclass(frozen=True)
class Footprint:
    """A network's memory, if its layers ran one at a time, each with its fused activation."""

    live: Mapping[LayerId, int]  # bytes of activations while each listed layer runs, in order
    weight_bytes: int
    held_at_peak: Mapping[LayerId, int]  # the layers whose outputs make the peak, and their bytes

    @property
    def peak_layer(self) -> LayerId | None:
        """The layer that runs at the peak."""
        return max(self.live, key=self.live.__getitem__, default=None)

    @property
    def peak_bytes(self) -> int:
        """The most bytes of activations that are alive at once."""
        return max(self.live.values(), default=0)


def footprint(network: Network) -> Footprint:
    """The memory that any runtime needs for this network, rather than what one plan takes."""
    sizes, dying = _sizes(network), dying_after(network)
    for layer in network.order:
        if source := _fused_source(network, layer):
            # One buffer, of the activation's type, lives from the source to the last reader.
            sizes[source] = sizes[layer.port()]
            sizes[layer.port()] = 0
            dying[layer.id].remove(source)
            uses = network.uses.get(layer.port(), ())
            if layer.port() in (last := dying[uses[-1].layer if uses else layer.id]):
                last.append(source)
    alive = _live(network, sizes, dying)
    live = {layer.id: alive[layer.id] for layer in network.listed}
    held: Counter[LayerId] = Counter()
    peak = max(live, key=live.__getitem__, default=None)
    for layer in network.order:
        held[layer.id] = sum(sizes[port] for port in layer.ports)
        if layer.id == peak:
            break
        for port in dying[layer.id]:
            held[port.layer] -= sizes[port]
    return Footprint(live, weight_bytes(network), dict(+held))


def _sizes(network: Network) -> dict[Port, int]:
    return {
        port: info.nbytes
        if (info := network.info(port)) and not isinstance(layer.op, Constant)
        else 0
        for layer in network.order
        for port in layer.ports
    }


def _live(
    network: Network, sizes: Mapping[Port, int], dying: Mapping[LayerId, list[Port]]
) -> dict[LayerId, int]:
    alive, total = {}, 0
    for layer in network.order:
        total += sum(sizes[port] for port in layer.ports)
        alive[layer.id] = total
        total -= sum(sizes[port] for port in dying[layer.id])
    return alive


def _fused_source(network: Network, layer: Layer) -> Port | None:
    """The tensor that never exists by itself, because its layer applies this clamp as it writes."""
    source = layer.input(0)
    if not (
        isinstance(layer.op, Activation) and layer.op.clamp and source and network.info(source)
    ):
        return None
    is_fusing = network[source.layer].op.category in _FUSING
    return source if is_fusing and len(network.uses[source]) == 1 else None
