"""The tensors that nodes can read, and the layers made so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from atrous.schema.formats.onnx.origin import View
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.inference import Problem, infer_layer
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.reshaping import inverse_order
from atrous.schema.tensors import Array, Dimensions, DType, Quantization, TensorInfo


class UnsupportedError(Exception):
    """Why a valid node has to stay opaque."""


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
        quantization = self.quantization and self.quantization.transposed(order)
        return replace(self, stored=self.stored.transpose(order), quantization=quantization)

    def with_height(self) -> "Static":
        """1-D weights as 2-D ones."""
        quantization = self.quantization
        if quantization and quantization.axis == 2:
            quantization = replace(quantization, axis=3)
        return replace(self, stored=self.stored[:, :, None], quantization=quantization)


Value = Port | Static


@dataclass
class Workbench:
    """Layers in execution order, with their tensors derived as they come."""

    dynamic_image: bool = False  # some input has a symbolic size besides its batch
    layers: dict[LayerId, Layer] = field(default_factory=dict)
    infos: dict[Port, TensorInfo] = field(default_factory=dict)
    problems: dict[LayerId, Problem] = field(default_factory=dict)
    views: dict[LayerId, dict[View, str]] = field(default_factory=dict)
    _constants: dict[tuple[Static, Dimensions | None, bool], Port] = field(default_factory=dict)
    _shared: set[LayerId] = field(default_factory=set)

    def put(self, layer: Layer) -> Layer:
        self.layers[layer.id] = layer
        outcome = infer_layer(layer, tuple(port and self.infos.get(port) for port in layer.inputs))
        for port, info in zip(layer.ports, outcome.outputs, strict=False):
            if info:
                self.infos[port] = info
        if outcome.problem and not outcome.problem.warning:
            self.problems[layer.id] = outcome.problem
        return layer

    def discard(self, layer_id: LayerId) -> None:
        del self.layers[layer_id]
        self.problems.pop(layer_id, None)

    def is_shared(self, layer_id: LayerId) -> bool:
        """Whether it holds or widens a constant, and so belongs to no one node."""
        return layer_id in self._shared

    def constant(self, static: Static, order: Dimensions | None = None, flat: bool = False) -> Port:
        """A layer for ``static.transpose(order)``, after adding a height if it is ``flat``."""
        key = (static, order, flat)
        if key not in self._constants:
            shown = static.with_height() if flat else static
            shown = shown.transposed(order) if order else shown
            name = static.stored_name or static.name
            tensor = Tensor(name, shown.stored.dtype, shown.quantization)
            layer = holder = self.put(Layer(name, Constant(shown.stored), (), (tensor,)))
            view = View(order and inverse_order(order), flat=flat)
            names = {view: static.name}
            if static.widened_to:
                tensor = Tensor(static.name, static.widened_to)
                layer = self.put(Layer(static.name, Dequantize(), (holder.port(),), (tensor,)))
                names = {view: static.stored_name, view._replace(real=True): static.name}
            self.views[holder.id] = {view: name for view, name in names.items() if name}
            self._shared |= {holder.id, layer.id}
            self._constants[key] = layer.port()
        return self._constants[key]


@dataclass(frozen=True)
class Scope:
    """The main graph, or the body of a function in the place of its call."""

    bench: Workbench
    opsets: Mapping[str, int]
    values: dict[str, Value] = field(default_factory=dict)
    quantizations: Mapping[str, Quantization] = field(default_factory=dict)
