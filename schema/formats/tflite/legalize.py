"""A network, rewritten until each of its layers is a TFLite operator."""

from atrous.schema.errors import ModelError
from atrous.schema.formats.tflite.decompositions import Equivalents
from atrous.schema.formats.tflite.origin import FileOrigin
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind
from atrous.schema.ir.graph import Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Opaque
from atrous.schema.layers.convolution import Convolution, TransposeConvolution2d
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.normalization import InstanceNormalization
from atrous.schema.layers.recurrent import Recurrent
from atrous.schema.layers.reshaping import Reshape, Reshaping
from atrous.schema.passes.decompose import arithmetic, types
from atrous.schema.passes.decompose.dynamic_dims import open_batches
from atrous.schema.passes.layout.convert import convert_layout, layout_of
from atrous.schema.passes.rewriter import Result, Rewriter, lower
from atrous.schema.tensors import INT8, UINT8

TARGET = "TFLite"
_TRIAL_BATCH = 3


def prepare(original: Network, file: FileOrigin | None, notes: list[str]) -> Network:
    _require_writable(original, file)
    network, batches = original, [] if file else open_batches(original, TARGET)
    network = at_one = bind(network, dict.fromkeys(batches, 1))
    if any((layout := layout_of(layer)) and layout.channels_first for layer in network.order):
        if file is None:
            network = lower(network, _before_layout, TARGET, named_in=original)
        network = convert_layout(network, Layout.NHWC)
        notes.append(
            "TFLite has only NHWC, so layouts were converted. Inputs and outputs keep theirs."
        )
    if file is None:
        network = types.absorb_quantization(network)
        if _mixes_signs(network):
            network = types.to_signed(network)
            notes.append(
                "LiteRT takes int8 weights only with int8 inputs, so inner uint8 tensors are int8."
            )
    network = _with_own_outputs(network, file)
    kept = file.untouched(network) if file else {}
    if file and any(
        isinstance(each.op, Recurrent) and each.id not in kept for each in network.order
    ):
        notes.append("An edited LSTM is written step by step, and keeps no state between runs.")
    rule = Equivalents(file)
    network = lower(network, rule, TARGET, keep=kept, named_in=original)
    if batches and _follows_batch(at_one, network, batches):
        notes.append("The open batch size is stored as 1. LiteRT can resize it.")
    elif batches:
        network = bind(network, dict.fromkeys(batches, 1), fix=True)
        notes.append("The open batch size is fixed at 1.")
    return network


def _before_layout(rewriter: Rewriter) -> Result | None:
    """As arithmetic, it needs no transposes of its own in a flattened group normalization."""
    flattened = isinstance(rewriter.op, InstanceNormalization) and rewriter.info().rank == 3
    return arithmetic.instance_normalization(rewriter) if flattened else None


def _require_writable(network: Network, file: FileOrigin | None) -> None:
    for layer in network.order:
        at_home = file and getattr(layer.origin, "container", None) is file.container
        if isinstance(layer.op, Opaque) and not at_home:
            reason = "an opaque layer can only be saved with the model that it came from"
            raise ModelError(f"{network.label(layer.id)} cannot be written as {TARGET}: {reason}")
    if file is None:
        for problem in network.analysis.problems:
            label = network.label(problem.layer)
            raise ModelError(f"{label} cannot be written as {TARGET}: {problem.message}")


def _mixes_signs(network: Network) -> bool:
    return any(
        isinstance(resolved.op, Convolution | FullyConnected | BatchMatMul)
        and [info.dtype for info in resolved.inputs[:2] if info] == [UINT8, INT8]
        for resolved in network.analysis.resolved.values()
    )


def _with_own_outputs(network: Network, file: FileOrigin | None) -> Network:
    """An output is named by its tensor, so a tensor that already has a name is copied for it."""
    builder = Builder(network)
    names: dict[Port, str] = {layer.port(): layer.name for layer in network.input_layers}
    for output in network.output_layers:
        port = output.inputs[0]
        assert port
        was, info = file.as_read(output) if file else None, network.info(port)
        if info is None or (was and (was.name, was.inputs) == (output.name, output.inputs)):
            names.setdefault(port, output.name)
        elif names.setdefault(port, output.name) != output.name or isinstance(
            network[port.layer].op, Constant
        ):
            copy = Reshape(
                (-1, *map(int, info.shape[1:])) if info.size and info.rank else info.shape
            )
            builder.connect(Use(output.id, 0), builder.add(copy, port, before=output.id))
    return builder.finish()


def _follows_batch(original: Network, lowered: Network, batches: list[str]) -> bool:
    """Whether the lowered network is right for other batch sizes too."""
    values = dict.fromkeys(batches, _TRIAL_BATCH)
    wanted, got = bind(original, values), bind(lowered, values)
    if wanted.analysis.problems or got.analysis.problems:
        return False
    for layer_id, resolved in original.analysis.resolved.items():
        op = resolved.op
        # A computed parameter is now a number, and a computed output shape defeats delegates.
        varies = (
            not isinstance(op, Reshaping | Input) and op != wanted.analysis.resolved[layer_id].op
        )
        if varies or isinstance(op, TransposeConvolution2d):
            return False
    return [each.shape for each in wanted.outputs] == [each.shape for each in got.outputs]
