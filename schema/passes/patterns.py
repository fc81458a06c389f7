"""The pattern matcher. A pattern is an expression, matched from its result back to its inputs.

x = Value()
silu = x * Op(Activation(Function.SIGMOID), x)
if match := silu.match(network, port):
    print(match.port(x), match.layers)
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar, cast

from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.queries import Graph
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import FLOAT32, TensorInfo

Kind = TypeVar("Kind", bound=Operation, covariant=True)


@dataclass(frozen=True)
class Match:
    """The tensors that a pattern's parts stand for, and the layers that it covers."""

    graph: Graph
    ports: Mapping["Pattern", Port] = field(default_factory=dict)
    layers: tuple[Layer, ...] = ()  # the result's first; no constants

    def port(self, part: "Pattern") -> Port:
        return self.ports[part]

    def layer(self, part: "Pattern") -> Layer:
        return self.graph[self.ports[part].layer]

    def info(self, part: "Pattern") -> TensorInfo:
        """The tensor of a part. It is known wherever the pattern's result is."""
        info = self.graph.info(self.ports[part])
        assert info
        return info

    def op(self, part: "Op[Kind]") -> Kind:
        """The resolved operation of a part or, where shapes are not known, the layer's own."""
        layer = self.layer(part)
        return cast(Kind, (self.graph.resolved(layer.id) or layer).op)

    @property
    def is_closed(self) -> bool:
        """Whether the result is all that other layers read of it."""
        return is_closed(self.graph, self.layers[1:], {layer.id for layer in self.layers})


def is_closed(graph: Graph, inner: Sequence[Layer], readers: set[LayerId]) -> bool:
    """Whether nothing but these readers reads the inner layers."""
    ports = (port for layer in inner for port in layer.ports)
    return all(use.layer in readers for port in ports for use in graph.readers(port))


class Pattern(ABC):
    """An expression that a tensor may fit. A part that recurs is the same tensor each time.

    ``+`` and ``*`` match their operands in either order. A number matches a float32 scalar.
    """

    def match(self, graph: Graph, port: Port | None, *, closed: bool = False) -> Match | None:
        """The first way in which a tensor fits or, with ``closed``, the first closed one."""
        matches = self._bind(Match(graph), port)
        return next((each for each in matches if not closed or each.is_closed), None)

    def _bind(self, match: Match, port: Port | None) -> Iterator[Match]:
        if self in match.ports:
            yield from [match] if match.ports[self] == port else []
        elif port and port.layer in match.graph.layers:
            yield from self._fit(replace(match, ports={**match.ports, self: port}), port)

    @abstractmethod
    def _fit(self, match: Match, port: Port) -> Iterator[Match]: ...

    def __add__(self, other: "Pattern | float") -> "Pattern":
        return self._binary(Binary.ADD, other, commutes=True)

    def __mul__(self, other: "Pattern | float") -> "Pattern":
        return self._binary(Binary.MUL, other, commutes=True)

    def __sub__(self, other: "Pattern | float") -> "Pattern":
        return self._binary(Binary.SUB, other)

    def __truediv__(self, other: "Pattern | float") -> "Pattern":
        return self._binary(Binary.DIV, other)

    def __or__(self, other: "Pattern") -> "Pattern":
        return _Either(self, other)

    def _binary(
        self, operation: Binary, other: "Pattern | float", commutes: bool = False
    ) -> "Pattern":
        op, y = (
            ElementwiseBinary(operation),
            other if isinstance(other, Pattern) else _Scalar(other),
        )
        return Op(op, self, y) | Op(op, y, self) if commutes else Op(op, self, y)


class Value(Pattern):
    """Any tensor, or one that meets a condition."""

    def __init__(self, where: Callable[[Graph, Port], object] = lambda *_: True) -> None:
        self._where = where

    def _fit(self, match: Match, port: Port) -> Iterator[Match]:
        if self._where(match.graph, port):
            yield match


class Op(Pattern, Generic[Kind]):
    """An output of a layer of this type, or with this operation, whose first inputs are these."""

    def __init__(self, kind: type[Kind] | Kind, *inputs: Pattern) -> None:
        self._kind, self._inputs = kind, inputs

    def _fit(self, match: Match, port: Port) -> Iterator[Match]:
        layer, kind = match.graph[port.layer], self._kind
        if not (isinstance(layer.op, kind) if isinstance(kind, type) else layer.op == kind):
            return
        matches = [_covering(match, layer)]
        for slot, part in enumerate(self._inputs):
            matches = [more for each in matches for more in part._bind(each, layer.input(slot))]
        yield from matches


class Through(Pattern):
    """A part's tensor after a few layers that meet a condition, or after none. The fewest win."""

    def __init__(self, passes: Callable[[Resolved], object], part: Pattern, most: int = 8) -> None:
        self._passes, self._part, self._most = passes, part, most

    def _fit(self, match: Match, port: Port) -> Iterator[Match]:
        paths, seen = [(match, port)], {port}
        for _ in range(self._most + 1):
            longer = []
            for so_far, at in paths:
                yield from self._part._bind(so_far, at)
                resolved = match.graph.resolved(at.layer)
                if resolved and self._passes(resolved):
                    layer = match.graph[at.layer]
                    sources = [each for each in layer.inputs if each and each not in seen]
                    longer += [(_covering(so_far, layer), each) for each in sources]
                    seen.update(sources)
            paths = longer


class _Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self._choices = choices

    def _fit(self, match: Match, port: Port) -> Iterator[Match]:
        for choice in self._choices:
            yield from choice._bind(match, port)


class _Scalar(Pattern):
    def __init__(self, number: float) -> None:
        self._number = number

    def _fit(self, match: Match, port: Port) -> Iterator[Match]:
        op = match.graph[port.layer].op
        if (
            isinstance(op, Constant)
            and (op.value.shape, op.value.dtype) == ((), FLOAT32)
            and math.isclose(op.value, self._number, rel_tol=1e-6)
        ):
            yield match


def _covering(match: Match, layer: Layer) -> Match:
    return replace(match, layers=(*match.layers, layer))
