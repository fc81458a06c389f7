"""Regions: layers that compute from one tensor and constants alone.

Exporters write a function in many ways, so a region is judged by what it makes of a probe.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from atrous.schema.analysis.structure import HEAVY
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers
from atrous.schema.layers.conversion import Conversion
from atrous.schema.layers.operation import Operation
from atrous.schema.passes.constants import ConstantEvaluator
from atrous.schema.passes.patterns import is_closed
from atrous.schema.tensors import FLOAT32, Array, TensorInfo

MAX_LAYERS = 64  # a GELU for Arm NN, which has no erf, takes about 40
_MAX_TAIL = 4  # layers after the last join: a factor, a bias, and reshapes around them


class Regions:
    """The regions of a network."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._constants = ConstantEvaluator(network)

    @cached_property
    def constant_layers(self) -> set[LayerId]:
        return constant_layers(self.network)

    def forks_into(self, kinds: tuple[type[Operation], ...]) -> list[Port]:
        """The computed tensors with several readers, one of these kinds: where composites start."""
        layers, read = (x for x in self.network.order if isinstance(x.op, kinds)), set[Port]()
        for layer in layers:
            # A region's first layer reads nothing else that varies, unlike a residual Add.
            if len(varying := self._varying(layer)) == 1:
                read |= varying
        forks = [port for port, uses in self.network.uses.items() if len(uses) > 1 and port in read]
        return [
            port
            for port in forks
            if (info := self.network.info(port))
            and _holds_reals(info)
            and port.layer not in self.constant_layers
        ]

    def _varying(self, layer: Layer) -> set[Port]:
        resolved = self.network.analysis.resolved.get(layer.id)
        operands = layer.inputs[: len(resolved.inputs)] if resolved else ()
        return {port for port in operands if port and port.layer not in self.constant_layers}

    def info(self, port: Port | None) -> TensorInfo:
        info = self.network.info(port)
        assert info
        return info

    def constant(self, port: Port) -> Array | None:
        """The real values of a tensor, if it is constant."""
        stored = self._constants.value(port) if port.layer in self.constant_layers else None
        return None if stored is None else self.info(port).to_real(stored)

    def operands(self, layer: Layer) -> list[Port]:
        """What a layer computes with: its inputs, but for dynamic parameters."""
        count = len(self.network.analysis.resolved[layer.id].inputs)
        return [port for port in layer.inputs[:count] if port]

    def constants_of(self, layers: Sequence[Layer]) -> dict[Port, Array]:
        ports = (port for layer in layers for port in self.operands(layer))
        return {port: value for port in ports if (value := self.constant(port)) is not None}

    def grow(self, x: Port, admits: Callable[[Resolved], bool]) -> list[Layer]:
        """The region of such layers after ``x``, in execution order."""
        network, region = self.network, dict[Port, Layer]()
        pending = deque(network.readers(x))
        unmet, tail = len(pending), 0  # reads of the region's tensors by layers outside it
        while pending and len(region) < MAX_LAYERS and tail <= _MAX_TAIL:
            layer = network[pending.popleft().layer]
            resolved = network.resolved(layer.id)
            if not resolved or len(resolved.outputs) != 1 or resolved.op.category in HEAVY:
                continue
            if not admits(resolved) or layer.port() in region:
                continue
            operands = self.operands(layer)
            inner = [port for port in operands if port == x or port in region]
            outer = {port.layer for port in operands if port not in inner}
            if not (inner and outer <= self.constant_layers):
                continue
            output = resolved.outputs[0]
            if _holds_reals(output) or output.dtype.kind == "b":
                region[layer.port()] = layer
                readers = network.readers(layer.port())
                tail += unmet == len(inner)
                unmet += len(readers) - len(inner)
                pending += readers
        return list(region.values())

    def closed_part(self, region: Sequence[Layer], end: Layer) -> list[Layer]:
        """The layers that ``end`` needs; none if other layers read a tensor between them."""
        needed = {end.id}
        for layer in reversed(region):
            if layer.id in needed:
                needed.update(port.layer for port in self.operands(layer))
        part = [layer for layer in region if layer.id in needed]
        return part if is_closed(self.network, part[:-1], {each.id for each in part}) else []

    def is_float32(self, x: Port, layers: Sequence[Layer]) -> bool:
        """Whether nothing from ``x`` to the last of the layers rounds to fewer bits."""
        infos = map(self.info, (x, *(layer.port() for layer in layers)))
        return all(info.dtype == FLOAT32 or info.dtype.kind == "b" for info in infos)

    def run(
        self, layers: Sequence[Layer], given: Mapping[Port, Array], *, flat: bool = False
    ) -> Iterator[tuple[Layer, Array]]:
        """Each layer's result, in float64 and unrounded. With ``flat``, reshapes do nothing."""
        values = dict(given)
        for layer in layers:
            resolved = self.network.analysis.resolved[layer.id]
            ports = [layer.input(slot) for slot in range(len(resolved.inputs))]
            if not all(port in values for port in ports if port):
                continue
            arrays = [values[port] if port else None for port in ports]
            with np.errstate(all="ignore"):
                unchanged = isinstance(resolved.op, Conversion) or (flat and resolved.op.moves_data)
                result = np.asarray(arrays[0] if unchanged else resolved.op.evaluate(*arrays))
            output = resolved.outputs[0]
            result = result.astype(np.float64 if _holds_reals(output) else bool, copy=False)
            values[layer.port()] = result if flat else result.reshape(output.shape)
            yield layer, values[layer.port()]


def _holds_reals(info: TensorInfo) -> bool:
    return info.dtype.kind == "f" or info.quantization is not None
