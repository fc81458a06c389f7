"""What the nodes' colours can stand for."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from atrous.app import units
from atrous.schema.analysis.receptive_field import receptive_fields
from atrous.schema.drawing.colours import NEUTRAL, family, heat
from atrous.schema.drawing.diagram import Diagram
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Output

COLOURINGS = {
    "time": "Time",
    "processor": "NPU or CPU",
    "type": "Type",
    "macs": "MACs",
    "weights": "Weights",
    "activations": "Activations",
    "receptive_field": "Receptive field",
    "output_stride": "Output stride",
    "none": "Nothing",
}
_NPU_COLOUR, _CPU_COLOUR = "#009e73", "#8a4fd3"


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
    fixed: Mapping[LayerId, str] = field(default_factory=dict)  # colours, in place of any other

    @functools.cached_property
    def largest(self) -> float:
        return max(self.values.values(), default=0.0)

    def share(self, node: LayerId) -> float | None:
        value = self.values.get(node)
        if not value or node in self.fixed:
            return None
        if self.logarithmic:
            return math.log(value) / math.log(self.largest) if value > 1 else 0.0
        return value / self.largest

    def colour(self, node: LayerId) -> str:
        if node in self.fixed:
            return self.fixed[node]
        if self.by_type:
            return family(self.network[node].op)[1]
        share = self.share(node)
        return NEUTRAL if share is None else heat(share)

    def figure(self, node: LayerId) -> str:
        value = self.values.get(node)
        return (
            self.describe(value) if value and node not in self.fixed else self.words.get(node, "")
        )


def shade(
    network: Network, diagram: Diagram, key: str, seconds: Mapping[LayerId, float | None]
) -> Shading:
    """The figures of a diagram's nodes. Until there are times, colouring by time goes by type."""
    title, resolved = COLOURINGS[key], network.analysis.resolved
    if key == "time" and (times := totals(network, diagram, seconds)):
        removed = (layer for layer, time in seconds.items() if time is None)
        words = dict.fromkeys(removed, "removed") | dict.fromkeys(times, "fused")
        return Shading(network, title, times, _milliseconds, words=words)
    if key == "macs":
        macs = {layer: each.macs for layer, each in resolved.items()}
        return Shading(network, title, totals(network, diagram, macs), units.macs)
    if key == "weights":
        weights = {layer: weight_bytes_of(network, layer) for layer in network.layers}
        return Shading(network, title, totals(network, diagram, weights), units.size)
    if key == "activations":
        sizes = {
            layer: sum(x.nbytes for x in each.outputs)
            for layer, each in resolved.items()
            if each.inputs or layer not in diagram.hosts
        }
        return Shading(network, title, totals(network, diagram, sizes, max), units.size)
    if key in ("receptive_field", "output_stride"):
        reach = totals(network, diagram, _reach(network, key), max)
        return Shading(network, title, reach, "{:.4g} px".format, logarithmic=True)
    fixed = dict.fromkeys(diagram.closed, NEUTRAL)
    return Shading(network, title, by_type=key not in ("none", "processor"), fixed=fixed)


def totals(
    network: Network,
    diagram: Diagram,
    figures: Mapping[LayerId, float | None],
    join: Callable[[float, float], float] = operator.add,
) -> dict[LayerId, float]:
    """For each node, the sum of its layers' figures."""
    joined: dict[LayerId, float] = {}
    for layer, figure in figures.items():
        if figure is not None and layer in network.layers:
            node = diagram.node_for(layer)
            joined[node] = join(joined.get(node, 0), figure)
    return joined


def with_processors(
    shading: Shading, diagram: Diagram, key: str, left_to_cpu: Mapping[LayerId, bool]
) -> Shading:
    """Mark where an NPU's compiler put the layers. Among times, the CPU's must not look free."""
    on_npu = {diagram.node_for(layer) for layer, on_cpu in left_to_cpu.items() if not on_cpu}
    on_cpu = {diagram.node_for(layer) for layer, on_cpu in left_to_cpu.items() if on_cpu}
    words, fixed = dict(shading.words), dict(shading.fixed)
    for node in on_npu if key == "processor" else ():
        words[node], fixed[node] = "NPU", _NPU_COLOUR
    for node in on_cpu if key in ("processor", "time") else ():
        share = shading.figure(node) if shading.values.get(node) else "NPU"
        words[node], fixed[node] = f"{share} + CPU" if node in on_npu else "CPU", _CPU_COLOUR
    return replace(shading, words=words, fixed=fixed)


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
