"""Branches that a setting among the inputs decides, such as a sample rate.

Each course gets a plan in which the branch is inlined, so its layers fuse as any others do.
"""

from collections.abc import Callable, Sequence

import numpy as np

from atrous.engine.program import Program
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.control import If
from atrous.schema.layers.operation import Elementwise
from atrous.schema.layers.reshaping import Reshaping
from atrous.schema.tensors import Array

_MOST_BRANCHES = 4  # that are planned apart, which gives up to 16 plans


def build_by_course(build: Callable[[Network], Program], network: Network) -> Program:
    """The program that ``build`` gives or, if settings decide branches, one for each course."""
    if not any(isinstance(layer.op, If) for layer in network.layers.values()):
        return build(network)
    settings = _settings(network)
    branches = [
        layer
        for layer in network.order
        if isinstance(layer.op, If) and (port := layer.input(0)) and port.layer in settings
    ][:_MOST_BRANCHES]
    return _ByCourse(build, network, settings, branches) if branches else build(network)


def _settings(network: Network) -> dict[LayerId, Layer]:
    """Inputs of one integer or Boolean, and the single numbers that follow from them alone."""
    found: dict[LayerId, Layer] = {}
    for layer in network.order:
        resolved = network.resolved(layer.id)
        if not resolved or [(y.size, y.value is None) for y in resolved.outputs] != [(1, True)]:
            continue
        if isinstance(layer.op, Input):
            follows = resolved.outputs[0].dtype.kind in "biu"
        else:
            follows = isinstance(layer.op, Elementwise | Reshaping) and all(
                info and port and (info.value is not None or port.layer in found)
                for info, port in zip(resolved.inputs, layer.inputs, strict=False)
            )
        if follows:
            found[layer.id] = layer
    return found


class _ByCourse(Program):
    """Its steps are those of the course that the last run took."""

    def __init__(
        self,
        build: Callable[[Network], Program],
        network: Network,
        settings: dict[LayerId, Layer],
        branches: list[Layer],
    ) -> None:
        self._build, self._network = build, network
        self._settings, self._branches = settings, branches
        inputs = enumerate(network.input_layers)
        self._positions = {layer.id: at for at, layer in inputs if layer.id in settings}
        self._given: list[object] = []
        self._programs: dict[tuple[bool, ...], Program] = {}
        self._general = build(network)
        self._use(self._general)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        given = [inputs[at].item() for at in self._positions.values()]
        if given != self._given:
            course = self._course(inputs)
            if course not in self._programs:
                self._programs[course] = self._plan(course)
            self._use(self._programs[course])
            self._given = given
        return self._current.run(inputs)

    def step_seconds(self) -> Array:
        return self._current.step_seconds()

    def tensor(self, port: Port) -> Array:
        return self._current.tensor(port)

    def cancel(self) -> None:
        self._current.cancel()

    def _use(self, program: Program) -> None:
        self._current = program
        self.steps, self.removed, self.notes = program.steps, program.removed, program.notes
        self.device, self.activation_bytes = program.device, program.activation_bytes

    def _course(self, inputs: Sequence[Array]) -> tuple[bool, ...]:
        values = {Port(layer): inputs[at] for layer, at in self._positions.items()}
        for layer in self._settings.values():
            if layer.port() not in values:
                resolved = self._network.analysis.resolved[layer.id]
                pairs = zip(resolved.inputs, layer.inputs, strict=False)
                arrays = [values.get(port, info.value) for info, port in pairs if info and port]
                (values[layer.port()],) = resolved.evaluate(arrays)
        return tuple(bool(values[port].item()) for x in self._branches if (port := x.input(0)))

    def _plan(self, course: tuple[bool, ...]) -> Program:
        builder = Builder(self._network)
        for layer, holds in zip(self._branches, course, strict=True):
            condition = builder.constant(np.array(holds), before=layer.id)
            builder.update(layer.id, inputs=(condition, *layer.inputs[1:]))
        network = builder.finish()
        # A branch may be meant for other sizes. The general plan says so when it gets there.
        is_valid = len(network.analysis.problems) <= len(self._network.analysis.problems)
        return self._build(network) if is_valid else self._general
