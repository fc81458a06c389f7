"""How much memory a network's tensors need."""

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


def weight_bytes(network: Network) -> int:
    ops = (layer.op for layer in network.layers.values())
    return sum(op.value.nbytes for op in ops if isinstance(op, Constant))
