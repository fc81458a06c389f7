"""How much memory a network's tensors need."""

from collections.abc import Mapping
from dataclasses import dataclass

from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Output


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

    def size(port: Port) -> int:
        info = network.info(port)
        return info.nbytes if info and not isinstance(network[port.layer].op, Constant) else 0

    alive, total = {}, 0
    for layer_id, dying in dying_after(network).items():
        total += sum(map(size, network[layer_id].ports))
        alive[layer_id] = total
        total -= sum(map(size, dying))
    return alive


@dataclass(frozen=True)
class Footprint:
    """A network's memory, if its layers ran one at a time and unfused."""

    live: Mapping[LayerId, int]  # bytes of activations while each listed layer runs, in order
    weight_bytes: int

    @property
    def peak_layer(self) -> LayerId | None:
        return max(self.live, key=self.live.__getitem__, default=None)

    @property
    def peak_bytes(self) -> int:
        return max(self.live.values(), default=0)


def footprint(network: Network) -> Footprint:
    """The memory that any runtime needs for this network, rather than what one plan takes."""
    alive = live_bytes(network)
    return Footprint({layer.id: alive[layer.id] for layer in network.listed}, weight_bytes(network))
