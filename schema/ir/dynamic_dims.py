"""Dynamic dimensions: the sizes that a model leaves to its caller."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.data_dependent import FOUND, DataDependent
from atrous.schema.tensors import Dimensions, Symbol, format_shape

# For each trial: what the first dimension grows by, and how much more each further one does. They
# are odd and even, and large enough to change the smallest feature map.
_GROWTH = ((35, 33), (70, 67), (135, 99))
_STAND_INS = (2, 128, 2048)
# What to try, in turn: multiples of a unit, less growth or shrinking, and dimensions kept equal.
_SEARCH = [
    (unit, shrink, unequal)
    for unequal in (True, False)
    for unit, shrink in ((1, 1), (4, 1), (32, 1), (64, 1), (1, 16), (1, -16), (105, 1))
]


def dynamic_dims(network: Network) -> dict[str, int]:
    """The symbols in the inputs' shapes, with the values that stand in for them.

    After ``with_stand_ins``, the sizes that depend on data are one more.
    """
    ops = (layer.op for layer in network.order) if network.has_stand_ins else ()
    found = next((op.stand_in for op in ops if isinstance(op, DataDependent)), None)
    return ({FOUND: found} if found else {}) | {
        size.name: int(size)
        for layer in network.input_layers
        if isinstance(layer.op, Input)
        for size in layer.op.shape
        if isinstance(size, Symbol)
    }


def bind(network: Network, values: Mapping[str, int], *, fix: bool = False) -> Network:
    """Let other values stand in for these symbols or, with ``fix``, replace them for good."""

    def bound(size: int) -> int:
        if not isinstance(size, Symbol) or size.name not in values:
            return size
        return values[size.name] if fix else Symbol(size.name, values[size.name])

    changed = [
        replace(layer, op=replace(layer.op, shape=shape))
        for layer in network.input_layers
        if isinstance(layer.op, Input)
        and repr(shape := tuple(map(bound, layer.op.shape))) != repr(layer.op.shape)
    ]
    if FOUND in values:
        changed += [
            replace(layer, op=replace(layer.op, stand_in=values[FOUND]))
            for layer in network.order
            if isinstance(layer.op, DataDependent) and layer.op.stand_in != values[FOUND]
        ]
    return network.with_layers(*changed) if changed else network


def with_stand_ins(network: Network) -> Network:
    """The network with a dynamic dimension for the sizes that depend on data, for an export.

    It is unchanged unless it is valid at several values of that, the least of which it gets.
    """
    for size in _STAND_INS:
        bound = bind(network, {FOUND: size})
        if bound is network:
            break
        if not bound.has_errors and FOUND in next(iter(other_sizes(bound, len(_GROWTH))), ()):
            return bound
    return network


def bind_to_shapes(network: Network, shapes: Sequence[Dimensions]) -> Network:
    """Give the symbols their values from the shapes of the arrays that are about to be run."""
    values: dict[str, int] = {}
    for layer, given in zip(network.input_layers, shapes, strict=True):
        assert isinstance(layer.op, Input)
        wanted = layer.op.shape
        if len(given) != len(wanted) or any(
            size != (values.setdefault(each.name, size) if isinstance(each, Symbol) else each)
            for size, each in zip(given, wanted, strict=True)
        ):
            raise ModelError(
                f"{network.label(layer.id)} takes shape {format_shape(wanted)}, "
                f"not {format_shape(given)}"
            )
    return bind(network, values)


def other_sizes(network: Network, count: int) -> list[dict[str, int]]:
    """Up to three sets of other values for the dynamic dimensions, at which the network is valid.

    They differ from the stand-ins, from each other and from one dimension to the next, as far as
    the network allows. A dimension that it takes at no other value is left out.
    """
    sizes = dynamic_dims(network)
    if not sizes:
        return []
    if found := _valid_trials(network, sizes, count):
        return found
    free = {name: n for name, n in sizes.items() if _valid_trials(network, {name: n}, 1)}
    larger = {name: size for name, size in sizes.items() if size > 1}
    subsets = (each for each in (larger, free) if each and each != sizes)
    return next(filter(None, (_valid_trials(network, each, count) for each in subsets)), [])


class Variation:
    """Which sizes and small values of a network follow its dynamic dimensions.

    Each is known by its *course*: its values at several sizes. Equal courses are the same size.
    """

    def __init__(self, network: Network) -> None:
        self._networks = [network, *(bind(network, each) for each in other_sizes(network, 3))]
        self._symbols: dict[Dimensions, Symbol] = {}
        for layer in network.input_layers:
            self.shape(layer.port(), layer.name)

    def courses(self, port: Port, *, of_values: bool = False) -> list[Dimensions]:
        """The course of each axis of a tensor, or of each of its known values."""
        infos = [info for each in self._networks if (info := each.info(port))]
        if not of_values:
            return list(zip(*(info.shape for info in infos), strict=False))
        if len(infos) == 1 or infos[0].value is infos[-1].value:
            return []  # a stored constant, which may be large
        values = (info.value.ravel().tolist() for info in infos if info.value is not None)
        return list(zip(*values, strict=False))

    def varies(self, port: Port) -> bool:
        """Whether a tensor whose values are known has others at other sizes."""
        courses = self.courses(port) + self.courses(port, of_values=True)
        return any(len(set(each)) > 1 for each in courses)

    def shape(self, port: Port, stem: str) -> Dimensions:
        """A tensor's shape with a symbol for each size that varies, named after ``stem`` if new."""
        sizes = []
        for axis, course in enumerate(self.courses(port)):
            size = course[0]
            if len(set(course)) > 1:
                own = size if isinstance(size, Symbol) else Symbol(f"{stem}_{axis}", size)
                size = self._symbols.setdefault(course, own)
            sizes.append(size)
        return tuple(sizes)


def _valid_trials(network: Network, sizes: Mapping[str, int], count: int) -> list[dict[str, int]]:
    known = len(network.analysis.problems)
    for unit, shrink, unequal in _SEARCH:
        trials = [
            {
                name: size + unit * math.ceil((start + step * (at % 4) * unequal) / shrink / unit)
                for at, (name, size) in enumerate(sizes.items())
            }
            for start, step in _GROWTH[:count]
        ]
        if all(
            min(trial.values()) > 0 and len(bind(network, trial).analysis.problems) <= known
            for trial in trials
        ):
            return trials
    return []
