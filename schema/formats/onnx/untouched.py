"""The groups of a file's nodes that no edit touched, and that are written again as they are."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto, defs

from atrous.schema.formats.onnx.origin import FileRecord, Group
from atrous.schema.formats.onnx.protos import domain_of, needed_names, opsets_of, subgraphs
from atrous.schema.ir.dynamic_dims import dynamic_dims
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import same_type, stored_constant
from atrous.schema.layers.boundary import Opaque
from atrous.schema.layers.geometry import Sliding


@dataclass(frozen=True)
class Untouched:
    """A group of nodes that can be repeated, perhaps on other inputs."""

    group: Group
    reconnected: dict[Port, Port]  # from each tensor that it read, to the one that it reads now


def untouched_groups(network: Network, record: FileRecord, opset: int) -> list[Untouched]:
    """The groups that can be repeated. Opaque layers, which always are, are not among them."""
    found = []
    # Once shapes are stored anew, they must agree with ONNX's inference.
    misinferred = frozenset() if record.is_unedited(network) else record.misinferred
    for group in dict.fromkeys(record.groups.values()):
        nodes = (record.model.graph.node[index] for index in group.nodes)
        kept = all(means_the_same(node, record, opset) for node in nodes)
        if kept and misinferred.isdisjoint(group.nodes):
            reconnected = _Comparison(network, record, group).reconnections()
            if reconnected is not None:
                found.append(Untouched(group, reconnected))
    return found


def means_the_same(node: NodeProto, record: FileRecord, opset: int) -> bool:
    """Whether the node keeps its definition if the model moves to this opset."""
    old = opsets_of(record.model.opset_import).get("", opset)
    if old == opset:
        return True
    functions = {(each.domain, each.name) for each in record.model.functions}
    return all(
        (each.domain, each.op_type) not in functions
        if domain_of(each)
        else _version(each, old) == _version(each, opset)
        for each in (node, *(inner for graph in subgraphs(node) for inner in graph.node))
    )


def _version(node: NodeProto, opset: int) -> int | None:
    known = defs.has(node.op_type, opset)
    return defs.get_schema(node.op_type, opset).since_version if known else None


class _Comparison:
    def __init__(self, network: Network, record: FileRecord, group: Group) -> None:
        self.now, self.before, self.record, self.group = network, record.as_read, record, group
        self.members = set(group.layers)

    def reconnections(self) -> dict[Port, Port] | None:
        """The tensors that it now reads for the old ones; None if it was edited in other ways."""
        if not all(map(self._same_layer, self.group.layers)):
            return None
        reconnected: dict[Port, Port] = {}
        for old, new in self._connections():
            if old and new and self._is_outside(old):
                if reconnected.setdefault(old, new) != new or not self._alike(old, new):
                    return None
            elif old != new or (old and not self._same_constant(old)):
                return None
        return reconnected if self._boundary_holds(reconnected) else None

    def _connections(self) -> Iterator[tuple[Port | None, Port | None]]:
        for layer_id in self.group.layers:
            old, new = self.before[layer_id], self.now[layer_id]
            for slot in range(max(len(old.inputs), len(new.inputs))):
                yield old.input(slot), new.input(slot)

    def _same_layer(self, layer_id: LayerId) -> bool:
        old, new = self.before[layer_id], self.now.layers.get(layer_id)
        if new is None or isinstance(new.op, Opaque) or not same_meaning(old, new):
            return False
        if stored_constant(self.now, new.port()):  # a Dequantize whose input was folded
            return False
        then, now = (each.resolved(layer_id) for each in (self.before, self.now))
        if then and now and isinstance(then.op, Sliding) and isinstance(now.op, Sliding):
            # A named padding may stand for other numbers than the file's by now.
            return then.op.padding == now.op.padding or _pads_itself(old)
        return True

    def _is_outside(self, port: Port) -> bool:
        return port.layer not in self.members and not self._is_constant(port)

    def _is_constant(self, port: Port) -> bool:
        layer = self.before[port.layer]
        holder = layer.inputs[0] if layer.inputs and layer.id not in self.record.groups else port
        return holder is not None and holder.layer in self.record.constants

    def _same_constant(self, port: Port | None) -> bool:
        while port and port.layer not in self.members:
            old, new = self.before[port.layer], self.now.layers.get(port.layer)
            if new is None or not same_meaning(old, new) or old.inputs != new.inputs:
                return False
            port = old.input(0)
        return True

    def _alike(self, old: Port, new: Port) -> bool:
        then, now = self.before.info(old), self.now.info(new)
        if then is None or now is None:
            return True
        is_sized_alike = then.shape == now.shape and not self._has_new_dynamic_dims()
        return same_type(then, now) and (
            is_sized_alike if self.group.sized else then.rank == now.rank
        )

    def _has_new_dynamic_dims(self) -> bool:
        """Whether a size has become dynamic. Its stand-in is the old size, so shapes hide that."""
        return self.group.sized and bool(dynamic_dims(self.now).keys() - dynamic_dims(self.before))

    def _boundary_holds(self, reconnected: dict[Port, Port]) -> bool:
        """Whether the nodes still have all that they read, and give all that is read of them."""
        nodes = [self.record.model.graph.node[index] for index in self.group.nodes]
        written = {name for node in nodes for name in node.output if name}
        for name in (name for node in nodes for name in needed_names(node) if name not in written):
            port = self.record.ports.get(name)
            if port and reconnected.get(port, port).layer not in self.now.layers:
                return False
        if any(
            old != new and name_as_read(self.record, old) in written
            for old, new in reconnected.items()
        ):
            return False
        return all(
            name_as_read(self.record, port) in written
            or all(use.layer in self.members for use in self.now.uses.get(port, ()))
            for layer_id in self.group.layers
            for port in self.now[layer_id].ports
        )


def same_meaning(old: Layer, new: Layer) -> bool:
    """Whether two versions of a layer differ in nothing but names and connections."""
    types = [[(each.dtype, each.quantization) for each in layer.outputs] for layer in (old, new)]
    return old.op == new.op and types[0] == types[1]


def name_as_read(record: FileRecord, port: Port) -> str:
    """The name that a tensor had in the file, or ""."""
    layer = record.as_read.layers.get(port.layer)
    return layer.outputs[port.output].name if layer and port.output < len(layer.outputs) else ""


def _pads_itself(layer: Layer) -> bool:
    stated = {attribute.name: attribute.s for attribute in layer.origin.attribute}
    return stated.get("auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")
