"""Where a connection can be picked up, and where it can be dropped."""

from collections.abc import Iterable
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF

from atrous.app.graph.geometry import Geometry
from atrous.app.widgets import short_name
from atrous.schema.ir.graph import LayerId, Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.layers.operation import Role

_PITCH = 56.0


class Outlet(NamedTuple):
    """The place on a node where a wire can start."""

    port: Port
    point: QPointF


class Inlet(NamedTuple):
    """The place on a node where a wire can end."""

    use: Use
    point: QPointF
    name: str
    missing: bool  # required, and not connected
    in_use: bool
    others: tuple[Use, ...] = ()  # of a node of several layers: the rest that read this tensor


def outlets(network: Network, geometry: Geometry, node: LayerId) -> list[Outlet]:
    """A node's outputs. Those of a closed block are the tensors that leave it."""
    rect, diagram = geometry.rect(node), geometry.diagram
    ports = network[diagram.result_of(node)].ports
    if node in diagram.closed:
        ports = list(dict.fromkeys(link.port for link in diagram.leaving[node]))
    return list(map(Outlet, ports, _along(rect, rect.bottom(), len(ports))))


def inlets(network: Network, geometry: Geometry, node: LayerId) -> list[Inlet]:
    """A node's inputs, but for those that hold folded weights; a list of inputs has a spare."""
    layer, rect, diagram = network[node], geometry.rect(node), geometry.diagram
    if node in diagram.closed or node in diagram.composites:
        return []  # see `entrances`
    count = max(len(layer.inputs) + layer.op.variadic, len(layer.op.slots))
    drawn = {link.use.slot for link in diagram.arriving[node]}
    shown = []
    for index in range(count):
        port, slot = layer.input(index), layer.op.slot(index)
        spare = index >= max(len(layer.inputs), len(layer.op.slots))
        wired = index in drawn if port else not slot.optional
        if wired or slot.role is Role.DATA:
            shown.append(
                (index, "add" if spare else slot.name, port is None and wired and not spare)
            )
    points = _along(rect, rect.top(), len(shown))
    return [
        Inlet(Use(node, index), point, name, missing, layer.input(index) is not None)
        for (index, name, missing), point in zip(shown, points, strict=True)
    ]


def entrances(
    network: Network, geometry: Geometry, node: LayerId, layers: Iterable[LayerId]
) -> list[Inlet]:
    """The inputs of a node of several ``layers``: each tensor that enters, and each that lacks."""
    readers: dict[Port, list[Use]] = {link.port: [] for link in geometry.diagram.arriving[node]}
    lacking = []
    for layer in map(network.__getitem__, layers):
        for slot in range(max(len(layer.inputs), len(layer.op.slots))):
            port, use = layer.input(slot), Use(layer.id, slot)
            if port is None and not layer.op.slot(slot).optional:
                lacking.append([use])
            elif port and port in readers:
                readers[port].append(use)
    found = [uses for uses in readers.values() if uses] + lacking
    rect, made = geometry.rect(node), []
    for (use, *others), point in zip(found, _along(rect, rect.top(), len(found)), strict=True):
        port = network[use.layer].input(use.slot)
        name = short_name(network[port.layer if port else use.layer])
        made.append(Inlet(use, point, name, port is None, port is not None, tuple(others)))
    return made


def _along(rect: QRectF, y: float, count: int) -> list[QPointF]:
    pitch = min(_PITCH, (rect.width() - 24) / max(count - 1, 1))
    return [QPointF(rect.center().x() + (at - (count - 1) / 2) * pitch, y) for at in range(count)]
