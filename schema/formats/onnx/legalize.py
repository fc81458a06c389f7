"""Legalization for ONNX: channels first, decompositions, and the oldest opset that will do."""

from collections.abc import Collection

import numpy as np

from atrous.schema.analysis.layout import layout_of
from atrous.schema.formats.onnx.decompositions import Decompositions
from atrous.schema.formats.onnx.export_control import Exported
from atrous.schema.formats.onnx.export_graph import OpsetTooOldError
from atrous.schema.formats.onnx.exporter import Exporter
from atrous.schema.formats.onnx.origin import FileRecord, record_of
from atrous.schema.formats.onnx.protos import opsets_of
from atrous.schema.formats.onnx.untouched import untouched_groups
from atrous.schema.ir.dynamic_dims import with_stand_ins
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers, same_type, stored_constant
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.decompose.types import to_unsigned
from atrous.schema.passes.inlining import Inlining, has_control_flow
from atrous.schema.passes.layout.convert import convert_layout, switch_layers
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.loops import while_as_loop
from atrous.schema.tensors import INT8

_LARGE_CODE = 32  # with a zero point this high, codes of 128 and more are common

DEFAULT_OPSET = 17
_MOST_NAMED = 3


def legalize(network: Network, release: str | None = None) -> Legalization:
    """The network in layers that ONNX has forms for, with every refusal and note."""
    return export_nodes(network).legalization


def export_nodes(network: Network) -> Exporter:
    """Legalize a network and make its nodes, since only those tell which opset it needs."""
    record = record_of(network)
    network = network if record and record.is_unedited(network) else with_stand_ins(network)
    opsets = opsets_of(record.model.opset_import) if record else {}
    opset = first = opsets.get("", DEFAULT_OPSET)
    while True:
        exporter = Exporter(_decompose(network, record, opset), record, opset, _export_subgraph)
        try:
            exporter.run()
            break
        except OpsetTooOldError as error:
            opset = error.needed
    notes = exporter.legalization.notes
    if record and opset != first:
        notes.append(f"The opset rose from {first} to {opset}, which an edited layer needs.")
    notes += _float_notes(exporter.legalization, exporter.in_floats)
    return exporter


def _export_subgraph(network: Network, opset: int) -> Exported:
    exporter = Exporter(_decompose(network, None, opset), None, opset, _export_subgraph)
    exporter.run()
    return Exported(exporter.legalization, exporter.graph, exporter.ends)


def _decompose(network: Network, record: FileRecord | None, opset: int) -> Legalization:
    legalization = Legalization(network, "ONNX")
    groups = untouched_groups(network, record, opset) if record else []
    keep = {layer_id for each in groups for layer_id in each.group.layers}
    if has_control_flow(network):
        inlining = Inlining()
        legalization.apply(lambda rw: inlining(rw) or while_as_loop(rw), keep=keep)
        network = legalization.network
    layouts = {layer.id: layout for layer in network.order if (layout := layout_of(layer))}
    switched = [each for each in layouts if each not in keep and not layouts[each].channels_first]
    if switched:
        whole = not record or len(switched) == len(layouts)
        legalization.network = (
            convert_layout(network, Layout.NCHW) if whole else switch_layers(network, switched)
        )
        legalization.notes.append(
            f"ONNX has its channels first, so {len(switched)} NHWC layers were written as NCHW. "
            "The inputs and outputs keep their shapes."
        )
    legalization.apply(Decompositions(opset), keep=keep)
    _unsign_activations(legalization, record, keep)
    return legalization


def _unsign_activations(
    legalization: Legalization, record: FileRecord | None, keep: Collection[LayerId]
) -> None:
    """ONNX Runtime on x86 fuses no int8 layer next to a tensor that is read twice.

    A file that was int8 as read stays as its author wrote it, unless it has been calibrated anew.
    """
    network, constant = legalization.network, constant_layers(legalization.network)
    signed = [
        layer.id
        for layer in network.order
        if layer.inputs and layer.id not in constant
        if (info := network.info(layer.port())) and info.dtype == INT8 and info.quantization
    ]
    weighted = [Port(each) for each in signed if isinstance(network[each].op, Weighted)]
    is_new = not record or not all(
        same_type(record.as_read.info(p), network.info(p)) for p in weighted
    )
    if weighted and is_new and {*signed}.isdisjoint(keep) and not network.analysis.problems:
        legalization.network = to_unsigned(network, _saturating_weights(network))
        legalization.notes.append(
            "ONNX Runtime has integer kernels for uint8 inputs, so inner int8 tensors are uint8, "
            "as are the weights that meet large codes. Their values are the same. On x86 without "
            "VNNI, its other sums can still saturate, unless session.x64quantprecision is 1."
        )


def _saturating_weights(network: Network) -> set[Port]:
    """The int8 weights that multiply codes which are often large: a picture's, or signed values'.

    Without VNNI, ONNX Runtime on x86 adds two products of uint8 and int8 in 16 bits. Its kernels
    for two uint8 operands are slower, but exact, as are those for depthwise layers.
    """
    found, unweighted = set(), {layer.id for layer in network.input_layers}
    for layer in network.order:
        is_first = any(port and port.layer in unweighted for port in layer.inputs)
        if not isinstance(layer.op, Weighted):
            unweighted.update([layer.id] if is_first else [])
            continue
        x, weights = network.info(layer.input(0)), layer.input(1)
        if x and x.quantization and weights and layer.op.category is not Category.DEPTHWISE:
            zero = x.quantization.zero_points[0] - np.iinfo(x.dtype).min
            if (is_first or zero >= _LARGE_CODE) and stored_constant(network, weights):
                found.add(weights)
    return found


def _float_notes(legalization: Legalization, in_floats: list[LayerId]) -> list[str]:
    """A note on the layers that lost their type, in a decomposition or in their nodes."""
    decomposed = legalization.decomposed.items()
    widened = [each for each, types in decomposed if Dequantize.__name__ in types]
    labels = list(dict.fromkeys(map(legalization.label, (*widened, *in_floats))))
    more = f", and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    named = ", ".join(labels[:_MOST_NAMED]) + more
    return [f"ONNX has no kernel for the type of {named}: float32 is used."] if labels else []
