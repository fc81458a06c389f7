"""Which tensors must share a scale, and the quantized network once the scales are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Names
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.pooling import Pooling, PoolKind
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.passes.quantize.precision import (
    follows_alone,
    head_layers,
    is_clamp,
    real_inputs,
)
from atrous.schema.passes.quantize.weights import (
    Filters,
    has_filters,
    read_filters,
    write_filters,
)
from atrous.schema.passes.recognize import recognize
from atrous.schema.tensors import FLOAT32, DType, Quantization, TensorInfo


class Read(NamedTuple):
    """A float tensor whose values a scale must serve."""

    port: Port
    activation: Activation | None = None  # if the reader sees the values only through it
    may_clip: bool = False  # outliers may be given up. Never those of inputs, constants or logits


@dataclass(eq=False)
class ScaleGroup:
    """Tensors with one type, scale and zero point."""

    dtype: DType
    fixed: Quantization | None = None  # prescribed, so that calibration has no say
    reads: list[Read] = field(default_factory=list)
    merged_into: "ScaleGroup | None" = None

    @property
    def root(self) -> "ScaleGroup":
        group = self
        while group.merged_into:
            group = group.merged_into
        return group


class Plan:
    """The scale groups of a float network whose layers are to compute in these integer types.

    ``ends`` has the quantized types that Input and Output layers are to have. An input keeps that
    scale, since its callers know it. Other ends stay in float.
    """

    def __init__(
        self,
        network: Network,
        types: Mapping[LayerId, DType],
        ends: Mapping[LayerId, TensorInfo] | None = None,
    ) -> None:
        self.network, self.types, ends = network, types, ends or {}
        self._head = head_layers(network)
        self._given = {layer.port() for layer in network.input_layers}
        self._produced = {
            port: ScaleGroup(info.dtype, info.quantization)
            for port in self._given
            if (info := ends.get(port.layer))
        }
        self._wanted: dict[Use, ScaleGroup] = {}
        self._converted: dict[tuple[Port, DType], ScaleGroup] = {}
        for layer in network.order:
            end = ends.get(layer.id) if layer.inputs else None
            if (dtype := end.dtype if end else types.get(layer.id)) is not None:
                self._add(layer, dtype)
                continue
            for port in real_inputs(network, layer).values():
                if port in self._produced and not _reads_any_type(layer):
                    self._produced[port].root.reads.append(self._read(layer, port))

    @property
    def groups(self) -> list[ScaleGroup]:
        """The groups whose scale calibration chooses."""
        roots = (each.root for each in (*self._produced.values(), *self._wanted.values()))
        return [group for group in dict.fromkeys(roots) if not group.fixed]

    def apply(
        self,
        scale_of: Callable[[ScaleGroup], Quantization],
        filters: Mapping[LayerId, Filters] | None = None,
    ) -> Network:
        """The quantized network. Weights that are not among the ``filters`` round to nearest."""
        network, builder, names = self.network, Builder(self.network), Names(self.network.order)
        scales = {group: scale_of(group) for group in self.groups}

        def type_of(group: ScaleGroup | None) -> tuple[DType, Quantization | None]:
            root = group and group.root
            return (root.dtype, root.fixed or scales[root]) if root else (FLOAT32, None)

        made: dict[tuple[Port, DType, Quantization | None], Port] = {}
        for layer in network.order:
            for slot, port in real_inputs(network, layer).items():
                wanted = type_of(self._wanted.get(use := Use(layer.id, slot)))
                if wanted != type_of(self._produced.get(port)) and not _reads_any_type(layer):
                    if (port, *wanted) not in made:
                        made[port, *wanted] = _convert(builder, names, port, *wanted, layer.id)
                    builder.connect(use, made[port, *wanted])
            outputs = list(layer.outputs)
            for port in self._produced.keys() & layer.ports:
                dtype, scale = type_of(self._produced[port])
                outputs[port.output] = replace(
                    outputs[port.output], dtype=dtype, quantization=scale
                )
            if outputs != list(layer.outputs):
                builder.update(layer.id, outputs=tuple(outputs))
            chosen = filters.get(layer.id) if filters else None
            if not chosen and layer.id in self.types and has_filters(network, layer.id):
                x = type_of(self._wanted[Use(layer.id, 0)])[1]
                chosen = read_filters(network, layer.id).rounded(x)
            if chosen:
                write_filters(builder, layer.id, chosen)
        builder.prune(port for port, *_ in made)
        return builder.finish()

    def _add(self, layer: Layer, dtype: DType) -> None:
        op, ports = layer.op, real_inputs(self.network, layer)
        groups = {slot: self._as_type(layer, port, dtype) for slot, port in ports.items()}
        # Rounding before a clamp as well as after it changes nothing, so runtimes fuse the two.
        clamps = is_clamp(layer) and follows_alone(self.network, layer)
        shares = clamps or (op.scale_rule is ScaleRule.KEPT and not self._averages_all(layer))
        if shares and len({group.fixed for group in groups.values()}) > 1:
            groups = {slot: ScaleGroup(dtype) if g.fixed else g for slot, g in groups.items()}
        if not (shares and (clamps or op.moves_data)):
            for slot, group in groups.items():
                group.reads.append(self._read(layer, ports[slot]))
        self._wanted.update({Use(layer.id, slot): group for slot, group in groups.items()})
        shared = _merge(list(groups.values())) if shares else None
        if op.moves_data and self._given.issuperset(ports.values()):
            self._given.update(layer.ports)
        for port in layer.ports:
            if self.network.analysis.tensors[port].dtype == FLOAT32:
                self._produced[port] = shared or ScaleGroup(dtype, op.fixed_quantization(dtype))

    def _as_type(self, reader: Layer, port: Port, dtype: DType) -> ScaleGroup:
        """The group in which a layer of this type reads a tensor."""
        if isinstance(self.network[port.layer].op, Constant):
            return ScaleGroup(dtype)
        if own := self._produced.get(port):
            if own.dtype == dtype:
                return own.root
            own.root.reads.append(self._read(reader, port))
        return self._converted.setdefault((port, dtype), ScaleGroup(dtype)).root

    def _read(self, reader: Layer, port: Port) -> Read:
        composite = recognize(self.network).get(reader.id)
        op = composite.op if composite and composite.inputs == (port,) else reader.op
        is_exact = port in self._given or isinstance(self.network[port.layer].op, Constant)
        ranks = reader.op.category is Category.NORMALIZATION or reader.id in self._head
        return Read(port, op if isinstance(op, Activation) else None, not (is_exact or ranks))

    def _averages_all(self, layer: Layer) -> bool:
        """Whether it is a global average, whose results span far less than its input does."""
        op, info = layer.op, self.network.info(layer.port())
        averages = isinstance(op, Pooling) and op.kind is PoolKind.AVERAGE
        if not (isinstance(op, Pooling) and averages and info):
            return False
        resolved = self.network.analysis.resolved[layer.id]
        assert isinstance(resolved.op, Pooling)
        assert resolved.inputs[0]
        window = resolved.op.window(resolved.inputs[0].shape)
        return window.kernel == window.image and not any((*window.before, *window.after))


def _reads_any_type(layer: Layer) -> bool:
    """Whether a layer looks only at its input's shape."""
    return layer.op.category is Category.SHAPE and bool(layer.op.index_outputs)


def _merge(groups: Sequence[ScaleGroup]) -> ScaleGroup:
    first, *others = dict.fromkeys(group.root for group in groups)
    for other in others:
        first.reads += other.reads
        other.merged_into = first
    return first


def _convert(
    builder: Builder,
    names: Names,
    port: Port,
    dtype: DType,
    quantization: Quantization | None,
    before: LayerId,
) -> Port:
    """The tensor in another type: through a layer or, for a constant, as another constant."""
    source = builder[port.layer]
    stem = source.name or source.op.type_name
    if isinstance(source.op, Constant) and quantization:
        value, name = quantization.quantize(source.op.value, dtype), source.name
        return builder.constant(value, quantization, name=name, before=before)
    name = names.fresh(f"{stem}/{dtype.name}")
    op = Quantize() if quantization else Dequantize()
    return builder.add(op, port, name=name, tensor=Tensor(name, dtype, quantization), before=before)
