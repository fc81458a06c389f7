"""Choosing every layer's int8 weights in order, each for the quantized layers before it."""

from collections.abc import Collection

import numpy as np

from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.tensors import tensor_info
from atrous.engine.compress.frontier import Frontier, frontier_bytes
from atrous.engine.compress.patches import Patches
from atrous.engine.compress.rounding import Choice, LayerFit, Rows
from atrous.engine.program import Progress
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import only_reader
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.variables import Stateful
from atrous.schema.passes.quantize.weights import read_filters, write_filters

FRONTIER_BYTES = 768 * 2**20  # for all samples' tensors; fewer samples are used to stay below it
_MOST_SAMPLES = 256
_ROWS_PER_FEATURE = 24
_FEWEST_ROWS, _MOST_ROWS = 2048, 12288
_MOST_ELEMENTS = 2**25  # of one layer's patches


def fit_filters(
    network: Network,
    quantized: Network,
    layer_ids: Collection[LayerId],
    fit: Samples,
    aside: Samples,
    progress: Progress,
) -> dict[LayerId, Choice]:
    """The best filters for these layers of ``quantized``.

    ``network`` is the float one, which has the same layers. Only samples of one size take part.
    """
    if any(isinstance(layer.op, Stateful) for layer in network.order):
        return {}  # a frontier cannot carry state from one sample to the next
    shapes = [array.shape for array in fit.read(network, fit.names[0]).inputs]
    network, quantized = bind_to_shapes(network, shapes), bind_to_shapes(quantized, shapes)
    room = FRONTIER_BYTES // (frontier_bytes(network) + frontier_bytes(quantized))
    share = min(1, min(room, _MOST_SAMPLES) / (len(fit) + len(aside)))

    def some(samples: Samples) -> list[str]:
        part = samples.only(samples.names[: max(1, int(len(samples) * share))])
        stream = part.stream(network, progress)
        return [each.name for each in stream if [x.shape for x in each.inputs] == shapes]

    fitted, judged = some(fit), some(aside)
    found: dict[LayerId, Choice] = {}
    if not judged:
        return found

    def waiting() -> None:
        progress(len(found), len(layer_ids), "Choosing weights")

    builder, used = Builder(quantized), fit.only(fitted + judged)
    exact = Frontier(network, [each.inputs for each in used.stream(network)], waiting)
    rounded = Frontier(builder, [each.inputs for each in used.stream(quantized)], waiting)
    for layer in network.order:
        if layer.id not in layer_ids:
            continue
        original = read_filters(network, layer.id)
        groups, _, features = original.weights.shape
        rows = int(np.clip(_ROWS_PER_FEATURE * features, _FEWEST_ROWS, _MOST_ROWS))
        rows = max(1, min(rows, _MOST_ELEMENTS // (groups * features)) // len(used))
        patches = Patches(network.analysis.resolved[layer.id], len(used), rows)
        source, port = layer.inputs[0], builder[layer.id].inputs[0]
        assert source
        assert port
        x = patches.gather(exact.values(source), tensor_info(network, source))
        y = x @ original.weights.mT + original.bias[:, None]
        info, cut = tensor_info(quantized, port), len(fitted) * patches.rows
        x = patches.gather(rounded.values(port), info)
        reader = only_reader(network, layer.port())
        clamp = reader.op.clamp if reader and isinstance(reader.op, Activation) else None
        search = LayerFit(Rows(x[:, :cut], y[:, :cut]), Rows(x[:, cut:], y[:, cut:]), clamp)
        found[layer.id] = search.best(original, info.quantization)
        write_filters(builder, layer.id, found[layer.id].filters)
    return found
