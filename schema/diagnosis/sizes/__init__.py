"""The repair of sizes: one walk that derives each layer's numbers anew, from symbolic sizes.

Each layer is repaired before the next is inferred, so all that are at fault are found at once.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.analysis.size_tracing import SizeTrace
from atrous.schema.analysis.symbolic_sizes import Size, became_dynamic, changed, new_value
from atrous.schema.diagnosis.sizes import borders, pads, shapes, subgraphs, tables, windows
from atrous.schema.diagnosis.sizes.constants import constant_slots
from atrous.schema.diagnosis.sizes.coordinates import Coordinates
from atrous.schema.diagnosis.sizes.findings import Finding, warning
from atrous.schema.diagnosis.sizes.guesses import guess
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, execution_order
from atrous.schema.ir.inference import Analysis, infer_layer
from atrous.schema.ir.lineage import (
    fitted_in,
    has_other_sizes,
    inherit,
    is_repaired,
    with_caveats,
)
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Graph, downstream, with_replacements
from atrous.schema.layers.blocks import SpaceToBatchNd
from atrous.schema.layers.boundary import Input, Opaque
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.joining import Pad, Splitter
from atrous.schema.layers.operation import LayerError, Operation
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.random import Random
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import BroadcastTo, Fill, Tile
from atrous.schema.layers.sorting import TopK

RULES: dict[type[Operation], Callable[[Site], Finding | None]] = {
    Reshape: shapes.reshape,
    BroadcastTo: shapes.repetition,
    Tile: shapes.repetition,
    Fill: shapes.repetition,
    Random: shapes.noise,
    Input: shapes.further_input,
    Slicing: borders.crop,
    Splitter: borders.split,
    Pad: pads.pad,
    TopK: borders.top_k,
    SpaceToBatchNd: pads.space_to_batch,
    Pooling: windows.pool,
    Convolution: windows.convolution,
    Resize: windows.resize,
    ControlFlow: lambda site: subgraphs.control_flow(site, repair_shapes),
}
_MAX_DETOURS = 32  # one inside the other, to tensors that a layer must match


def repair_shapes(network: Network) -> tuple[Network, dict[LayerId, Finding]]:
    """The network with all its stale sizes repaired, and what was found at each layer."""
    known = network.lineage.sized_for
    ancestors = dict.fromkeys(each.network for each in known.values())
    repaired = {each.network for key, each in known.items() if is_repaired(network, key)}
    outdated = [e for e in ancestors if e in repaired or has_other_sizes(network, e.analysis)]
    if not (outdated or network.has_errors):
        return network, {}
    found = _findings(network, outdated)
    layers = [layer for each in found.values() for layer in each.layers]
    fixed = inherit(network, with_replacements(network, layers), repaired=True)
    return with_caveats(fixed, {key: each.caveat for key, each in found.items()}), found


class _Settled(NamedTuple):
    """A walk that left nothing to repair, and all that it depended on."""

    analysis: Analysis
    layers: dict[LayerId, object]
    found: dict[LayerId, Finding]


# By ancestor. Most edits of a resized network change no size, and then need no walk.
_settled: WeakKeyDictionary[Network, _Settled] = WeakKeyDictionary()


def _findings(network: Network, outdated: list[Network]) -> dict[LayerId, Finding]:
    known, is_simple = network.lineage.sized_for, len(outdated) == 1 and not network.has_errors
    layers: dict[LayerId, object] = {}
    for key, layer in network.layers.items() if is_simple else ():
        is_traced = key in known and known[key].network is outdated[0]
        layers[key] = layer if is_traced else (type(layer.op), layer.inputs, layer.outputs)
    last = _settled.get(outdated[0]) if is_simple else None
    if last and last.layers == layers and not has_other_sizes(network, last.analysis):
        return last.found
    walk = _Walk(network, outdated)
    walk.visit(network.order)
    if is_simple and not any(each.layers for each in walk.found.values()):
        _settled[outdated[0]] = _Settled(network.analysis, layers, walk.found)
    return walk.found


class _Walk:
    def __init__(self, network: Network, ancestors: list[Network]) -> None:
        self.found: dict[LayerId, Finding] = {}
        self._network = network
        self._graph: Graph = network
        self._visited: set[LayerId] = set()
        self._waiting: list[LayerId] = []
        # A Resize that was set by hand has no past, but can still match what it joins.
        if network.has_errors and any(map(self._is_new_resize, network.order)):
            ancestors = [*ancestors, network]
        walk = proxy(self)  # a cycle would keep the networks until the next collection
        self._traces = {each: SizeTrace(each, lambda: walk._graph) for each in ancestors}
        self._coordinates = {each: Coordinates(trace) for each, trace in self._traces.items()}

    def visit(self, layers: Iterable[Layer]) -> None:
        for layer in layers:
            if layer.id in self._visited:
                continue
            self._waiting.append(layer.id)
            with suppress(LayerError):  # a fault that is no matter of size
                self._repair(layer.id)
            for earlier, trace in self._traces.items():
                current = self._graph[layer.id]
                self._accept(layer.id, self._coordinates[earlier].range_of(self._graph, current))
                trace.visit(current)
                self._accept(layer.id, self._hidden_sizes(trace, current))
            self._visited.add(self._waiting.pop())

    def _hidden_sizes(self, trace: SizeTrace, layer: Layer) -> Finding | None:
        """A warning at an opaque layer, if the change of size cannot be followed through it."""
        if not isinstance(layer.op, Opaque):
            return None
        given, made = (
            [size for port in ports if port for size in trace.sizes.get(port, ())]
            for ports in (layer.inputs, layer.ports)
        )
        is_lost = any(map(became_dynamic, given)) and not any(map(became_dynamic, made))
        if not (is_lost or (any(map(changed, given)) and not made)):
            return None
        later = downstream(self._network, [layer.id]) - {layer.id}
        if later.isdisjoint(self._network.lineage.sized_for):
            return None
        return warning("its input's size has changed, and later layers are not checked for that")

    def _is_new_resize(self, layer: Layer) -> bool:
        return isinstance(layer.op, Resize) and fitted_in(self._network, layer) is None

    def _repair(self, layer_id: LayerId) -> None:
        layer = self._network[layer_id]
        if not all(self._graph.info(port) for port in self._graph[layer_id].inputs if port):
            return
        earlier = self._network if self._is_new_resize(layer) else fitted_in(self._network, layer)
        site = self._site(layer_id, earlier) if earlier else None
        if site is None or earlier is None:
            if self._graph.resolved(layer_id) is None:
                self._accept(layer_id, guess(self._graph, self._graph[layer_id]))
            return
        rule = next((RULES[kind] for kind in type(layer.op).__mro__ if kind in RULES), None)
        if earlier is self._network:
            is_joined = any(site.partner(axis) is not None for axis in range(len(site.given)))
            self._accept(layer_id, windows.resize(site) if is_joined else None)
            return
        if rule and not site.follows_by_itself:
            self._accept(layer_id, rule(site))
        coordinates = self._coordinates[earlier]
        for slot in constant_slots(site):
            site = self._site(layer_id, earlier) or site
            found, table = tables.table(site, slot)
            self._accept(layer_id, found)
            if table and table.growth:
                coordinates.add_grid(layer, table.growth)
        if layer_id not in self.found:
            self._accept(layer_id, coordinates.scaling(site))

    def _site(self, layer_id: LayerId, earlier: Network) -> Site | None:
        trace, old = self._traces.get(earlier), earlier.resolved(layer_id)
        layer = self._graph[layer_id]
        if not (trace and old):
            return None
        slots = (slot for slot, info in enumerate(old.inputs) if info)
        if any(trace.given(layer, slot) is None for slot in slots):  # another rank, or none
            return None
        return Site(lambda: self._graph, trace, layer, old, lambda axis: self._size_of(trace, axis))

    def _size_of(self, trace: SizeTrace, axis: Axis) -> Size | None:
        """The size of any axis. Its layer is visited first, unless it needs a waiting one."""
        layers, producer = self._network.layers, self._network.layers.get(axis.port.layer)
        if producer and producer.id not in self._visited:
            needed = execution_order(layers, [producer], self._visited)
            if len(self._waiting) > _MAX_DETOURS or any(e.id in self._waiting for e in needed):
                return None
            self.visit(needed)
        sizes = trace.sizes.get(axis.port, ())
        size = sizes[axis.number] if axis.number < len(sizes) else None
        return size if size is not None and new_value(size) else None

    def _accept(self, layer_id: LayerId, found: Finding | None) -> None:
        if found is None:
            return
        if found.layers:
            first = found.layers[0]
            given = tuple(map(self._graph.info, first.inputs))
            is_alone = (
                len(found.layers) == 1
                and first.inputs == self._graph[layer_id].inputs[: len(first.inputs)]
            )
            if is_alone and not infer_layer(first, given).resolved:
                return
            builder = self._graph if isinstance(self._graph, Builder) else Builder(self._network)
            self._graph = builder
            for layer in reversed(found.layers):
                builder.put(layer)
            for helper in reversed(found.layers[1:]):
                for trace in () if helper.id in self._network.layers else self._traces.values():
                    trace.visit_helper(helper)
        before = self.found.get(layer_id)
        self.found[layer_id] = before.then(found) if before else found
