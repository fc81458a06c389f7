"""The immutable, format-free network that readers, edits, the engine and writers share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from atrous.schema.errors import LayerLabel, ModelError
from atrous.schema.ir.graph import Layer, LayerId, Port, Use, execution_order
from atrous.schema.ir.inference import Analysis, Problem, Resolved, analyse
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.data_dependent import DataDependent
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.tensors import Dimensions, DType, TensorInfo


@dataclass(frozen=True, eq=False)
class Source:
    """The file that a network was read from."""

    format: str  # "armnn", "tflite" or "onnx"
    generation: str  # for people: "Arm NN 20.08", "ONNX opset 13"
    notes: tuple[str, ...] = ()  # what the user should know about the reading
    origin: Any = None  # whatever the vocabulary cannot hold; only the same format reads it
    extras: tuple[str, ...] = ()  # names for what `origin` holds and another format would drop
    path: Path | None = None  # absolute; the file may have changed since
    signatures: tuple[str, ...] = ()  # of a TFLite file
    signature: str | None = None  # the one that was asked for


@dataclass(frozen=True)
class Binding:
    """An input or output of a network. Shape and type are None behind a broken layer."""

    name: str
    shape: Dimensions | None
    dtype: DType | None
    binding_id: int
    scale: float | None
    zero_point: int | None
    layer: LayerId


class SizedFor(NamedTuple):
    """A layer's operation, and the earlier network for whose shapes its sizes were chosen."""

    op: Operation
    tables: tuple[Operation, ...]  # the constants that it reads
    network: "Network"


class Lineage(NamedTuple):
    """What a network remembers of those that it was edited from. See ``lineage.py``."""

    sized_for: Mapping[LayerId, SizedFor] = {}
    last_valid: "Network | None" = None  # for a network with errors, the latest that had none
    caveats: Mapping[LayerId, str] = {}  # what accepted fixes guessed, or changed in the results


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Layers by identity, in stored order. That order is also the order of inputs and outputs.

    Everything else is derived on first use. An edit builds a new network, which shares the layers
    that it did not touch, and so all weights.
    """

    layers: Mapping[LayerId, Layer] = field(default_factory=dict)
    source: Source | None = None
    lineage: Lineage = field(default_factory=Lineage)

    @classmethod
    def of(cls, layers: Iterable[Layer], source: Source | None = None) -> "Network":
        return cls({layer.id: layer for layer in layers}, source)

    def __repr__(self) -> str:
        return f"<Network of {len(self.layers)} layers>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (dict(self.layers), self.source, self.lineage)

    def __getitem__(self, layer_id: LayerId) -> Layer:
        return self.layers[layer_id]

    def with_layers(self, *changed: Layer) -> "Network":
        """Replace the layers that have these identities, or add them at the end."""
        return replace(self, layers={**self.layers, **{layer.id: layer for layer in changed}})

    def with_lineage(self, lineage: Lineage) -> "Network":
        """The same layers with another past. What has been derived from them is shared."""
        network = Network()
        vars(network).update(vars(self), lineage=lineage)
        return network

    def drop_caches(self) -> None:
        """Free what has been derived, which is many times the network's own size."""
        for derived in vars(self).keys() - {each.name for each in fields(self)}:
            vars(self).pop(derived, None)

    @cached_property
    def order(self) -> tuple[Layer, ...]:
        """Every layer after those that feed it (as far as a cycle allows)."""
        return execution_order(self.layers)

    @cached_property
    def uses(self) -> Mapping[Port, tuple[Use, ...]]:
        """Who reads each tensor. One that nobody reads has no entry."""
        uses: dict[Port, list[Use]] = {}
        for layer in self.order:
            for port, use in layer.reads:
                uses.setdefault(port, []).append(use)
        return {port: tuple(readers) for port, readers in uses.items()}

    @cached_property
    def listed(self) -> tuple[Layer, ...]:
        """The layers that users see, which ``@N`` counts: all but constants that hold weights."""
        return tuple(layer for layer in self.order if not self._only_holds_weights(layer))

    @cached_property
    def positions(self) -> Mapping[LayerId, int]:
        return {layer.id: position for position, layer in enumerate(self.listed)}

    @cached_property
    def analysis(self) -> Analysis:
        return analyse(self.order, self.layers)

    @cached_property
    def has_stand_ins(self) -> bool:
        """Whether numbers stand in for the sizes that depend on data, as during an export."""
        return any(isinstance(each.op, DataDependent) and each.op.stand_in for each in self.order)

    @cached_property
    def input_layers(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers.values() if isinstance(layer.op, Input))

    @cached_property
    def output_layers(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers.values() if isinstance(layer.op, Output))

    @property
    def inputs(self) -> list[Binding]:
        return [self._binding(layer, layer.port()) for layer in self.input_layers]

    @property
    def outputs(self) -> list[Binding]:
        return [self._binding(layer, layer.input(0)) for layer in self.output_layers]

    def info(self, port: Port | None) -> TensorInfo | None:
        """The derived tensor; None if unconnected, or behind a broken or opaque layer."""
        return self.analysis.tensors.get(port) if port else None

    def resolved(self, layer_id: LayerId) -> Resolved | None:
        """The layer with all its sizes known; None if it is broken or opaque, or behind such."""
        return self.analysis.resolved.get(layer_id)

    def readers(self, port: Port) -> tuple[Use, ...]:
        """The input slots that read a tensor."""
        return self.uses.get(port, ())

    def label(self, layer_id: LayerId) -> str:
        """How messages name a layer."""
        return str(self.layer_label(layer_id))

    def describe(self, problem: Problem) -> str:
        """A problem with the layer that has it, as messages give it."""
        return f"{self.label(problem.layer)}: {problem.message}"

    def layer_label(self, layer_id: LayerId) -> LayerLabel:
        """A layer's name, type and position, for an error to carry."""
        layer = self[layer_id]
        return LayerLabel(layer_id, layer.name, layer.op.type_name, self.positions.get(layer_id))

    def error(self, layer_id: LayerId, reason: str) -> ModelError:
        """The error to raise for a fault at a layer."""
        return ModelError(reason, layer=self.layer_label(layer_id))

    @property
    def has_errors(self) -> bool:
        """Whether shape inference found a problem that is more than a warning."""
        return any(not problem.warning for problem in self.analysis.problems)

    def require_valid(self) -> None:
        """Raise ModelError for the first problem that is more than a warning."""
        for problem in self.analysis.problems:
            if not problem.warning:
                raise self.error(problem.layer, problem.message)

    def _only_holds_weights(self, layer: Layer) -> bool:
        if not isinstance(layer.op, Constant):
            return False
        uses = self.uses.get(layer.port(), ())
        for layer_id, slot in uses:
            reader = self.layers[layer_id]
            is_data = reader.op.slot(slot).role is Role.DATA
            if is_data or reader.lists_constants or reader.op.lists_constants:
                return False
        return bool(uses)

    def _binding(self, layer: Layer, port: Port | None) -> Binding:
        assert isinstance(layer.op, Input | Output)
        info = self.info(port)
        quantization = info.quantization if info else None
        return Binding(
            name=layer.name,
            shape=info.shape if info else None,
            dtype=info.dtype if info else None,
            binding_id=layer.op.binding_id,
            scale=quantization.scale if quantization else None,
            zero_point=quantization.zero_point if quantization else None,
            layer=layer.id,
        )
