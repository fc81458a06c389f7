"""The nodes and initializers that an export has made so far, and the names in them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, defs, helper

from atrous.schema.formats.onnx.protos import dependency_order, needed_names, renamed
from atrous.schema.ir.graph import Port
from atrous.schema.tensors import Array


class OpsetTooOldError(Exception):
    """A node needs a later opset, in which the export then starts again."""

    def __init__(self, needed: int) -> None:
        super().__init__(needed)
        self.needed = needed


class Names:
    """Hands out names that differ from each other, and from the reserved ones."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {"", *reserved}
        self._suffixes: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._taken.add(name)
        return name


class ExportGraph:
    """ONNX nodes, which may come in any order. Those that nothing needs are dropped in the end.

    A new tensor never takes one of the original file's names while the graph grows. It only wishes
    for one, and gets it if the old tensor turns out to be gone.
    """

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        self.opset = opset
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self.functions: dict[str, FunctionProto] = {}
        self.shaped_like: dict[str, Port] = {}
        self.position = math.inf  # where among the original nodes the next ones belong
        self._names = Names(reserved)
        self._positions: list[float] = []
        self._wishes: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        self._loose: set[str] = set()  # results that may still take a port's name
        self._small: dict[tuple[Any, ...], str] = {}

    def need(self, opset: int) -> None:
        """Require at least this opset."""
        if self.opset < opset:
            raise OpsetTooOldError(opset)

    def fresh(self, wanted: str) -> str:
        """An unused name, which becomes the wanted one if that is free in the end."""
        name = self._names.take(wanted)
        if name != wanted:
            self._wishes[name] = wanted
        return name

    def wish(self, name: str, wanted: str) -> None:
        self._wishes[name] = wanted

    def initializer(self, array: Array, wanted: str) -> str:
        name = self.fresh(wanted)
        self.initializers[name] = array
        return name

    def small(self, array: Array, wanted: str) -> str:
        """An initializer that all who need these values share."""
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._small:
            self._small[key] = self.initializer(array, wanted)
        return self._small[key]

    def append(self, node: NodeProto, position: float | None = None) -> None:
        self.nodes.append(node)
        self._positions.append(self.position if position is None else position)

    def node(
        self,
        operator: str,
        inputs: Sequence[str],
        wanted: str,
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str | None = None,
    ) -> NodeProto:
        connected = list(inputs)
        while connected and not connected[-1]:
            connected.pop()
        results = [self.fresh(wanted) for _ in range(outputs)]
        node = helper.make_node(operator, connected, results, domain=domain, **attributes or {})
        if domain is None:
            self.need(self._first_opset_with(node))
        self._loose.update(results)
        self.append(node)
        return node

    def give_name(self, tensor: str, name: str) -> None:
        """Make the tensor known as ``name``: by renaming it if it is new, else by a copy."""
        if tensor in self._loose:
            self._loose.remove(tensor)
            self._aliases[tensor] = name
        elif tensor != name:
            self.append(helper.make_node("Identity", [tensor], [name]))

    def finish(self, wanted: set[str], taken: set[str]) -> tuple[list[NodeProto], dict[str, str]]:
        """The nodes that the wanted tensors need, in order, and the final name of each tensor.

        ``taken`` are names that stay in use outside the nodes.
        """
        nodes = [_with_names(node, self._aliases) for node in self.nodes]
        roots = (index for index, node in enumerate(nodes) if not wanted.isdisjoint(node.output))
        needed = sorted(dependency_order(nodes, roots), key=lambda i: (self._positions[i], i))
        nodes = [nodes[index] for index in dependency_order(nodes, needed)]
        in_use = {name for node in nodes for name in (*needed_names(node), *node.output)}
        in_use |= taken | wanted
        granted = {}
        for name, wish in self._wishes.items():
            if name in in_use and name not in taken and wish not in in_use:
                granted[name] = wish
                in_use.add(wish)
        return [_with_names(node, granted) for node in nodes], granted

    def _first_opset_with(self, node: NodeProto) -> int:
        for opset in range(self.opset, defs.onnx_opset_version() + 1):
            if defs.has(node.op_type, opset):
                schema = defs.get_schema(node.op_type, opset)
                stated = {attribute.name for attribute in node.attribute}
                if len(node.input) <= schema.max_input and stated <= schema.attributes.keys():
                    return opset
        return self.opset  # newer than the installed schemas


def _with_names(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    affected = any(name in names for name in (*needed_names(node), *node.output))
    return renamed(node, names) if affected else node
