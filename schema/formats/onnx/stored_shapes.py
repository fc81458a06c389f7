"""The shapes and types that a file states for its tensors."""

from functools import cached_property

from onnx import TensorShapeProto, ValueInfoProto

from atrous.schema.formats.onnx.origin import FileRecord
from atrous.schema.formats.onnx.probe import Probe
from atrous.schema.formats.onnx.protos import code_of, is_native, stored_shape
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.data_dependent import FOUND
from atrous.schema.tensors import Symbol, TensorInfo


class StoredShapes:
    """Writes the records of a network's tensors, changing the file's as little as it can."""

    def __init__(self, network: Network, record: FileRecord | None, probe: Probe) -> None:
        self.network, self.record, self.probe = network, record, probe
        self._same_inputs = record is not None and _symbols(record.as_read) == _symbols(network)
        self._keeps_misinferred = record and record.misinferred and record.is_unedited(network)

    def describe(
        self, name: str, port: Port, old: ValueInfoProto | None, *, typed: bool = True
    ) -> ValueInfoProto | None:
        """The old record brought up to date, or a new one. None if nothing is known.

        Unless ``typed``, the tensor only has the port's shape.
        """
        value, info = ValueInfoProto(), self.network.info(port)
        if old:
            value.CopyFrom(old)
        value.name = name
        if info is None and port.layer in self._disturbed:
            for size in value.type.tensor_type.shape.dim:
                size.ClearField("dim_value")
        if info is None or not is_native(info.dtype):
            return value if old else None
        if typed and (value.type.tensor_type.elem_type or not old):
            value.type.tensor_type.elem_type = code_of(info.dtype)
        if not old or not self._still_holds(old, info):
            _set_shape(value, info, self.probe.dynamic_axes(port), self._unnamed)
        return value

    @cached_property
    def _disturbed(self) -> set[LayerId]:
        """The edited layers and all after them, where a size that cannot be derived is in doubt."""
        before, found = self.record.as_read.layers if self.record else {}, set[LayerId]()
        for layer in self.network.order:
            old = before.get(layer.id)
            if (
                not old
                or (old.op, old.inputs) != (layer.op, layer.inputs)
                or any(port and port.layer in found for port in layer.inputs)
            ):
                found.add(layer.id)
        return found

    @property
    def _unnamed(self) -> dict[str, str]:
        return dict(self.record.unnamed_sizes) if self.record else {}

    def _still_holds(self, old: ValueInfoProto, info: TensorInfo) -> bool:
        assert self.record
        stored, then = (
            stored_shape(old.type),
            self.record.as_read.info(self.record.ports.get(old.name)),
        )
        if not self._same_inputs or then is None or repr(then.shape) != repr(info.shape):
            return stored is None and then is not None and not self._is_input(old.name)
        if stored is None or self.probe.symbols or self._keeps_misinferred:
            return True
        sizes = zip(stored, info.shape, strict=False)
        return len(stored) == info.rank and all(isinstance(a, str) or a == b for a, b in sizes)

    def _is_input(self, name: str) -> bool:
        return self.record is not None and any(
            each.name == name for each in self.record.model.graph.input
        )


def _set_shape(
    value: ValueInfoProto, info: TensorInfo, dynamic_axes: set[int], names: dict[str, str]
) -> None:
    """Set a record's shape. A dynamic dimension keeps its old name, unless an input names it."""
    shape = value.type.tensor_type.shape
    old = list(shape.dim) if len(shape.dim) == info.rank else [None] * info.rank
    sizes = []
    for axis, (size, before) in enumerate(zip(info.shape, old, strict=True)):
        stated = TensorShapeProto.Dimension(denotation=(before and before.denotation) or None)
        name = before.dim_param if before else ""
        if isinstance(size, Symbol) and size.name != FOUND:  # which stands for unrelated sizes
            name = names.get(size.name, size.name)
        if axis not in dynamic_axes:
            stated.dim_value = size
        elif name:
            stated.dim_param = name
        sizes.append(stated)
    shape.CopyFrom(TensorShapeProto(dim=sizes))


def _symbols(network: Network) -> str:
    return repr(
        [[size for size in each.shape or () if isinstance(size, Symbol)] for each in network.inputs]
    )
