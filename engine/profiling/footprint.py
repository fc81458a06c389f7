"""A network's memory along its run."""

from collections.abc import Mapping
from dataclasses import dataclass

from atrous.engine.memory import live_bytes, weight_bytes
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network


@dataclass(frozen=True)
class Footprint:
    """As if the layers ran one at a time, unfused: any runtime's need, not one plan's."""

    live: Mapping[LayerId, int]  # bytes of activations while each listed layer runs, in order
    weight_bytes: int

    @property
    def peak_layer(self) -> LayerId | None:
        return max(self.live, key=self.live.__getitem__, default=None)

    @property
    def peak_bytes(self) -> int:
        return max(self.live.values(), default=0)


def footprint(network: Network) -> Footprint:
    alive = live_bytes(network)
    return Footprint({layer.id: alive[layer.id] for layer in network.listed}, weight_bytes(network))
