"""Recognition: finding the groups of layers that are one well-known operation.

It is a view, and changes no network, so layers keep their names and positions.
"""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.passes.recognize.activations import find_activations
from atrous.schema.passes.recognize.attention import find_attention
from atrous.schema.passes.recognize.composite import Composite, Kind
from atrous.schema.passes.recognize.compressed_weights import find_compressed_weights
from atrous.schema.passes.recognize.layer_norm import find_layer_norms
from atrous.schema.passes.recognize.regions import Regions

__all__ = ["Composite", "Kind", "composites", "recognize"]

_found: WeakKeyDictionary[Network, Mapping[LayerId, Composite]] = WeakKeyDictionary()


def recognize(network: Network) -> Mapping[LayerId, Composite]:
    """For each layer that is part of a composite, that composite. None overlaps another."""
    if network not in _found:
        regions, parts = Regions(network), dict[LayerId, Composite]()
        for find in (find_layer_norms, find_activations, find_attention, find_compressed_weights):
            for composite in find(regions):
                if parts.keys().isdisjoint(composite.layers):
                    parts.update(dict.fromkeys(composite.layers, composite))
        _found[network] = parts
    return _found[network]


def composites(network: Network) -> list[Composite]:
    """Each of a network's composites, once."""
    return list(dict.fromkeys(recognize(network).values()))
