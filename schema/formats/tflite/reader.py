"""The reader: imports a file's main subgraph as a network."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.tflite import import_control, import_ops, metadata, records  # noqa: F401
from atrous.schema.formats.tflite.container import Container, unpack
from atrous.schema.formats.tflite.import_context import IMPORTERS, ImportContext, TensorImporter
from atrous.schema.formats.tflite.import_ops.recurrent import keeps_state
from atrous.schema.formats.tflite.origin import FileOrigin, Group, OperatorOrigin, TensorOrigin
from atrous.schema.formats.tflite.records import UnsupportedError
from atrous.schema.formats.tflite.subgraphs import signatures_of, with_signature
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.network import Network, Source
from atrous.schema.ir.subgraphs import NetworkSubgraph
from atrous.schema.layers.boundary import Input, Opaque, Output, input_shapes
from atrous.schema.tensors import Dimensions, Symbol

SCHEMA_VERSION = 3
_LISTS_CONSTANTS = {"Convolution2DTransposeBias"}  # recipes count them
_IMAGE_AXES = ("batch", "height", "width", "channels")
_STAND_INS = (224, 256)  # for dynamic dimensions whose stored 1 is too small for the network


def read(path: Path, signature: str | None = None) -> Network:
    """The network in a TFLite file: that of this signature, or else the first subgraph."""
    container = unpack(path.read_bytes())
    _check_model(container.model)
    container = with_signature(container, signature)
    subgraphs = _Subgraphs(container)
    origin = _read_subgraph(container, subgraphs)
    network = origin.network
    notes = tuple(_notes(container, subgraphs.imported))
    extras = tuple(_extras(container, subgraphs.imported))
    if any(map(keeps_state, network.layers.values())):
        notes += (
            "LiteRT keeps an LSTM's or RNN's state between runs. Here each starts from zeros.",
        )
        extras += ("the state that an LSTM or RNN keeps between runs",)
    source = Source("tflite", "TFLite", notes, origin, extras, signature=signature)
    return replace(network, source=replace(source, signatures=(*signatures_of(container.model),)))


class _Subgraphs:
    """Imports the subgraphs that operators call, each once."""

    def __init__(self, container: Container) -> None:
        self._container, self._callers = container, [container.main]
        self.imported: dict[int, NetworkSubgraph] = {}
        self._depths: dict[int, int] = {}  # how deep the calls from each one go

    def __call__(self, index: int) -> NetworkSubgraph:
        depth = len(self._callers) + self._depths.get(index, 0)
        if index in self._callers or depth > limits.MAX_NESTING:
            raise UnsupportedError(f"subgraphs are nested more than {limits.MAX_NESTING} deep")
        if index not in self.imported:
            self._callers.append(index)
            try:
                name = records.text(
                    records.pick(self._container.model.subgraphs, index, "subgraph").name
                )
                network = _read_subgraph(replace(self._container, main=index), self).network
            except ModelError as error:
                raise UnsupportedError(f"in subgraph {index}, {error.fault}") from None
            finally:
                self._callers.pop()
            is_taken = any(each.name == name for each in self.imported.values())
            name = name if name and not is_taken else f"{name} {index}".strip()
            self.imported[index] = NetworkSubgraph(name, network)
        caller = self._callers[-1]
        self._depths[caller] = max(self._depths.get(caller, 0), self._depths.get(index, 0) + 1)
        return self.imported[index]


def _read_subgraph(container: Container, subgraphs: _Subgraphs) -> FileOrigin:
    subgraph, builder = container.subgraph, Builder()
    tensors = TensorImporter(container, builder, subgraphs)
    for position, index in enumerate(records.numbers(subgraph.inputs)):
        _read_input(tensors, position, index)
    groups = [_read_operator(tensors, record) for record in subgraph.operators or ()]
    for position, index in enumerate(records.numbers(subgraph.outputs)):
        name = records.text(tensors.record(index).name)
        builder.put(Layer(name, Output(position), (tensors.port(index),), ()))
    network = _without_misleading_shapes(_with_usable_sizes(builder.finish()))
    indices = {port: index for index, port in tensors.ports.items()}
    return FileOrigin(container, network, tuple(groups), indices)


def _check_model(model: Any) -> None:
    if model.version != SCHEMA_VERSION:
        raise ModelError(f"it has schema version {model.version}, not {SCHEMA_VERSION}")
    if not model.subgraphs:
        raise ModelError("it has no subgraph")
    for subgraph in model.subgraphs:
        for record in subgraph.operators or ():
            records.pick(model.operatorCodes, record.opcodeIndex, "operator code")
        for record in subgraph.tensors or ():
            if record.buffer:
                records.pick(model.buffers, record.buffer, "buffer")
    for index in (
        *(each.buffer for each in model.metadata or ()),
        *records.numbers(model.metadataBuffer),
    ):
        records.pick(model.buffers, index, "buffer")
    for signature in model.signatureDefs or ():
        subgraph = records.pick(model.subgraphs, signature.subgraphIndex, "subgraph")
        for entry in (*(signature.inputs or ()), *(signature.outputs or ())):
            records.pick(subgraph.tensors, entry.tensorIndex, "tensor")


def _read_input(tensors: TensorImporter, position: int, index: int) -> None:
    record = tensors.record(index)
    name = records.text(record.name)
    if index in tensors.ports:
        raise ModelError(f"it is damaged: it lists input '{name}' twice")
    try:
        declared = tensors.declared(index)
    except UnsupportedError as error:
        raise ModelError(f"its input '{name}' is unsupported: {error}") from None
    op = Input(_input_shape(record, position), position)
    layer = Layer(name, op, (), (declared,), TensorOrigin(tensors.container, index))
    tensors.ports[index] = tensors.builder.put(layer).port()


def _input_shape(record: Any, position: int) -> Dimensions:
    shape, dynamic_axes = records.shape_of(record), records.dynamic_axes(record)

    def symbol(axis: int) -> Symbol:
        if axis == 0 and len(shape) > 1 and shape[0] == 1:
            return Symbol("batch")
        name = _IMAGE_AXES[axis] if len(shape) == 4 and axis else f"size{axis}"
        return Symbol(f"{name}_{position}" if position else name, max(shape[axis], 1))

    return tuple(symbol(axis) if axis in dynamic_axes else size for axis, size in enumerate(shape))


def _read_operator(tensors: TensorImporter, record: Any) -> Group:
    code = tensors.container.model.operatorCodes[record.opcodeIndex]
    origin = OperatorOrigin(tensors.container, records.operator_name(code), record)
    if len(records.numbers(record.outputs)) > limits.MAX_OUTPUTS_PER_LAYER:
        raise ModelError(
            f"a {origin.name} has more than the limit of {limits.MAX_OUTPUTS_PER_LAYER} outputs"
        )
    for index in records.numbers(record.intermediates):
        tensors.record(index)
    context = ImportContext(tensors, origin)
    try:
        is_builtin = hasattr(schema.BuiltinOperator, origin.name)
        if origin.name not in IMPORTERS or bool(code.customCode) == is_builtin:
            raise UnsupportedError("a custom operator" if code.customCode else "")
        IMPORTERS[origin.name](context)
        if len(context.results) != len(context.outputs) or not context.layers:
            raise UnsupportedError(f"it has {len(context.outputs)} outputs")
    except UnsupportedError as error:
        context = _opaque(ImportContext(tensors, origin), str(error))
    inputs = tuple(_operand(tensors, index) for index in context.inputs)
    for layer in context.layers:
        tensors.builder.put(replace(layer, lists_constants=origin.name in _LISTS_CONSTANTS))
    for index, port in zip(context.outputs, context.results, strict=True):
        if index in tensors.ports:
            name = records.text(tensors.record(index).name)
            raise ModelError(f"it is damaged: tensor {index} ('{name}') is written twice")
        tensors.ports[index] = port
    members = tuple(layer.id for layer in context.layers)
    return Group(origin, members, inputs, tuple(context.results))


def _operand(tensors: TensorImporter, index: int) -> Port | None:
    if index != -1:
        tensors.record(index)
    return tensors.ports.get(index)


def _opaque(context: ImportContext, reason: str) -> ImportContext:
    record, tensors = context.origin.record, context.tensors
    lost = (record.builtinOptionsType and record.builtinOptions is None) or (
        record.builtinOptions2Type and record.builtinOptions2 is None
    )
    if lost:
        reason = "its options are newer than the installed ai-edge-litert"
    results = tuple(map(tensors.stored_info, context.outputs))
    if context.origin.code.customCode:  # converters leave such shapes empty when they cannot tell
        results = tuple(info if info and info.shape else None for info in results)
    is_custom = bool(context.origin.code.customCode)
    inputs = tuple(
        None if index == -1 or (is_custom and tensors.is_scratch(index)) else tensors.port(index)
        for index in context.inputs
    )
    outputs = tuple(Tensor(records.text(tensors.record(each).name)) for each in context.outputs)
    shapes = input_shapes(list(map(tensors.builder.info, inputs)))
    op = Opaque(context.kind, results, not lost, reason, read_with=shapes)
    context.layers.append(Layer(context.name, op, inputs, outputs, context.origin))
    context.results += context.layers[0].ports
    return context


def _with_usable_sizes(network: Network) -> Network:
    unset = [name for name, size in dynamic_dims(network).items() if size == 1 and name != "batch"]
    if not unset:
        return network
    candidates = (network, *(bind(network, dict.fromkeys(unset, size)) for size in _STAND_INS))
    return next(filter(_is_valid, candidates), network)


def _without_misleading_shapes(network: Network) -> Network:
    """Forget the stored shapes of opaque layers if they break the network: they may be dummies."""
    unknown = [
        replace(layer, op=replace(layer.op, results=(None,) * len(layer.outputs)))
        for layer in network.layers.values()
        if isinstance(layer.op, Opaque) and layer.inputs
    ]
    if not unknown:
        return network
    return next(filter(_is_valid, (network, network.with_layers(*unknown))), network)


def _is_valid(network: Network) -> bool:
    return not network.has_errors


def _notes(container: Container, imported: Collection[int]) -> Iterator[str]:
    signatures = signatures_of(container.model)
    if others := [name for name, index in signatures.items() if index != container.main]:
        yield f"Its other signatures can be chosen, and are saved as they are: {', '.join(others)}."
    shown = {container.main, *imported, *signatures.values()}
    if count := len(container.model.subgraphs) - len(shown):
        yield f"Of its subgraphs, {count} cannot be shown, and will be saved as they are."
    if container.has_newer_fields:
        yield "The file has fields that the installed ai-edge-litert lacks. A save drops them."


def _extras(container: Container, imported: Collection[int]) -> Iterator[str]:
    model = container.model
    for entry in model.metadata or ():
        if records.text(entry.name) not in metadata.BOOKKEEPING:
            yield f"the metadata '{records.text(entry.name)}'"
    for name in container.attachments or ():
        yield f"the appended file '{name}'"
    for signature in model.signatureDefs or ():
        yield f"the signature '{records.text(signature.signatureKey)}'"
    for number, subgraph in enumerate(model.subgraphs):
        if number != container.main and number not in imported:
            yield f"subgraph {number} ('{records.text(subgraph.name)}')"
