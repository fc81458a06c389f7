"""The scopes that a model's names put its layers in."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.traits import Category

Path = tuple[str, ...]  # the full names of the blocks around a layer, from the outermost

_MAX_DEPTH = 12
_NEARLY_ALL = 0.9  # a scope around this share of the layers is the model's own name
_WALK_PER_LAYER = 64  # bounds the search for a way that leaves a scope and comes back


def scope_paths(network: Network, layers: Sequence[Layer]) -> dict[LayerId, Path]:
    """For each of these layers, the scopes around it that make blocks."""
    stated = {layer.id: layer.scope[:_MAX_DEPTH] or _in_name(layer.name) for layer in layers}
    known = {name: path[: at + 1] for path in stated.values() for at, name in enumerate(path)}
    for layer in layers:
        # A layer that was decomposed keeps its name, under which its parts go.
        named = known.get(layer.name.strip("/")) or stated[layer.id]
        stated[layer.id] = named or _of_weights(network, layer, known)
    paths = adopt(network, layers, {layer: path for layer, path in stated.items() if path})
    members: defaultdict[Path, list[LayerId]] = defaultdict(list)
    for layer in layers:
        for depth in range(len(paths[layer.id])):
            members[paths[layer.id][: depth + 1]].append(layer.id)
    places = {layer.id: place for place, layer in enumerate(layers)}
    kept = {
        scope[-1]
        for scope, inside in members.items()
        if 1 < len(inside) <= _NEARLY_ALL * len(layers)
        and len(inside) != len(members.get(scope[:-1], ()))
        and known.get(scope[-1]) == scope
        and _is_convex(network, inside, places)
    }
    return {layer: tuple(filter(kept.__contains__, path)) for layer, path in paths.items()}


def adopt(
    network: Network, layers: Sequence[Layer], known: Mapping[LayerId, Path]
) -> dict[LayerId, Path]:
    """A path for each layer. One that has none joins the blocks that are on both sides of it.

    An activation goes with the layer that it follows.
    """
    unknown = [layer for layer in layers if layer.id not in known]
    above, below = dict(known), dict(known)
    for layer in unknown:
        if paths := [above[port.layer] for port in layer.inputs if port and port.layer in above]:
            above[layer.id] = paths[0]
    for layer in reversed(unknown):
        uses = itertools.chain(*map(network.readers, layer.ports))
        if paths := [below[use.layer] for use in uses if use.layer in below]:
            below[layer.id] = paths[0]

    def between(layer: Layer) -> Path:
        before, after = above.get(layer.id, ()), below.get(layer.id, ())
        first = layer.input(0)
        if layer.op.category is Category.ACTIVATION and first and first.layer in known:
            return before
        return shared_path([before, after])

    return {each.id: known[each.id] if each.id in known else between(each) for each in layers}


def shared_path(paths: Sequence[Path]) -> Path:
    """The blocks that all these paths go through."""
    first, last = min(paths, default=()), max(paths, default=())  # the others lie between these
    for depth, name in enumerate(first if first != last else ()):
        if name != last[depth]:
            return first[:depth]
    return first


def _in_name(name: str) -> Path:
    """TFLite joins the names of all that it fused with semicolons. The first is the layer's."""
    parts = [part for part in name.partition(";")[0].split("/") if part]
    return tuple(itertools.accumulate(parts[:-1][:_MAX_DEPTH], "{}/{}".format))


def _of_weights(network: Network, layer: Layer, known: Mapping[str, Path]) -> Path:
    """PyTorch's exporter drops the scope of what it fuses, but names weights after their module."""
    sources = (network.layers.get(port.layer) for port in layer.inputs[1:] if port)
    names = (each.name for each in sources if each and not each.inputs)
    return next((known[each] for name in names for each in _modules(name) if each in known), ())


def _modules(name: str) -> Iterator[str]:
    for _ in range(_MAX_DEPTH):
        if name := name.rpartition(".")[0]:
            yield name


def _is_convex(network: Network, inside: list[LayerId], places: Mapping[LayerId, int]) -> bool:
    """Whether no way leaves these layers and comes back, as with a module that is called twice."""
    last = places[inside[-1]]
    if last - places[inside[0]] < len(inside):
        return True
    members, seen, pending = set(inside), set[LayerId](), list(inside)
    while pending and len(seen) < _WALK_PER_LAYER * len(inside):
        layer = pending.pop()
        for reader, _ in itertools.chain(*map(network.readers, network[layer].ports)):
            if reader in members:
                if layer not in members:
                    return False
            elif reader not in seen and places.get(reader, last) < last:
                seen.add(reader)
                pending.append(reader)
    return not pending
