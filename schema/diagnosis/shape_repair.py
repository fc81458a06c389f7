"""One walk through the network that mends each baked-in size before it infers the next layer.

So every layer at fault is found at once, however many others lie before it.
"""

from contextlib import suppress

from atrous.schema.diagnosis.stale_shapes import Site, StaleShape, find_misfit
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import infer_layer
from atrous.schema.ir.lineage import HOLDS_SIZES, inherit
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import with_replacements
from atrous.schema.layers.operation import LayerError
from atrous.schema.tensors import TensorInfo

_MAX_WALKS = 4  # another is needed only where a layer must match one that comes after it


def refit(network: Network) -> tuple[Network, dict[LayerId, StaleShape]]:
    """The network with all its baked-in sizes mended, and what was wrong with each."""
    found: dict[LayerId, StaleShape] = {}
    for _ in range(_MAX_WALKS):
        misfits = _walk(network)
        if not misfits:
            break
        found |= misfits
        layers = [layer for misfit in misfits.values() for layer in misfit.fix.layers]
        network = inherit(network, with_replacements(network, layers), refitted=True)
    return network, found


def _walk(network: Network) -> dict[LayerId, StaleShape]:
    tensors = dict(network.analysis.tensors)
    misfits: dict[LayerId, StaleShape] = {}
    mended: dict[LayerId, Layer] = {}
    changed: set[Port] = set()
    for layer in network.order:
        layer = mended.get(layer.id, layer)
        if layer.id in mended or (changed and not changed.isdisjoint(layer.inputs)):
            _infer_again(layer, tensors, changed)
        source = layer.input(0) if isinstance(layer.op, HOLDS_SIZES) else None
        if source and source in tensors and _is_connected(layer, tensors):
            with suppress(LayerError):  # a fault that is no matter of size
                misfit = find_misfit(Site(network, tensors, layer, tensors[source]))
                if misfit and _infers(misfit.fix.layers[0], tensors):
                    misfits[layer.id] = misfit
                    mended.update((each.id, each) for each in misfit.fix.layers)
                    _infer_again(mended[layer.id], tensors, changed)
    return misfits


def _is_connected(layer: Layer, tensors: dict[Port, TensorInfo]) -> bool:
    required = (index for index, slot in enumerate(layer.op.slots) if not slot.optional)
    return all(map(layer.input, required)) and all(p in tensors for p in layer.inputs if p)


def _outputs(layer: Layer, tensors: dict[Port, TensorInfo]) -> tuple[TensorInfo | None, ...]:
    if not _is_connected(layer, tensors) or (layer.op.variadic and None in layer.inputs):
        return ()
    return infer_layer(layer, tuple(tensors[p] if p else None for p in layer.inputs)).outputs


def _infers(layer: Layer, tensors: dict[Port, TensorInfo]) -> bool:
    return bool(_outputs(layer, tensors))


def _infer_again(layer: Layer, tensors: dict[Port, TensorInfo], changed: set[Port]) -> None:
    outputs = dict(zip(layer.ports, _outputs(layer, tensors), strict=False))
    for port in layer.ports:
        old, new = tensors.pop(port, None), outputs.get(port)
        if new:
            tensors[port] = new
        if not (old and new and old.matches(new)):
            changed.add(port)
