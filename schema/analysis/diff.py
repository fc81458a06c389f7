"""What an edit changed, for a preview."""

from dataclasses import dataclass

from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import stored_constant


@dataclass(frozen=True)
class Changes:
    """Listed layers, in execution order. One that merely reads another tensor has not changed."""

    modified: tuple[LayerId, ...]
    added: tuple[LayerId, ...]
    removed: tuple[LayerId, ...]

    def __str__(self) -> str:
        counts = {"changed": self.modified, "added": self.added, "removed": self.removed}
        parts = (
            f"{len(ids)} layer{'s' * (len(ids) > 1)} {verb}" for verb, ids in counts.items() if ids
        )
        return ", ".join(parts) or "no layer changed"


def compare_layers(before: Network, after: Network) -> Changes:
    kept = (layer for layer in after.listed if layer.id in before.layers)
    return Changes(
        tuple(layer.id for layer in kept if _differs(before, after, layer)),
        tuple(layer.id for layer in after.listed if layer.id not in before.layers),
        tuple(layer.id for layer in before.listed if layer.id not in after.layers),
    )


def changed_layers(before: Network, after: Network) -> frozenset[LayerId]:
    """The layers to highlight, whichever of the two networks is on screen."""
    changes = compare_layers(before, after)
    return frozenset((*changes.modified, *changes.added, *changes.removed))


def _differs(before: Network, after: Network, layer: Layer) -> bool:
    was = before[layer.id]
    return was is not layer and (
        (was.name, was.op, was.outputs) != (layer.name, layer.op, layer.outputs)
        or _constants(before, was) != _constants(after, layer)
    )


def _constants(network: Network, layer: Layer) -> list[Port | None]:
    return [port for port in layer.inputs if stored_constant(network, port)]
