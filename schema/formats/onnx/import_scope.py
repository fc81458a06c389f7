"""The scope of an import: the tensors that nodes can read, by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from atrous.schema.formats.onnx.origin import View
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port, Tensor
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.reshaping import inverse_order
from atrous.schema.tensors import Array, Dimensions, DType, Quantization


class UnsupportedError(Exception):
    """A valid node that no layers express, and why. It stays opaque."""


@dataclass(frozen=True, eq=False)
class Static:
    """A tensor known without running the model. It becomes a layer only when one reads it."""

    stored: Array
    quantization: Quantization | None = None
    widened_to: DType | None = None  # ONNX's tensor is the stored one dequantized, to this type
    name: str = ""  # in the file
    stored_name: str = ""  # of the tensor before widening

    @property
    def dtype(self) -> DType:
        return self.widened_to or self.stored.dtype

    @property
    def values(self) -> Array:
        if self.widened_to and self.quantization:
            return self.quantization.dequantize(self.stored).astype(self.widened_to, copy=False)
        return self.stored.astype(self.dtype, copy=False)

    def transposed(self, order: Dimensions) -> "Static":
        """The tensor with its axes in this order."""
        quantization = self.quantization and self.quantization.transposed(order)
        return replace(self, stored=self.stored.transpose(order), quantization=quantization)

    def with_height(self) -> "Static":
        """1-D weights as 2-D ones."""
        quantization = self.quantization
        if quantization and quantization.axis == 2:
            quantization = replace(quantization, axis=3)
        return replace(self, stored=self.stored[:, :, None], quantization=quantization)


Value = Port | Static


class ConstantLayers:
    """The layers that hold or widen static tensors. They are shared, and belong to no one node."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.ids: set[LayerId] = set()
        self.views: dict[LayerId, dict[View, str]] = {}  # the file's names for each Constant
        self._ports: dict[tuple[Static, Dimensions | None, bool], Port] = {}

    def port(self, static: Static, order: Dimensions | None = None, flat: bool = False) -> Port:
        """The port of ``static.transpose(order)``, after adding a height if it is ``flat``."""
        key = (static, order, flat)
        if key not in self._ports:
            shown = static.with_height() if flat else static
            shown = shown.transposed(order) if order else shown
            name = static.stored_name or static.name
            port = holder = self.builder.constant(shown.stored, shown.quantization, name=name)
            view = View(order and inverse_order(order), flat=flat)
            names = {view: static.name}
            if static.widened_to:
                tensor = Tensor(static.name, static.widened_to)
                port = self.builder.add(Dequantize(), holder, name=static.name, tensor=tensor)
                names = {view: static.stored_name, view._replace(real=True): static.name}
            self.views[holder.layer] = {view: name for view, name in names.items() if name}
            self.ids |= {holder.layer, port.layer}
            self._ports[key] = port
        return self._ports[key]


@dataclass(frozen=True)
class Scope:
    """The main graph, or the body of a function in the place of its call."""

    opsets: Mapping[str, int]
    values: dict[str, Value]
    quantizations: Mapping[str, Quantization] = field(default_factory=dict)
    dynamic_image: bool = False  # some input has a dynamic dimension besides its batch
    constants: ConstantLayers = field(default_factory=ConstantLayers)
    behind_data: bool = False  # the node reads a tensor whose size depends on data

    @property
    def builder(self) -> Builder:
        return self.constants.builder
