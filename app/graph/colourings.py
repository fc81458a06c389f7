"""What the nodes' colours can stand for."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from atrous.app import units
from atrous.schema.analysis.receptive_field import receptive_fields
from atrous.schema.drawing.colours import NEUTRAL, family, heat
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Output

COLOURINGS = {
    "time": "Time",
    "type": "Type",
    "macs": "MACs",
    "weights": "Weights",
    "activations": "Activations",
    "receptive_field": "Receptive field",
    "output_stride": "Output stride",
    "none": "Nothing",
}


@dataclass(frozen=True)
class Shading:
    """Either a figure for each layer, shown as heat, or the layer's type."""

    network: Network
    title: str
    values: Mapping[LayerId, float] = field(default_factory=dict)
    describe: Callable[[float], str] = str
    by_type: bool = False
    logarithmic: bool = False
    words: Mapping[LayerId, str] = field(default_factory=dict)  # in place of a figure

    @functools.cached_property
    def largest(self) -> float:
        return max(self.values.values(), default=0.0)

    def share(self, node: LayerId) -> float | None:
        value = self.values.get(node)
        if not value:
            return None
        if self.logarithmic:
            return math.log(value) / math.log(self.largest) if value > 1 else 0.0
        return value / self.largest

    def colour(self, node: LayerId) -> str:
        if self.by_type:
            return family(self.network[node].op)[1]
        share = self.share(node)
        return NEUTRAL if share is None else heat(share)

    def figure(self, node: LayerId) -> str:
        value = self.values.get(node)
        return self.describe(value) if value else self.words.get(node, "")


def shade(
    network: Network, key: str, seconds: Mapping[LayerId, float], removed: Iterable[LayerId]
) -> Shading:
    """Until there are times, colouring by time goes by type."""
    title, resolved = COLOURINGS[key], network.analysis.resolved
    if key == "time" and seconds:
        words = dict.fromkeys(removed, "removed") | dict.fromkeys(seconds, "fused")
        return Shading(network, title, seconds, _milliseconds, words=words)
    if key == "macs":
        macs = {layer: each.macs for layer, each in resolved.items()}
        return Shading(network, title, macs, units.macs)
    if key == "weights":
        weights = {layer: weight_bytes_of(network, layer) for layer in network.layers}
        return Shading(network, title, weights, units.size)
    if key == "activations":
        sizes = {layer: sum(x.nbytes for x in each.outputs) for layer, each in resolved.items()}
        return Shading(network, title, sizes, units.size)
    if key in ("receptive_field", "output_stride"):
        return Shading(network, title, _reach(network, key), "{:.4g} px".format, logarithmic=True)
    return Shading(network, title, by_type=key != "none")


def weight_bytes_of(network: Network, layer_id: LayerId) -> int:
    if isinstance(network[layer_id].op, Output):
        return 0
    producers = (network.layers.get(port.layer) for port in network[layer_id].inputs if port)
    return sum(each.op.value.nbytes for each in producers if each and isinstance(each.op, Constant))


def _milliseconds(seconds: float) -> str:
    return units.milliseconds(seconds * 1e3)


def _reach(network: Network, key: str) -> dict[LayerId, float]:
    fields = receptive_fields(network).items()
    return {
        layer: max(each.size if key == "receptive_field" else each.stride or [0])
        for layer, each in fields
    }
