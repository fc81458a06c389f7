"""Shape repair: one walk that mends each layer's stale sizes before it infers the next layer.

So every layer at fault is found at once, however many others lie before it.
"""

from contextlib import suppress

from atrous.schema.diagnosis.stale_shapes import Context, StaleShape, find_stale_shape
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.inference import infer_layer
from atrous.schema.ir.lineage import inherit
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import with_replacements
from atrous.schema.layers.operation import LayerError
from atrous.schema.tensors import TensorInfo

_MAX_WALKS = 4  # another is needed only where a layer must match one that comes after it


def repair_shapes(network: Network) -> tuple[Network, dict[LayerId, StaleShape]]:
    """The network with all its stale sizes repaired, and what was wrong with each."""
    found: dict[LayerId, StaleShape] = {}
    for _ in range(_MAX_WALKS):
        stale = _walk(network)
        if not stale:
            break
        found |= stale
        layers = [layer for each in stale.values() for layer in each.fix.layers]
        network = inherit(network, with_replacements(network, layers), repaired=True)
    return network, found


def _walk(network: Network) -> dict[LayerId, StaleShape]:
    builder: Builder | None = None
    stale: dict[LayerId, StaleShape] = {}
    visited: set[LayerId] = set()

    def info(port: Port | None) -> TensorInfo | None:
        # A later layer may be stale itself, so what the fixes make of it would mislead.
        return (builder if builder and port and port.layer in visited else network).info(port)

    for layer in network.order:
        visited.add(layer.id)
        layer = (builder or network)[layer.id]
        x = info(layer.input(0)) if layer.op.holds_sizes else None
        if x is None or not all(info(port) for port in layer.inputs if port):
            continue
        with suppress(LayerError):  # a fault that is no matter of size
            found = find_stale_shape(Context(network, info, layer, x))
            fixed = found.fix.layers[0] if found else layer
            if found and infer_layer(fixed, tuple(map(info, fixed.inputs))).outputs:
                stale[layer.id], builder = found, builder or Builder(network)
                for each in found.fix.layers:
                    builder.put(each)
    return stale
