"""Blocks: the tree of groups that a network's layers fall into."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from weakref import WeakKeyDictionary

from atrous.schema.analysis.scopes import Path, adopt, scope_paths, shared_path
from atrous.schema.analysis.structure import Item, Structure
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.shapes import Rank, Shape


@dataclass(frozen=True, eq=False)
class Block:
    """Layers that belong together, by their names or by the network's structure."""

    name: str  # unique in the network
    parent: str | None  # the name of the block around it
    depth: int  # how many blocks are around it
    layers: tuple[LayerId, ...]  # listed, in execution order, with those of the blocks inside
    kind: str  # the same for blocks of the same structure, whatever their sizes

    @property
    def title(self) -> str:
        """Its name within its parent."""
        parent = self.parent or ""
        is_inner = parent and self.name.startswith((f"{parent}/", f"{parent}."))
        inner = self.name[len(parent) + 1 :] if is_inner else self.name
        numbered = re.search(r"[^/.]+(\.[0-9]+)+$", self.name[-99:]) if inner.isdigit() else None
        return numbered[0] if numbered else inner  # "layers.3" says more than "3"


class BlockTree:
    """A network's blocks, and the way to each listed layer."""

    def __init__(self, network: Network, known: Mapping[LayerId, Path]) -> None:
        """Layers that are not ``known`` join their neighbours' blocks."""
        main = _main_layers(network)
        self._main = {layer.id: layer for layer in main}
        self.paths = _with_the_rest(network, adopt(network, main, known))
        self._known = {**known, **self.paths}
        self._letters: dict[Hashable, str] = {}  # the kind of each structure
        self._kinds_before: Mapping[tuple[Layer, ...], str] = {}

    def after_edit(self, network: Network) -> "BlockTree":
        """The same blocks in an edited network, where finding them anew might give others."""
        tree = BlockTree(network, self._known)
        tree._letters, tree._kinds_before = self._letters, self._kinds_before
        new = sum(layer.id not in self._known for layer in tree._main.values())
        return tree if 2 * new <= len(tree._main) else block_tree(network)

    @cached_property
    def blocks(self) -> Mapping[str, Block]:
        """By name, each followed by those inside it."""
        members: defaultdict[Path, list[LayerId]] = defaultdict(list)
        for layer, path in self.paths.items():
            for depth in range(len(path)):
                members[path[: depth + 1]].append(layer)
        ranks = {path[-1]: rank for rank, path in enumerate(members)}
        kinds, blocks = dict[tuple[Layer, ...], str](), dict[str, Block]()
        for path in sorted(members, key=lambda path: [ranks[name] for name in path]):
            main = self._main_among(members[path])
            kinds[main] = kind = self._kinds_before.get(main) or self._kind(main)
            parent = path[-2] if len(path) > 1 else None
            blocks[path[-1]] = Block(path[-1], parent, len(path) - 1, tuple(members[path]), kind)
        self._kinds_before = kinds  # so that an edit looks only at the blocks that it changed
        return blocks

    @cached_property
    def kinds(self) -> Mapping[str, list[Block]]:
        """The blocks of each kind."""
        kinds: defaultdict[str, list[Block]] = defaultdict(list)
        for block in self.blocks.values():
            kinds[block.kind].append(block)
        return dict(kinds)

    def repeated_around(self, layers: Sequence[LayerId]) -> list[Block]:
        """The blocks around all these layers that have others of their kind, from the outermost."""
        shared = shared_path([self.paths.get(layer, ()) for layer in layers])
        return [each for name in shared if len(self.kinds[(each := self.blocks[name]).kind]) > 1]

    def counterparts(self, layers: Iterable[LayerId], block: Block) -> list[LayerId]:
        """The layers that are, in every block of this one's kind, what these are in it."""
        wanted = set(layers)
        chosen = [layer.id in wanted for layer in self._main_among(block.layers)]
        return [
            layer.id
            for other in self.kinds[block.kind]
            for layer in itertools.compress(self._main_among(other.layers), chosen)
        ]

    def _main_among(self, layers: Iterable[LayerId]) -> tuple[Layer, ...]:
        return tuple(filter(None, map(self._main.get, layers)))

    def _kind(self, layers: Sequence[Layer]) -> str:
        signature = Structure(layers).signature(range(len(layers)))
        return self._letters.setdefault(signature, _in_letters(len(self._letters)))


_found: WeakKeyDictionary[Network, BlockTree] = WeakKeyDictionary()


def find_blocks(network: Network) -> list[Block]:
    """A network's blocks, each followed by those inside it.

    They come from name scopes and, where names say nothing, from branches and repeats.
    """
    return list(block_tree(network).blocks.values())


def block_tree(network: Network) -> BlockTree:
    """The tree of the blocks that ``find_blocks`` lists."""
    if network not in _found:
        layers = _main_layers(network)
        scopes = scope_paths(network, layers)
        paths = [scopes[layer.id] for layer in layers]
        top = _level(Structure(layers), paths, range(len(layers)), 0)
        named = _name(top, (), set(itertools.chain(*paths)))
        _found[network] = BlockTree(network, {layers[place].id: path for place, path in named})
    return _found[network]


def auxiliary_layers(network: Network) -> set[LayerId]:
    """The layers that compute from constants and shapes alone, and from no input's values."""
    found, sources = set[LayerId](), Constant | Shape | Rank
    for layer in network.order:
        first = layer.inputs[0] if layer.inputs else None
        follows = first and first.layer in found and layer.outputs
        if isinstance(layer.op, sources) or (
            follows and all(port.layer in found for port in layer.inputs if port)
        ):
            found.add(layer.id)
    return found


def _main_layers(network: Network) -> list[Layer]:
    """The layers that decide the blocks: neither auxiliary ones, nor Inputs and Outputs."""
    auxiliary = auxiliary_layers(network)
    return [x for x in network.order if x.inputs and x.outputs and x.id not in auxiliary]


def _with_the_rest(network: Network, paths: dict[LayerId, Path]) -> dict[LayerId, Path]:
    """The path of each listed layer. An auxiliary layer goes with its first reader."""
    for layer in reversed(network.listed):
        if layer.id not in paths and (layer.inputs or isinstance(layer.op, Constant)):
            readers = (use.layer for port in layer.ports for use in network.readers(port))
            paths[layer.id] = paths.get(next(readers, layer.id), ())
    return {layer.id: paths.get(layer.id, ()) for layer in network.listed}


def _level(
    structure: Structure, paths: list[Path], places: Iterable[int], depth: int
) -> list[Item]:
    """The items of one scope: its own layers and the scopes inside, grouped by structure."""
    scopes: defaultdict[str, list[int]] = defaultdict(list)
    items = []
    for place in places:
        if len(paths[place]) > depth:
            scopes[paths[place][depth]].append(place)
        else:
            items.append(Item([place]))
    for name, inside in scopes.items():
        items.append(Item(inside, _level(structure, paths, inside, depth + 1), name))
    return structure.arrange(sorted(items, key=lambda item: item.places[-1]))


def _name(items: Sequence[Item], path: Path, taken: set[str]) -> Iterator[tuple[int, Path]]:
    """The path of each place. Groups without a name are numbered within their parent."""
    counts = Counter[str]()
    for item in items:
        if not item.items:
            yield item.places[0], path
            continue
        name = item.name
        while not name or (not item.name and name in taken):
            counts[item.word] += 1
            name = "/".join([*path[-1:], f"{item.word} {counts[item.word]}"])
        yield from _name(item.items, (*path, name), taken)


def _in_letters(number: int) -> str:
    """A, B, … Z, AA, AB, as a spreadsheet's columns are."""
    rest, last = divmod(number, len(ascii_uppercase))
    return (_in_letters(rest - 1) if rest else "") + ascii_uppercase[last]
