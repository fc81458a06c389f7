"""Legalization: rewriting a network until each of its layers is a TFLite operator."""

from collections.abc import Collection

from atrous.schema.analysis.layout import layout_of
from atrous.schema.formats.tflite import dynamic_dims as resizing
from atrous.schema.formats.tflite import quirks, type_rules
from atrous.schema.formats.tflite.decompositions import Decompositions
from atrous.schema.formats.tflite.import_ops.recurrent import keeps_state
from atrous.schema.formats.tflite.origin import FileOrigin, file_origin
from atrous.schema.formats.tflite.records import TYPE_CODES
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims, other_sizes, with_stand_ins
from atrous.schema.ir.graph import LayerId, Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims
from atrous.schema.layers.boundary import Constant, Opaque
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.data_dependent import FOUND
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.normalization import InstanceNormalization
from atrous.schema.layers.recurrent import UnidirectionalSequenceLstm
from atrous.schema.layers.reshaping import Identity, Reshape
from atrous.schema.layers.sequences import SequenceLayer
from atrous.schema.layers.variables import Stateful
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.decompose import arithmetic, types
from atrous.schema.passes.ends.layout import image_ends
from atrous.schema.passes.inlining import Inlining, has_control_flow
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.passes.layout.sinking import sink_transposes
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.loops import (
    has_dynamic_length,
    loop_as_while,
    scan_as_loop,
    sequence_as_scan,
)
from atrous.schema.passes.rewriter import Result, Rewriter, rule
from atrous.schema.tensors import INT8, UINT8

_TARGET = "TFLite"
_TRIALS = 3


def rewrite_layers(original: Network, *, is_subgraph: bool = False) -> Legalization:
    """The network as operators, and right at every size of its dynamic dimensions."""
    file = file_origin(original)
    original = original if file else with_stand_ins(original)
    sizes = dynamic_dims(original)
    trials = other_sizes(original, _TRIALS) if not (file and file.is_unedited(original)) else []
    if not trials:
        return _at_fixed_size(original, file, fix=() if file else sizes)
    legalization = _at_any_size(original, file, trials)
    if has_dynamic_dims(original, first_axis=1):
        return legalization
    # A batch is not worth shapes computed at run time, which most delegates decline.
    costly = file is None and (
        resizing.computes_shapes(legalization.network) or has_control_flow(legalization.network)
    )
    return (
        _at_fixed_size(original, file, fix=sizes)
        if legalization.refusals
        or (costly and not is_subgraph and not has_dynamic_length(original))
        else legalization
    )


def _at_fixed_size(
    original: Network, file: FileOrigin | None, fix: Collection[str]
) -> Legalization:
    legalization = Legalization(original, _TARGET)
    _fix_sizes(legalization, fix)
    kept = _prepare(legalization, file)
    legalization.apply(Decompositions(file), keep=kept)
    return _finish(legalization, file, kept)


def _at_any_size(
    original: Network, file: FileOrigin | None, trials: list[dict[str, int]]
) -> Legalization:
    """Decompose at each trial size, and refuse the layers whose decompositions differ."""
    legalization, sizes = Legalization(original, _TARGET), dynamic_dims(original)
    stored = {name: size for name, size in sizes.items() if name in trials[0]}
    if file is None:
        _fix_sizes(legalization, sizes.keys() - stored)
    legalization.network = bind(legalization.network, trials[0])
    kept = _prepare(legalization, file)
    samples = [bind(legalization.network, trial) for trial in trials]
    attempts = [legalization, *(Legalization(sample, _TARGET) for sample in samples[1:])]
    # The stored size shows what varies too, but may be too small to decompose at.
    as_stored = bind(legalization.network, stored)
    for attempt in attempts:
        attempt.apply(resizing.RunTimeSizes([*samples, as_stored], file), keep=kept)
        attempt.apply(Decompositions(file, resizable=True), keep=kept)
    resizing.refuse_size_dependent(attempts, samples)
    legalization.network = bind(legalization.network, stored)
    resizing.refuse_other_shapes(legalization, legalization.network, as_stored)
    stored.pop(FOUND, None)
    if file is None and stored:
        legalization.notes.append(
            f"The file stores {_listed(stored)}. LiteRT can resize these dynamic dimensions."
        )
    return _finish(legalization, file, kept)


def _fix_sizes(legalization: Legalization, names: Collection[str]) -> None:
    sizes = {name: n for name, n in dynamic_dims(legalization.network).items() if name in names}
    legalization.network = bind(legalization.network, sizes, fix=True)
    legalization.notes += [
        f"The size of the dynamic dimension '{name}' is fixed at {size}."
        for name, size in sizes.items()
    ]


def _listed(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _prepare(legalization: Legalization, file: FileOrigin | None) -> Collection[LayerId]:
    """Make the changes that span the network. Returns the layers that are still as read."""
    _refuse_unwritable(legalization, file)
    _rewrite_control_flow(legalization, file)
    notes, layouts = legalization.notes, map(layout_of, legalization.network.order)
    if any(layout and layout.channels_first for layout in layouts):
        if file is None:
            legalization.apply(_flat_normalization)
        legalization.network = convert_layout(legalization.network, Layout.NHWC)
        # With an NCHW end, the file follows its source from layer to layer.
        if set(image_ends(legalization.network).values()) == {Layout.NHWC}:
            legalization.network = sink_transposes(legalization.network)
        notes.append(
            "TFLite has only NHWC, so layouts were converted. Inputs and outputs keep theirs."
        )
    if file is None:
        legalization.network = types.absorb_quantization(legalization.network)
    is_as_read = file and file.is_unedited(legalization.original)
    if _mixes_signs(legalization.network) and not is_as_read:
        legalization.network = types.to_signed(legalization.network)
        notes.append(
            "LiteRT takes int8 weights only with int8 inputs, so inner uint8 tensors are int8."
        )
    network = legalization.network = _with_own_outputs(legalization.network, file)
    nesting = {layer.id for layer in network.order if isinstance(layer.op, ControlFlow)}
    if file is None:
        return nesting
    kept = file.untouched(bind(network, dynamic_dims(legalization.original)))
    if any(keeps_state(each) and each.id not in kept for each in legalization.original.order):
        notes.append(
            "An edited LSTM or RNN is written step by step, and keeps no state between runs."
        )
    return {*kept, *nesting}


def _rewrite_control_flow(legalization: Legalization, file: FileOrigin | None) -> None:
    """Leave only IF, WHILE and the operators that are as they were read."""
    kinds = ControlFlow, SequenceLayer, UnidirectionalSequenceLstm
    if any(isinstance(layer.op, kinds) for layer in legalization.network.order):
        as_stored, inlining = (
            bind(legalization.network, dynamic_dims(legalization.original)),
            Inlining(),
        )
        kept = file.untouched(as_stored) if file else ()
        legalization.apply(
            lambda rw: (
                inlining(rw) or sequence_as_scan(rw) or scan_as_loop(rw) or loop_as_while(rw)
            ),
            keep=kept,
        )


def _finish(
    legalization: Legalization, file: FileOrigin | None, kept: Collection[LayerId]
) -> Legalization:
    type_rules.note_lost_types(legalization, file)
    quirks.remove_16_bit_zero_points(legalization, kept)
    quirks.warn_of_load_failures(legalization, kept)
    for port, info in legalization.network.analysis.tensors.items():
        if info.dtype not in TYPE_CODES or max(info.shape, default=0) >= 2**31:
            legalization.refuse(port.layer, f"it has no tensor of {info}")
    return legalization


def _refuse_unwritable(legalization: Legalization, file: FileOrigin | None) -> None:
    for layer in legalization.network.order:
        if isinstance(layer.op, Opaque) and not (file and file.holds(layer)):
            reason = "an opaque layer can only be saved with the model that it came from"
            legalization.refuse(layer.id, reason)
        elif isinstance(layer.op, Stateful) and not (file and file.holds(layer)):
            legalization.refuse(layer.id, "a variable can only be saved with its own model")
    if file is None:
        for problem in legalization.network.analysis.problems:
            legalization.refuse(problem.layer, problem.message)


@rule
def _flat_normalization(rw: Rewriter[InstanceNormalization]) -> Result | None:
    """A flattened group normalization -> arithmetic, which needs no transposes of its own."""
    return arithmetic.instance_normalization(rw) if rw.info().rank == 3 else None


def _mixes_signs(network: Network) -> bool:
    return any(
        isinstance(resolved.op, Weighted | BatchMatMul)
        and [info.dtype for info in resolved.inputs[:2] if info] == [UINT8, INT8]
        for resolved in network.analysis.resolved.values()
    )


def _with_own_outputs(network: Network, file: FileOrigin | None) -> Network:
    """Copy each tensor that needs a second name, since an output is named by its tensor."""
    builder, is_static = Builder(network), not has_dynamic_dims(network)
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
            shape = (-1, *map(int, info.shape[1:])) if info.size and info.rank else info.shape
            copy = Reshape(shape) if is_static else Identity()
            builder.connect(Use(output.id, 0), builder.add(copy, port, before=output.id))
    return builder.finish()
