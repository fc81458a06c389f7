"""Layers, and the connections between them."""

import secrets
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from atrous.schema.errors import LayerId as LayerId
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import Dimensions, DType, Quantization


def new_layer_id() -> LayerId:
    """A random identity, so that layers can move between networks and between processes."""
    return LayerId(secrets.randbits(63))


class Port(NamedTuple):
    """A tensor, known by the layer that produces it."""

    layer: LayerId
    output: int = 0


class Use(NamedTuple):
    """An input slot of a layer."""

    layer: LayerId
    slot: int


@dataclass(frozen=True, slots=True)
class Tensor:
    """What a layer declares about one of its outputs. The shape is always derived.

    With no ``dtype``, the type and quantization are derived too, mostly from the first input.
    """

    name: str = ""
    dtype: DType | None = None
    quantization: Quantization | None = None
    # A shape in the file that disagreed with the derived one: a problem until the user drops it.
    stale_shape: Dimensions | None = None
    # Arm NN has shape [1] where the other formats have a scalar.
    at_least_1d: bool = False


@dataclass(frozen=True, eq=False)
class Layer:
    """An operation in its place. Change one with ``dataclasses.replace``, which keeps its id."""

    name: str
    op: Operation
    inputs: tuple[Port | None, ...] = ()  # by the operation's slots; None is unconnected
    outputs: tuple[Tensor, ...] = (Tensor(),)
    origin: Any = field(default=None, repr=False)  # only the format that set it reads it
    id: LayerId = field(default_factory=new_layer_id)
    lists_constants: bool = False  # as the trait of that name, for this layer alone
    scope: tuple[str, ...] = ()  # the modules around it, where a file gives them beside its name
    is_spare: bool = False  # a part of an imported operator, whose result the file does not use

    def port(self, output: int = 0) -> Port:
        return self._ports[0] if self.outputs and not output else Port(self.id, output)

    @property
    def ports(self) -> list[Port]:
        return list(self._ports)

    # Networks share their layers, so what is kept here spares every later edit.
    @cached_property
    def _ports(self) -> tuple[Port, ...]:
        return tuple([Port(self.id, output) for output in range(len(self.outputs))])

    @cached_property
    def reads(self) -> tuple[tuple[Port, Use], ...]:
        """Each tensor that it reads, with the slot that does."""
        return tuple([(port, Use(self.id, slot)) for slot, port in enumerate(self.inputs) if port])

    def input(self, slot: int) -> Port | None:
        """Trailing optional slots may be left out of ``inputs``."""
        return self.inputs[slot] if slot < len(self.inputs) else None


def execution_order(
    layers: Mapping[LayerId, Layer],
    roots: Iterable[Layer] | None = None,
    done: Container[LayerId] = (),
) -> tuple[Layer, ...]:
    """The roots (by default, all layers), each after those of its producers that are not done."""
    # No recursion: chains can be long.
    order: list[Layer] = []
    seen: set[LayerId] = set()
    for root in layers.values() if roots is None else roots:
        if root.id in seen or root.id in done:
            continue
        seen.add(root.id)
        path: list[tuple[Layer, Iterator[Port | None]]] = [(root, iter(root.inputs))]
        while path:
            layer, remaining = path[-1]
            for port in remaining:
                if (
                    port
                    and port.layer not in seen
                    and port.layer in layers
                    and port.layer not in done
                ):
                    seen.add(port.layer)
                    path.append((layers[port.layer], iter(layers[port.layer].inputs)))
                    break
            else:
                order.append(layer)
                path.pop()
    return tuple(order)
