"""The borders of an extracted part: what takes the place of the tensors that it reads."""

from collections.abc import Iterable, Iterator

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import Variation
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.shapes import Shape
from atrous.schema.tensors import Dimensions, TensorInfo


class Borders:
    """Inputs and constants for a part of a network. Sizes that were dynamic stay so.

    ``part`` grows by the layers that compute a size which no input of the part shows.
    """

    def __init__(self, network: Network, part: set[LayerId], builder: Builder) -> None:
        self._network, self._builder, self._variation = network, builder, Variation(network)
        self._made: dict[Port, Port] = {}
        self._axes: dict[Dimensions, tuple[Port, int]] = {}  # of the inputs, by their course
        self.part = set(part)
        pending = list(self._read_by(each for each in network.order if each.id in part))
        while pending:
            port = pending.pop()
            if port.layer in self.part or self._info(port).value is None:
                continue
            if self._variation.varies(port) and self._source_of(port) is None:
                self.part.add(port.layer)
                pending += self._read_by([network[port.layer]])

    def at(self, port: Port, reader: LayerId) -> Port:
        """What the part reads in place of a tensor from outside."""
        if port not in self._made:
            self._made[port] = self._make(port, reader)
        return self._made[port]

    def _read_by(self, layers: Iterable[Layer]) -> Iterator[Port]:
        """The tensors from outside that these layers read. Those that become inputs are noted."""
        for port in (port for layer in layers for port in layer.inputs):
            if port and port.layer not in self.part:
                if self._info(port).value is None:
                    for axis, course in enumerate(self._variation.courses(port)):
                        self._axes.setdefault(course, (port, axis))
                yield port

    def _info(self, port: Port) -> TensorInfo:
        info = self._network.info(port)
        if info is None:
            raise ModelError(f"the shape of {self._network.label(port.layer)} is not known")
        return info

    def _source_of(self, port: Port) -> Port | None:
        """The one input whose shape holds every entry of a vector of sizes that varies."""
        info, courses = self._info(port), self._variation.courses(port, of_values=True)
        found = [self._axes.get(each) for each in courses if len(set(each)) > 1]
        sources = {each and each[0] for each in found}
        is_fixed = all(len(set(each)) == 1 for each in self._variation.courses(port))
        is_sizes = is_fixed and info.dtype.kind == "i" and not info.quantization
        return sources.pop() if is_sizes and len(sources) == 1 else None

    def _make(self, port: Port, reader: LayerId) -> Port:
        builder, info, producer = self._builder, self._info(port), self._network[port.layer]
        name = producer.outputs[port.output].name or producer.name or "input"
        if info.value is None:
            shape = self._variation.shape(port, name)
            return builder.input(shape, info.dtype, info.quantization, name=name)
        source = self._source_of(port)
        if source is None:
            return builder.constant(info.value, info.quantization, name=name, before=reader)
        # Each entry is picked from the input's shape, or else from the constant behind it.
        rank, courses = self._info(source).rank, self._variation.courses(port, of_values=True)
        picks = [
            self._axes[course][1] if len(set(course)) > 1 else rank + at
            for at, course in enumerate(courses)
        ]
        typed = Tensor(dtype=info.dtype)
        sizes = builder.add(Shape(), self.at(source, reader), tensor=typed, before=reader)
        known = builder.constant(info.value.ravel(), before=reader)
        both = builder.add(Concat(0), sizes, known, before=reader)
        indices = builder.constant(np.array(picks, np.int32).reshape(info.shape), before=reader)
        return builder.add(Gather(), both, indices, name=name, tensor=Tensor(name), before=reader)
