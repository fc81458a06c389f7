"""Running a network whose later sizes depend on data, on a backend that plans for fixed ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from atrous.engine.backends.reference import ReferenceProgram
from atrous.engine.control import Build
from atrous.engine.program import Options, Program
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.tensors import Array


def build_in_parts(build: Build, network: Network, options: Options) -> Program:
    """The backend's program, followed by NumPy steps for the layers whose sizes are not known."""
    if len(network.analysis.resolved) == len(network.layers):
        return build(network, options)
    return _TwoParts(network, options, build)


class _TwoParts(Program):
    def __init__(self, network: Network, options: Options, build: Build) -> None:
        later = {
            layer.id
            for layer in network.order
            if not network.resolved(layer.id) or isinstance(layer.op, Output)
        }
        read = dict.fromkeys(port for each in later for port in network[each].inputs if port)
        self._handed = [
            port
            for port in read
            if port.layer not in later and not isinstance(network[port.layer].op, Constant | Input)
        ]
        first = Builder(network)
        for layer in reversed(network.order):
            if layer.id in later:
                first.remove(layer.id)
        for port in self._handed:
            first.output(port)
        self._later: set[LayerId] = later
        early = frozenset(port for port in options.keep if port.layer not in later)
        self._head = build(first.finish(), replace(options, keep=early))
        self._tail = ReferenceProgram(network, Options(keep=options.keep - early), only=later)
        self.steps = [*self._head.steps, *self._tail.steps]
        self.removed, self.device = self._head.removed, self._head.device
        self.activation_bytes = self._head.activation_bytes

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._tail.run(inputs, dict(zip(self._handed, self._head.run(inputs), strict=True)))

    def step_seconds(self) -> Array:
        return np.concatenate([self._head.step_seconds(), self._tail.step_seconds()])

    def tensor(self, port: Port) -> Array:
        return (self._tail if port.layer in self._later else self._head).tensor(port)

    def cancel(self) -> None:
        self._head.cancel()
        self._tail.cancel()
