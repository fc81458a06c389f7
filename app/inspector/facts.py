"""What the inspector says about a layer, several, an edge or the whole network."""

from collections.abc import Sequence

from atrous.app import units
from atrous.app.profiler import Profiler
from atrous.app.profiler.results import main_figure
from atrous.app.widgets import counted, sentence, short_name
from atrous.schema import Network
from atrous.schema.analysis.receptive_field import ReceptiveField
from atrous.schema.ir.graph import Layer, Port, Use
from atrous.schema.ir.queries import constant_info, stored_constant
from atrous.schema.layers.operation import Role
from atrous.schema.passes.recognize import recognize
from atrous.schema.tensors import Quantization, format_shape

_MOST_LISTED = 8


def tensor_text(network: Network, port: Port | None) -> str:
    """A tensor's shape and type, or why they are not known."""
    info = network.info(port)
    if info and info.quantization:
        return f"{info}\n{quantization_text(info.quantization)}"
    return str(info) if info else "unknown" if port else "not connected"


def quantization_text(quantization: Quantization) -> str:
    """The scale and zero point or, where each channel has its own, their ranges."""

    def span(values: Sequence[float]) -> str:
        return " to ".join(dict.fromkeys(f"{each:.6g}" for each in (min(values), max(values))))

    scales, axis = quantization.scales, quantization.axis
    what = "scale" if axis is None else f"{counted(len(scales), 'scale')} on axis {axis}:"
    return f"{what} {span(scales)}\nzero point {span(quantization.zero_points)}"


def layer_facts(
    network: Network, layer: Layer, field: ReceptiveField | None, profiler: Profiler
) -> dict[str, str]:
    """The rows that describe one layer."""
    slots = range(max(len(layer.inputs), len(layer.op.slots)))
    inputs = [layer.input(slot) for slot in slots if layer.op.slot(slot).role is Role.DATA]
    strides = dict.fromkeys(f"{each:.3g}" for each in field.stride or ()) if field else {}
    whole = recognize(network).get(layer.id)
    return {
        "Part of": f"{whole.kind} ({counted(len(whole.layers), 'layer')})" if whole else "",
        "Input": _listed([tensor_text(network, port) for port in inputs]),
        "Output": _listed([tensor_text(network, port) for port in layer.ports]),
        **cost_facts(network, [layer], profiler),
        "Receptive field": format_shape(field.size) if field else "",
        "Output stride": "×".join(strides) or ("whole image" if field else ""),
    }


def edge_facts(network: Network, edge: Use) -> dict[str, str]:
    """The rows that describe a connection."""
    reader = network[edge.layer]
    port = reader.input(edge.slot)
    source, info = port and network.layers.get(port.layer), network.info(port)
    quantization = info.quantization if info else None
    return {
        "From": short_name(source) if source else "",
        "To": f"{short_name(reader)} ({reader.op.slot(edge.slot).name})",
        "Tensor": str(info) if info else tensor_text(network, port),
        "Size": units.size(info.nbytes) if info else "",
        "Scale": f"{quantization.scale:.6g}" if quantization else "",
        "Zero point": str(quantization.zero_point) if quantization else "",
    }


def network_facts(network: Network, profiler: Profiler) -> dict[str, str]:
    """The rows that describe the whole network."""
    return {
        "Format": network.source.generation if network.source else "none yet",
        "Layers": f"{len(network.listed):,}",
        "Input": _listed([tensor_text(network, each.port()) for each in network.input_layers]),
        "Output": _listed([tensor_text(network, each.input(0)) for each in network.output_layers]),
        **cost_facts(network, network.listed, profiler),
    }


def network_notes(network: Network) -> list[str]:
    """What the importer had to say about the file."""
    return [sentence(note) for note in network.source.notes] if network.source else []


def cost_facts(network: Network, layers: Sequence[Layer], profiler: Profiler) -> dict[str, str]:
    """The rows for the work, weights and time of these layers."""
    resolved = network.analysis.resolved
    macs = sum(resolved[layer.id].macs for layer in layers if layer.id in resolved)
    constants = {stored_constant(network, port) for layer in layers for port in layer.inputs}
    weights = [constant_info(constant) for constant in constants if constant]
    count, size = sum(each.size for each in weights), sum(each.nbytes for each in weights)
    return {
        "Work": units.macs(macs) if macs else "",
        "Weights": f"{count:,} ({units.size(size)})" if weights else "",
        "Time": _time(layers, profiler),
    }


def _time(layers: Sequence[Layer], profiler: Profiler) -> str:
    if not (profiler.result and profiler.is_current):
        return "–"
    profile = profiler.result.profile
    if len(layers) == len(profile.network.listed):
        return "–" if profile.time_ms is None else main_figure(profile)
    if any(layer.id in each.layers for each in profile.fallbacks for layer in layers):
        return "not known: not run by the device" + "'s NPU" * profile.runnable
    if spent := sum(profile.layer_ms.get(layer.id, 0.0) for layer in layers):
        return f"{units.milliseconds(spent)} ({units.percent(spent / profile.steps_ms)})"
    if all(layer.id in profile.removed for layer in layers):
        return "none: removed from the plan"
    return "fused into another layer" if layers[0].id in profile.step_of else "–"


def _listed(lines: list[str]) -> str:
    rest = [f"and {counted(len(lines) - _MOST_LISTED, 'other')}"] * (len(lines) > _MOST_LISTED)
    return "\n".join(lines[:_MOST_LISTED] + rest)
