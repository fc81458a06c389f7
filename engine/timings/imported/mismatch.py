"""Detecting a profile of another model."""

from collections import Counter
from collections.abc import Iterator

from atrous.engine.timings.imported.families import CONVERSIONS, LANDMARKS, is_known
from atrous.engine.timings.imported.mapping import KernelMap
from atrous.engine.timings.imported.recording import FORMAT_OF_RUNTIME, Recording
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.tensors import format_shape


def mismatches(kernels: KernelMap, recording: Recording) -> Iterator[str]:
    """Reasons why the recording cannot be of this network, the plainest first."""
    network = kernels.network
    working = [each for each in kernels.placements if each.families[0] not in CONVERSIONS]
    named = [each for each in working if each.kernel.names]
    strangers = [each for each in named if not each.named]
    # A converter renames layers, so names prove nothing across formats.
    same_format = network.source and network.source.format == FORMAT_OF_RUNTIME[recording.runtime]
    if same_format and 2 * len(strangers) > len(named):
        yield (
            f"{len(strangers)} of its {len(named)} named kernels match no layer, "
            f"such as '{strangers[0].kernel.names[0]}'"
        )
    for placement in working:
        kernel, layers = placement.kernel, placement.layers
        if not layers and placement.families[0] in LANDMARKS:
            output = f", with an output of {format_shape(kernel.shape)}," if kernel.shape else ""
            number = kernels.placements.index(placement) + 1
            yield f"its kernel {number}, {kernel.label}{output or ','} matches no layer"
        own = next((each for each in layers if kernels.families[each] in placement.families), None)
        if own and kernel.shape and not kernels.shape_fits(kernel, own):
            info = network.info(network[own].port())
            yield (
                f"{network.label(own)} gave {format_shape(kernel.shape)} there, "
                f"and gives {format_shape(info.shape if info else ())} here"
            )
    # An operator that we do not know may be a fusion of anything.
    all_known = all(is_known(each.kernel.operator) or not each.kernel.names for each in working)
    if all_known and not recording.is_cut:
        absent = kernels.without_kernel() & _needed(network)
        for layer_id, family in kernels.families.items():
            if layer_id in absent and family in LANDMARKS:
                yield f"it has no kernel for {network.label(layer_id)}"
    lost = Counter(each.kernel.label for each in working if not each.layers)
    if 2 * lost.total() > len(working) or (kernels.placements and not kernels.owners):
        kinds = ", ".join(label for label, _ in lost.most_common(3)) or "conversions"
        yield f"most of its kernels match no layer: {kinds}"


def _needed(network: Network) -> set[LayerId]:
    """The layers between an input and an output. A runtime may fold or drop the others."""
    fed: set[LayerId] = set()
    for layer in network.order:
        if isinstance(layer.op, Input) or any(port and port.layer in fed for port in layer.inputs):
            fed.add(layer.id)
    read: set[LayerId] = set()
    for layer in reversed(network.order):
        if isinstance(layer.op, Output) or layer.id in read:
            read.update(port.layer for port in layer.inputs if port)
    return fed & read
