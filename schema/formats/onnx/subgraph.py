"""A node's subgraph, imported anew for the tensors that it is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, helper

from atrous.schema import limits
from atrous.schema.formats.onnx.import_scope import Static, UnsupportedError
from atrous.schema.formats.onnx.protos import code_of
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import Subgraph
from atrous.schema.layers.operation import require
from atrous.schema.tensors import Symbol, TensorInfo


class Surroundings(NamedTuple):
    """What a graph gets from the one around it."""

    depth: int = 0
    constants: Mapping[str, Static] = {}
    symbols: Mapping[str, int] = {}
    resizable: bool = False


class OnnxSubgraph(Subgraph):
    """A graph whose inputs are its own, then the outer tensors that it captures."""

    def __init__(
        self,
        graph: GraphProto,
        captured: Sequence[str],
        opsets: Mapping[str, int],
        *,
        functions: Sequence[FunctionProto],
        depth: int,
        read: Callable[[ModelProto, Surroundings], Network],
    ) -> None:
        if depth > limits.MAX_NESTING:
            raise UnsupportedError(f"subgraphs are nested more than {limits.MAX_NESTING} deep")
        super().__init__(graph.name)
        self._graph, self._opsets, self._functions = graph, dict(opsets), list(functions)
        self._names = [*(each.name for each in graph.input), *captured]
        self._depth, self._read = depth, read

    def build(self, inputs: Sequence[TensorInfo], *, resizable: bool) -> Network:
        count = f"subgraph '{self.name}' takes {len(self._names)} inputs, not {len(inputs)}"
        require(len(self._names) == len(inputs), count)
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        model = ModelProto(graph=self._graph, opset_import=opsets, functions=self._functions)
        graph, constants, symbols = model.graph, {}, {}
        graph.ClearField("input")
        graph.ClearField("value_info")  # stored shapes may be those of other inputs
        for output in graph.output:
            output.ClearField("type")
        for name, info in zip(self._names, inputs, strict=True):
            if info.value is not None:
                constants[name] = Static(info.value, name=name)
                continue
            shape: list[int | str] = list(map(int, info.shape))
            for axis, size in enumerate(info.shape):
                if resizable and isinstance(size, Symbol):
                    # The reader gives a name that one shape repeats a new one.
                    label = f"{name}_{axis}" if size.name in shape else size.name
                    shape[axis], symbols[label] = label, int(size)
            graph.input.append(helper.make_tensor_value_info(name, code_of(info.dtype), shape))
        return self._read(model, Surroundings(self._depth, constants, symbols, resizable))
