"""The export context: one layer, as the function that writes its nodes sees it."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, NoReturn, cast, get_args, get_type_hints

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, helper

from atrous.schema.formats.onnx.export_tensors import Tensors, real_dtype
from atrous.schema.formats.onnx.probe import Probe
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.operation import Operation, Role, Slot
from atrous.schema.passes.rewriter import Op, UnsupportedLayerError
from atrous.schema.tensors import FLOAT32, INT64, Dimensions, DType, TensorInfo

ExportFunction = Callable[["ExportContext[Op]"], str | Sequence[str]]
EXPORTERS: dict[type[Operation], "ExportFunction[Any]"] = {}
NEEDS_STATIC_SHAPE = (
    "it depends on dynamic dimensions: set the input's shape, as with --input-shape"
)


def exports(function: "ExportFunction[Op]") -> "ExportFunction[Op]":
    """Registers a function of an ``ExportContext[Pad]``, say, for the layer types that it names.

    It returns the layer's results as real numbers of the type ``context.dtype``.
    """
    (kinds,) = get_args(get_type_hints(function)["context"])
    EXPORTERS.update(dict.fromkeys(get_args(kinds) or [kinds], function))
    return function


class Default(NamedTuple):
    """An attribute at its default, which is only written if the original node states it."""

    value: Any


def unless(value: Any, default: Any) -> Any:
    """An attribute's value, marked if it is the default."""
    return Default(value) if value == default else value


class ExportContext(Generic[Op]):
    """A layer's operation and inputs, and the means to add its nodes.

    ``edited`` is the layer's own operation. ``op`` is the resolved one, if its shapes are known.
    """

    def __init__(self, layer: Layer, tensors: Tensors, probe: Probe) -> None:
        self.layer, self.tensors, self.probe = layer, tensors, probe
        self.network, self.graph, self.opset = tensors.network, tensors.graph, tensors.graph.opset
        self.resolved = self.network.resolved(layer.id)
        self.op, self.edited = cast(Op, (self.resolved or layer).op), cast(Op, layer.op)
        self.origin = layer.origin if isinstance(layer.origin, NodeProto) else NodeProto()
        self.name = layer.name or layer.op.type_name
        self.dtype = real_dtype(self.network.info(layer.port()) or self._integer_operand())
        self.nodes: list[NodeProto] = []
        self.unrounded = ""  # stands for the first input, which is then never quantized
        self.source = layer.input(0)  # the first input, before the ExpandDims of a flat layer
        self.flat = False  # a 1-D convolution or pool, written without its height
        self.in_storage = False  # quantized elements are moved as they are

    def _integer_operand(self) -> TensorInfo | None:
        """Where shapes are not known, an operand that shows that the layer works on integers."""
        op = self.layer.op
        is_power = isinstance(op, ElementwiseBinary) and op.operation is Binary.POWER
        if is_power or not isinstance(
            op, ElementwiseBinary | Concat | FullyConnected | BatchMatMul
        ):
            return None
        known = filter(None, map(self.network.info, self.layer.inputs))
        return next((each for each in known if real_dtype(each).kind in "iu"), None)

    def refuse(self, reason: str) -> NoReturn:
        raise UnsupportedLayerError(reason)

    def port(self, slot: int = 0) -> Port:
        port = self.layer.input(slot)
        assert port
        return port

    def known(self, slot: int = 0) -> TensorInfo | None:
        """An input's shape and type, if those are known."""
        return self.network.info(self.layer.input(slot))

    def info(self, slot: int = 0) -> TensorInfo:
        return self.known(slot) or self.refuse("the shape of its input is not known")

    def shape(self, slot: int = 0) -> Dimensions:
        """An input's sizes, to write as numbers. Only the batch may be dynamic."""
        if self.probe.dynamic_axes(self.port(slot)) - {0}:
            self.refuse(NEEDS_STATIC_SHAPE)
        return tuple(map(int, self.info(slot).shape))

    def settled(self) -> Op:
        """The operation, with numbers for its dynamic parameters and all that follows the input."""
        if self.resolved and not self.probe.is_settled(self.layer.id):
            self.refuse(NEEDS_STATIC_SHAPE)
        if not self.resolved and any(map(self._dynamic_port, self.op.slots)):
            self.refuse("its parameters are only known at run time")
        return self.op

    def in_floats(self) -> None:
        """Compute in floats, for an operator that takes no integers."""
        self.dtype = self.dtype if self.dtype.kind == "f" else FLOAT32

    def x(self, slot: int = 0, order: Dimensions | None = None) -> str:
        """An input in the type of the computation, or "" if it is absent."""
        port = self.layer.input(slot) if slot else self.source
        if port is None:
            return ""
        if self.unrounded and not slot:
            return self.unrounded
        if self.in_storage:
            return self.tensors.stored(port)
        return self.tensors.real(port, self.dtype, order, self.flat and order is not None)

    def xs(self) -> list[str]:
        return [self.x(slot) for slot in range(len(self.layer.inputs))]

    def typed(self, slot: int, dtype: DType) -> str:
        return self.tensors.real(self.port(slot), dtype)

    def vector(self, slot: int) -> str:
        info = self.known(slot)
        return self.reshape(self.x(slot), (-1,)) if info and info.rank != 1 else self.x(slot)

    def dynamic(self, name: str, dtype: DType = INT64) -> str:
        """The tensor that a parameter is computed as, or "" if its number will do."""
        port = next(self._dynamic_port(slot) for slot in self.op.slots if slot.name == name)
        follows = self.probe.symbols or self.tensors.record
        if port is None or (self.resolved and (self.tensors.holder(port) or not follows)):
            return ""
        return self.tensors.real(port, dtype)

    def listed(self, name: str) -> str:
        """A parameter that is a list of integers, as a tensor."""
        dynamic = self.dynamic(name)
        if not dynamic:
            return self.integers(getattr(self.op, name))
        info = self.known([slot.name for slot in self.op.slots].index(name))
        return self.reshape(dynamic, (-1,)) if info and info.rank != 1 else dynamic

    def scalar(self, name: str, dtype: DType = INT64) -> str:
        """A parameter that is one number, as a tensor."""
        dynamic = self.dynamic(name, dtype)
        return (
            self.reshape(dynamic, ()) if dynamic else self.constant(getattr(self.op, name), dtype)
        )

    def _dynamic_port(self, slot: Slot) -> Port | None:
        return self.layer.input(self.op.slots.index(slot)) if slot.role is Role.DYNAMIC else None

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> str:
        with np.errstate(all="ignore"):
            array = np.asarray(values).astype(dtype or self.dtype)
        return self.graph.small(array, f"{self.name}/constant")

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(np.array(values, INT64), INT64)

    def stated(self, name: str, default: Any = None) -> Any:
        """An attribute of the node that the layer was read from."""
        attribute = next((each for each in self.origin.attribute if each.name == name), None)
        return default if attribute is None else helper.get_attribute_value(attribute)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node that has one output, and return that output."""
        return self.several(operator, inputs, 1, attributes)[0]

    def several(
        self,
        operator: str,
        inputs: Sequence[str],
        outputs: int,
        attributes: dict[str, Any],
        domain: str | None = None,
    ) -> list[str]:
        patches = operator == self.origin.op_type
        written = {
            name: value.value if isinstance(value, Default) else value
            for name, value in attributes.items()
            if not isinstance(value, Default) or (patches and self.stated(name) is not None)
        }
        wanted = f"{self.name}/{operator}"
        node = self.graph.node(operator, inputs, wanted, written, outputs=outputs, domain=domain)
        self.nodes.append(node)
        return list(node.output)

    def over_axes(
        self, operator: str, x: str, axes: Dimensions, since: int = 13, **rest: Any
    ) -> str:
        """An operator whose axes were an attribute before opset ``since``."""
        if axes and self.opset < 11 and min(axes) < 0:
            self.graph.need(11)
        if self.opset < since:
            return self.node(operator, x, axes=list(axes) or None, **rest)
        return self.node(operator, x, self.integers(axes) if axes else "", **rest)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.integers(shape))

    def slice(self, x: str, *bounds: Sequence[int]) -> str:
        """A Slice by starts, ends, axes and perhaps steps."""
        if self.opset < 10 and all(step == 1 for steps in bounds[3:] for step in steps):
            return self.node("Slice", x, starts=bounds[0], ends=bounds[1], axes=bounds[2])
        return self.node("Slice", x, *map(self.integers, bounds))

    def pad(self, x: str, pads: Sequence[int], value: float = 0.0, mode: str = "constant") -> str:
        """A Pad. ``pads`` has before and after for each axis in turn."""
        amounts, how = [*pads[::2], *pads[1::2]], unless(mode, "constant")
        if self.opset < 11:
            return self.node("Pad", x, pads=amounts, mode=how, value=unless(float(value), 0))
        filler = self.constant(value) if value else ""
        return self.node("Pad", x, self.integers(amounts), filler, mode=how)

    def pad_by(self, x: str, pads: str, value: float = 0.0, mode: str = "constant") -> str:
        """The same, for pads that are computed."""
        starts_then_ends = self.node("Transpose", self.reshape(pads, (-1, 2)), perm=(1, 0))
        amounts = self.reshape(starts_then_ends, (-1,))
        return self.node("Pad", x, amounts, self.constant(value), mode=mode)
