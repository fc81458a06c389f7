"""A diagram with its blocks, any of which may be closed into one node."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from atrous.schema.analysis.blocks import BlockTree, block_tree
from atrous.schema.analysis.scopes import Path, shared_path
from atrous.schema.drawing.diagram import Diagram, Link, bundle, diagram_of
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

MOST_NODES_IN_FULL = 40  # a model with no more opens with every block open
_MOST_NODES_AT_FIRST = 24  # a larger one opens no deeper than this allows

_Item = LayerId | str  # a node, or an open block


class Outline:
    """A network's nodes, and the blocks that have more than one of them."""

    def __init__(self, network: Network, tree: BlockTree | None = None, *, merged: bool) -> None:
        self.tree, self.whole = tree or block_tree(network), diagram_of(network, merged=merged)
        paths = {node: self.tree.paths.get(node, ()) for node in self.whole.nodes}
        sizes = Counter[Path]()
        for path, count in Counter(paths.values()).items():
            sizes.update({path[:depth]: count for depth in range(len(path) + 1)})

        @cache
        def shown(path: Path) -> Path:
            steps = enumerate(path)
            return tuple(x for at, x in steps if 1 < sizes[path[: at + 1]] < sizes[path[:at]])

        self._paths = {node: shown(path) for node, path in paths.items()}

    def path_to(self, layer_id: LayerId) -> Path:
        """The blocks around a layer's node, from the outermost."""
        return self._paths.get(self.whole.node_for(layer_id), ())

    @cached_property
    def members(self) -> Mapping[str, list[LayerId]]:
        """The listed layers of each block."""
        members: defaultdict[str, list[LayerId]] = defaultdict(list)
        for layer in self.tree.paths:
            for name in self.path_to(layer):
                members[name].append(layer)
        return dict(members)

    def closed_at_first(self) -> frozenset[str]:
        """The blocks to close so that the model can be taken in: all from some depth on."""
        paths, depth = self._paths, 0
        if len(paths) <= MOST_NODES_IN_FULL:
            return frozenset()

        def count(depth: int) -> int:
            return len({path[depth] if len(path) > depth else x for x, path in paths.items()})

        while count(depth + 1) <= (
            _MOST_NODES_AT_FIRST if count(depth) > 8 else MOST_NODES_IN_FULL
        ):
            depth += 1
        return frozenset(name for path in set(paths.values()) for name in path[depth:])

    def diagram(self, closed: Collection[str]) -> Diagram:
        """The diagram with these blocks closed."""

        @cache
        def visible(path: Path) -> tuple[Path, str | None]:
            depth = next((at for at, name in enumerate(path) if name in closed), None)
            return (path, None) if depth is None else (path[:depth], path[depth])

        lasts, covers, frames = dict[str, LayerId](), {}, {}
        for node, path in reversed(self._paths.items()):
            around, block = visible(path)
            if block is None or lasts.setdefault(block, node) == node:
                frames[node] = around
            else:
                covers[node] = lasts[block]
        blocks, whole = {node: name for name, node in lasts.items()}, self.whole
        links, bundles = _between(whole, covers, blocks) if blocks else (whole.links, whole.bundles)
        return replace(
            whole,
            nodes=_in_order(tuple(reversed(frames)), links, frames),
            links=links,
            bundles=bundles,
            covers=covers,
            closed=blocks,
            frames={node: path for node, path in frames.items() if path},
        )


def _between(
    whole: Diagram, covers: Mapping[LayerId, LayerId], blocks: Collection[LayerId]
) -> tuple[tuple[Link, ...], Collection[Link]]:
    """The links that closed blocks leave in sight, and those of them that stand for several."""
    moved, bundles = list[Link](), set[Link]()
    for link in whole.links:
        port, use, source, target = link
        source, target = covers.get(source, source), covers.get(target, target)
        if source != target or source not in blocks:
            moved.append(Link(port, use, source, target))
            if whole.bundles and link in whole.bundles:
                bundles.add(moved[-1])
    links, more = bundle(moved, blocks)
    return links, bundles | more


def _is_in_order(
    nodes: Sequence[LayerId], links: Iterable[Link], frames: Mapping[LayerId, Path]
) -> bool:
    runs = [path for path, _ in itertools.groupby(nodes, frames.__getitem__)]
    steps = itertools.pairwise([(), *runs])
    entered = [name for left, path in steps for name in path[len(shared_path([left, path])) :]]
    places = dict(zip(nodes, itertools.count()))
    return len(set(entered)) == len(entered) and all(
        places[link.source] < places[link.target] for link in links
    )


def _in_order(
    nodes: tuple[LayerId, ...], links: Sequence[Link], frames: Mapping[LayerId, Path]
) -> tuple[LayerId, ...]:
    """Each node after its sources, as far as a cycle allows, with an open block's together."""
    if _is_in_order(nodes, links, frames):  # as most files are
        return nodes
    contents: defaultdict[_Item, dict[_Item, None]] = defaultdict(dict)
    sources: defaultdict[_Item, list[_Item]] = defaultdict(list)
    ways: dict[LayerId, list[_Item]] = {}
    for node in nodes:
        ways[node] = [*frames[node], node]
        for holder, item in itertools.pairwise(["", *ways[node]]):
            contents[holder][item] = None
    for _, _, source, target in links:
        above, below = frames[source], frames[target]
        depth = len(above) if above == below else len(shared_path([above, below]))
        sources[ways[target][depth]].append(ways[source][depth])
    order, seen = list[LayerId](), set[_Item]()
    pending: list[tuple[_Item, bool]] = [("", True)]
    while pending:
        item, is_ready = pending.pop()
        if not is_ready and item not in seen:
            seen.add(item)
            pending += [(item, True), *((each, False) for each in reversed(sources[item]))]
        elif is_ready and isinstance(item, str):
            pending += [(each, False) for each in reversed(contents[item])]
        elif is_ready and not isinstance(item, str):
            order.append(item)
    return tuple(order)
