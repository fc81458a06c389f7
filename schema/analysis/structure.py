"""Blocks that a network's structure shows, where its names say nothing.

Each pass takes the items of one level, in execution order, and wraps some of them in groups.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from atrous.schema.ir.graph import Layer
from atrous.schema.layers.geometry import AxisOrder, NamedPadding
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.layers.traits import Category

MAX_ITEMS = 32  # of one level; more are split into parts
HEAVY = (Category.CONVOLUTION, Category.DEPTHWISE, Category.DENSE, Category.RECURRENT)
_PART = 16  # items, about
_MAX_BRANCHED = 256  # layers between a fork and its join
_MAX_SINGLE = 64  # the same, where they do not repeat: more are a detector's neck, not a block
_MAX_PERIOD = 128  # items
_SMALL_SCOPE = 3  # layers: a convolution with its normalization and activation


@dataclass(eq=False)
class Item:
    """A layer, or a group of items. Layers are known by their places in execution order."""

    places: list[int]
    items: Sequence["Item"] = ()
    name: str = ""  # of a scope
    word: str = "block"  # to make a name from


def variant(op: Operation) -> Enum | None:
    """Which of its type's functions an operation is, such as Add or Sigmoid."""
    parameters = parameters_of(type(op))
    name = "kind" if "kind" in parameters else next(iter(parameters), None)
    value = name and getattr(op, name)
    is_function = not isinstance(value, AxisOrder | NamedPadding)
    return value if isinstance(value, Enum) and is_function else None


class Structure:
    """How these layers, in execution order, read each other."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        places = {layer.id: at for at, layer in enumerate(layers)}
        self._layers = layers
        self._types = [(type(layer.op), variant(layer.op)) for layer in layers]
        self._sources = [
            [places[port.layer] for port in layer.inputs if port and port.layer in places]
            for layer in layers
        ]
        self._readers: list[list[int]] = [[] for _ in layers]
        for place, sources in enumerate(self._sources):
            for source in sources:
                self._readers[source].append(place)

    def signature(self, places: Sequence[int]) -> Hashable:
        """What is equal for layers of the same types, connected alike, whatever their sizes."""
        inner = {place: at for at, place in enumerate(places)}
        return tuple(
            (self._types[place], *[inner[each] for each in self._sources[place] if each in inner])
            for place in places
        )

    def arrange(self, items: Sequence[Item]) -> list[Item]:
        """One level, with its branches and repeats as groups, and few enough to read."""
        arranged: list[Item] = []
        for is_named, run in itertools.groupby(items, lambda x: len(x.places) > _SMALL_SCOPE):
            level = list(run)
            arranged += level if is_named else self._repeats(self._branches(level))
        return self._in_parts(self._repeated_gaps(arranged))

    def _branches(self, items: list[Item]) -> list[Item]:
        """Group what lies between a fork and its join, if that repeats or the level is long."""
        regions = [each for item in items if (each := self._region(item.places[-1]))]
        counts = Counter(map(self.signature, regions))
        holders = {place: item for item in items for place in item.places}
        for region in regions:
            is_wanted = len(items) > MAX_ITEMS and len(region) <= min(_MAX_SINGLE, len(holders) / 2)
            if not is_wanted and counts[self.signature(region)] == 1:
                continue
            inside = list(dict.fromkeys(holders[place] for place in region if place in holders))
            fits = all(place in holders for place in region) and len(region) < len(holders)
            if fits and len(inside) > 1 and sum(len(x.places) for x in inside) == len(region):
                holders.update(dict.fromkeys(region, Item(region, self._in_parts(inside))))
        return sorted(set(holders.values()), key=lambda item: item.places[-1])

    def _region(self, join: int) -> list[int]:
        """The layers from a fork down to this join, if nothing else reads them."""
        frontier = sorted({-source for source in self._sources[join]})
        inside, seen = {join}, set(frontier)
        if len(frontier) < 2 or join + frontier[-1] > _MAX_BRANCHED:
            return []
        while len(frontier) > 1:
            place = -heapq.heappop(frontier)
            is_closed = inside.issuperset(self._readers[place])
            if not is_closed or not self._sources[place] or len(inside) > _MAX_BRANCHED:
                return []
            inside.add(place)
            for source in self._sources[place]:
                if -source not in seen:
                    seen.add(-source)
                    heapq.heappush(frontier, -source)
        return sorted(inside) if self._has_weight(inside) else []

    def _repeats(self, items: list[Item]) -> list[Item]:
        """Group each period of a sequence that repeats at once."""
        numbers: dict[Hashable, int] = {}
        tokens = [numbers.setdefault(self.signature(x.places), len(numbers)) for x in items]
        grouped, start = list[Item](), 0
        while start < len(items):
            period, count = _longest_repeat(tokens, start)
            found = [items[start + period * at : start + period * (at + 1)] for at in range(count)]
            places = _places(found[0])
            # Two convolutions with their activations are no sign of a block.
            is_telling = count > 2 or len(places) > _SMALL_SCOPE
            if period > 1 and is_telling and self._has_weight(places):
                grouped += (_group(self._in_parts(each)) for each in found)
                start += period * count
            else:  # the last period may begin another repeat
                passed = max(period * (count - 1), 1)
                grouped += items[start : start + passed]
                start += passed
        return grouped

    def _repeated_gaps(self, items: list[Item]) -> list[Item]:
        """Group the layers between two blocks, if the same lie between two others."""
        runs = [list(run) for _, run in itertools.groupby(items, _unless_small)]
        keys = [len(run) > 2 and self.signature(_places(run)) for run in runs]
        counts, grouped = Counter(keys), list[Item]()
        for run, key in zip(runs, keys, strict=True):
            repeats = key and counts[key] > 1 and self._has_weight(_places(run))
            grouped += [_group(self._in_parts(run))] if repeats else run
        return grouped

    def _in_parts(self, items: list[Item]) -> list[Item]:
        while len(items) > MAX_ITEMS:
            ends = [0, *self._cuts(items), len(items)]
            parts = (items[start:end] for start, end in itertools.pairwise(ends))
            items = [_group(part, "part") if len(part) > 1 else part[0] for part in parts]
        return items

    def _cuts(self, items: list[Item]) -> Iterator[int]:
        """Where to split a long level: where few tensors cross, and before a layer with weights."""
        index = {place: at for at, item in enumerate(items) for place in item.places}
        changes = [0] * (len(items) + 1)
        for place, at in index.items():
            last = max((index.get(reader, at) for reader in self._readers[place]), default=at)
            changes[at + 1] += 1
            changes[max(last, at) + 1] -= 1
        crossing = list(itertools.accumulate(changes))
        size, cut = min(_PART, round(len(items) ** 0.5)), 0

        def cost(at: int) -> tuple[int, bool, int]:
            return crossing[at], not self._has_weight(items[at].places), abs(at - cut - size)

        while len(items) - cut > size * 3 // 2:
            yield (cut := min(range(cut + size // 2, cut + size * 3 // 2), key=cost))

    def _has_weight(self, places: Iterable[int]) -> bool:
        return any(self._layers[place].op.category in HEAVY for place in places)


def _longest_repeat(tokens: list[int], start: int) -> tuple[int, int]:
    """The period and count of the repeat that covers the most from here on."""
    best = (1, 1)
    for period in range(1, min(_MAX_PERIOD, (len(tokens) - start) // 2) + 1):
        is_covered = best[1] > 1 and 2 * period <= best[0] * best[1]
        if is_covered or tokens[start + period] != tokens[start]:
            continue
        first, count = tokens[start : start + period], 1
        while tokens[start + period * count : start + period * (count + 1)] == first:
            count += 1
        if count > 1 and period * count > best[0] * best[1]:
            best = (period, count)
    return best


def _unless_small(item: Item) -> Item | None:
    return item if len(item.places) > _SMALL_SCOPE or (item.items and not item.name) else None


def _places(items: Iterable[Item]) -> list[int]:
    return sorted(place for item in items for place in item.places)


def _group(items: Sequence[Item], word: str = "block") -> Item:
    return Item(_places(items), items, word=word)
