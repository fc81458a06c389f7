"""Carrying many samples through a network a stretch at a time, while its later layers change."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from atrous.engine.memory import live_bytes
from atrous.engine.session import Session
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, execution_order
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Graph
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import Array


class Frontier:
    """Every sample's values of the tensors that have been computed, and are still to be read.

    Each layer runs once, so a walk through the network costs one run of each sample. The graph may
    be a Builder, in which the layers that have not run yet may change. ``inputs`` has each
    sample's stored inputs, all of the graph's shapes. ``waiting`` is called often, and may raise.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[Sequence[Array]], waiting: Callable[[], None]
    ) -> None:
        self._graph, self._waiting = graph, waiting
        ports = [layer.port() for layer in graph.layers.values() if isinstance(layer.op, Input)]
        self._held = [dict(zip(ports, arrays, strict=True)) for arrays in inputs]
        self._done = {port.layer for port in ports}

    def values(self, port: Port) -> list[Array]:
        """Each sample's stored values of a tensor which a layer that has not run yet reads."""
        if port.layer not in self._done:
            graph = self._graph
            self._run(execution_order(graph.layers, [graph[port.layer]], self._done), port)
        return [held[port] for held in self._held]

    def has_run(self, layer_id: LayerId) -> bool:
        """Whether the samples have passed this layer."""
        return layer_id in self._done

    def _run(self, layers: Sequence[Layer], wanted: Port) -> None:
        stretch, sources = Builder(), dict[Port, Port]()
        fed: list[Port] = []
        varying: set[LayerId] = set()  # layers of constants alone are left for each to fold
        for layer in layers:
            for port in filter(None, layer.inputs):
                if port.layer in self._done and port not in sources:
                    info = self._graph.info(port)
                    assert info
                    if info.value is not None:  # a shape, which inference must go on knowing
                        sources[port] = stretch.constant(info.value, info.quantization)
                    else:
                        shape = tuple(map(int, info.shape))
                        sources[port] = stretch.input(shape, info.dtype, info.quantization)
                        fed.append(port)
                if port in sources or port.layer in varying:
                    varying.add(layer.id)
            inputs = tuple(port and sources.get(port, port) for port in layer.inputs)
            stretch.put(replace(layer, inputs=inputs))
        self._done |= varying
        made = (port for layer in layers if layer.id in varying for port in layer.ports)
        results = list(dict.fromkeys((wanted, *filter(self._is_needed, made))))
        for port in results:
            stretch.output(port)
        session = Session(stretch.finish(), threads=1)
        dead = [port for port in sources if not self._is_needed(port)]
        for held in self._held:
            self._waiting()
            held.update(zip(results, session.run([held[port] for port in fed]), strict=True))
            for port in dead:
                del held[port]

    def _is_needed(self, port: Port) -> bool:
        return any(use.layer not in self._done for use in self._graph.readers(port))


def frontier_bytes(network: Network) -> int:
    """The most that a Frontier holds for one sample, if it stops at each weighted layer."""
    alive, tensors = live_bytes(network), network.analysis.tensors
    weighted = (layer for layer in network.order if isinstance(layer.op, Weighted))
    return max((alive[layer.id] - tensors[layer.port()].nbytes for layer in weighted), default=1)
