"""What differs between two networks: an edit and its original, or two files."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from atrous.schema.analysis.matching import match_layers
from atrous.schema.analysis.summary import layer_title
from atrous.schema.analysis.weight_change import Weights, relative_change, weights_at
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import stored_constant
from atrous.schema.ir.subgraphs import subgraphs_of
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Interpolation, Resize
from atrous.schema.tensors import Quantization, format_shape

# The other functions ignore these parameters, and files hold anything there.
_USES_B = {Function.BOUNDED_RELU, Function.TANH, Function.LINEAR, Function.HARD_SIGMOID}
_USES_A = _USES_B | {Function.LEAKY_RELU, Function.ELU}
_RECONNECTED = "reconnected"
_COMMUTATIVE = {Binary.ADD, Binary.MUL, Binary.MAXIMUM, Binary.MINIMUM}


@dataclass(frozen=True, slots=True)
class Change:
    """One difference in one layer."""

    before: LayerId | None  # None for an added layer
    after: LayerId | None  # None for a removed one
    text: str  # "stride 1,1 → 2,2"
    params: Mapping[str, tuple[object, object]] = field(default_factory=dict, hash=False)
    # By slot, the RMS of the change over the RMS of the old values; infinite from all zeros.
    weights: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Diff:
    """The changes to the listed layers, in execution order, with the removals last."""

    changes: tuple[Change, ...]

    @property
    def modified(self) -> tuple[LayerId, ...]:
        """Layers of the later network. One that merely reads another tensor is not among them."""
        kept = (each for each in self.changes if each.before is not None)
        found = (each.after for each in kept if each.text != _RECONNECTED)
        return tuple(dict.fromkeys(layer for layer in found if layer is not None))

    @property
    def added(self) -> tuple[LayerId, ...]:
        """Layers that only the later network has."""
        return tuple(x.after for x in self.changes if x.before is None and x.after is not None)

    @property
    def removed(self) -> tuple[LayerId, ...]:
        """Layers that only the earlier network has."""
        return tuple(x.before for x in self.changes if x.after is None and x.before is not None)

    def __str__(self) -> str:
        paired = {each.after for each in self.changes if each.before and each.after}
        counts: dict[str, Collection[object]] = {
            "changed": self.modified,
            _RECONNECTED: paired.difference(self.modified),
            "added": self.added,
            "removed": self.removed,
        }
        parts = (
            f"{len(ids)} layer{'s' * (len(ids) > 1)} {verb}" for verb, ids in counts.items() if ids
        )
        return ", ".join(parts) or "no layer changed"


def diff_networks(
    before: Network, after: Network, matches: Mapping[LayerId, LayerId] | None = None
) -> Diff:
    """The edits that lead from one network to the other, without the shapes that follow.

    ``matches`` is the result of ``match_layers``, for a caller that already has it.
    """
    matches = match_layers(before, after) if matches is None else matches
    changes = []
    kept = set(matches.values())
    for new in after.listed:
        if new.id not in matches:
            changes.append(Change(None, new.id, f"{new.op.type_name} added"))
            continue
        old = before[matches[new.id]]
        found = list(_differences(before, old, after, new))
        if not found and old.id == new.id and old is not new:
            found = [_found(text) for text in _stored_differences(before, old, after, new)]
        old_sources, new_sources = _sources(before, old), _sources(after, new)
        now = [Port(matches[x.layer], x.output) for x in new_sources if x.layer in matches]
        # A source that was itself added or removed explains the new connection.
        comparable = len(now) == len(new_sources) and all(x.layer in kept for x in old_sources)
        commutes = isinstance(new.op, ElementwiseBinary) and new.op.operation in _COMMUTATIVE
        if comparable and (set(old_sources) != set(now) if commutes else old_sources != now):
            names = _titles(before, old_sources), _titles(after, new_sources)
            found.append(_found(_RECONNECTED, inputs=names))
        changes += [replace(each, before=old.id, after=new.id) for each in found]
    gone = (layer for layer in before.listed if layer.id not in kept)
    changes += [Change(layer.id, None, f"{layer.op.type_name} removed") for layer in gone]
    return Diff(tuple(changes))


def _stored_differences(before: Network, old: Layer, after: Network, new: Layer) -> Iterator[str]:
    """Edits that leave a layer's meaning alone. Between two files, they would be only noise."""
    if old.name != new.name:
        yield f"renamed from '{old.name}'"
    elif old.op != new.op:
        yield "parameters restated"
    elif old.outputs != new.outputs or _constants(before, old) != _constants(after, new):
        yield "tensors replaced"


def _constants(network: Network, layer: Layer) -> list[Port | None]:
    return [port for port in layer.inputs if stored_constant(network, port)]


def _sources(network: Network, layer: Layer) -> list[Port]:
    return [port for port in layer.inputs if port and port.layer in network.positions]


def _titles(network: Network, ports: list[Port]) -> tuple[str, ...]:
    return tuple(layer_title(network, port.layer) for port in ports)


def _found(text: str, /, **params: tuple[object, object]) -> Change:
    """A change that is yet to be given its layers."""
    return Change(None, None, text, params)


def _differences(before: Network, old: Layer, after: Network, new: Layer) -> Iterator[Change]:
    types = old.op.type_name, new.op.type_name
    if type(old.op) is not type(new.op) or types[0] != types[1]:
        yield _found(" → ".join(types), type=types)
        return
    if old.op is not new.op:
        old_meaning, new_meaning = _meaning(before, old), _meaning(after, new)
        for name in parameters_of(type(new.op)):
            first, second = getattr(old.op, name), getattr(new.op, name)
            meant = getattr(old_meaning, name), getattr(new_meaning, name)
            if name != "binding_id" and not _same(first, second) and not _same(*meant):
                text = f"{name} {format_value(first)} → {format_value(second)}"
                yield _found(text, **{name: (first, second)})
        yield from _subgraph_differences(before, old, after, new)
    old_output, new_output = before.info(old.port()), after.info(new.port())
    if isinstance(new.op, Constant):
        values = weights_at(before, old.port()), weights_at(after, new.port())
        yield from _weight_differences("value", *values)
    elif old_output and new_output:
        if old_output.dtype != new_output.dtype:
            types = old_output.dtype.name, new_output.dtype.name
            yield _found(f"type {' → '.join(types)}", dtype=types)
        elif old_output.quantization != new_output.quantization:
            yield _requantized(old_output.quantization, new_output.quantization)
    for index in range(max(len(old.inputs), len(new.inputs))):
        slot, ports = new.op.slot(index), (old.input(index), new.input(index))
        if slot.role is Role.WEIGHT:
            sides = weights_at(before, ports[0]), weights_at(after, ports[1])
            if all(side or not port for side, port in zip(sides, ports, strict=True)):
                yield from _weight_differences(slot.name, *sides)


def _requantized(old: Quantization | None, new: Quantization | None) -> Change:
    scales = old and old.scale, new and new.scale
    zero_points = old and old.zero_point, new and new.zero_point
    pairs = {"output_scale": scales, "zero_point": zero_points}
    changed = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    words = (
        f"{name} {' → '.join('none' if x is None else f'{x:.6g}' for x in pair)}"
        for name, pair in changed.items()
    )
    return _found(", ".join(["quantization changed", *words]), **changed)


def _subgraph_differences(
    before: Network, old: Layer, after: Network, new: Layer
) -> Iterator[Change]:
    try:
        bodies = subgraphs_of(before, old.id), subgraphs_of(after, new.id)
    except ModelError:
        yield _found("subgraphs not compared, since the layer has a problem")
        return
    for first, (name, second) in zip(bodies[0].values(), bodies[1].items(), strict=False):
        if (inner := diff_networks(first, second)).changes:
            yield _found(f"in {name}: {inner}")


def _meaning(network: Network, layer: Layer) -> Operation:
    """The operation, without the differences between formats, such as a padding's name."""
    resolved = network.analysis.resolved.get(layer.id)
    if resolved is None:
        return layer.op
    if isinstance(resolved.op, Reshape):
        return replace(resolved.op, shape=resolved.outputs[0].shape)
    if isinstance(resolved.op, Resize):  # its size says what its scale does
        nearest = resolved.op.method is Interpolation.NEAREST
        return replace(
            resolved.op,
            scale=Resize.scale,
            nearest=resolved.op.nearest if nearest else Resize.nearest,
        )
    if isinstance(resolved.op, Activation):
        op = resolved.op
        return replace(op, a=op.a * (op.function in _USES_A), b=op.b * (op.function in _USES_B))
    return resolved.op


def _same(first: object, second: object) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        # Files hold float32.
        return bool(np.isclose(first, second, rtol=1e-6, atol=0, equal_nan=True))
    return first == second


def _weight_differences(slot: str, old: Weights, new: Weights) -> Iterator[Change]:
    """One format writes a bias of zeros where another has none, so that is no change."""
    if not (old and new):
        if moved := relative_change(old, new):
            yield Change(None, None, f"{slot} {'removed' if old else 'added'}", {}, {slot: moved})
        return
    shapes, types = (old[0].shape, new[0].shape), (old[0].dtype.name, new[0].dtype.name)
    if [size for size in shapes[0] if size != 1] != [size for size in shapes[1] if size != 1]:
        text = f"{slot} {' → '.join(map(format_shape, shapes))}"
        yield _found(text, **{f"{slot}.shape": shapes})
        return
    words: list[str] = []
    params: dict[str, tuple[object, object]] = {}
    if shapes[0] != shapes[1] and slot != "bias":
        words, params = [" → ".join(map(format_shape, shapes))], {f"{slot}.shape": shapes}
    if types[0] != types[1]:
        words.append(" → ".join(types))
        params[f"{slot}.dtype"] = types
    if moved := relative_change(old, new):
        words.append(f"changed by {_percent(moved)}" if math.isfinite(moved) else "replaced")
    if words:
        yield Change(None, None, f"{slot} {', '.join(words)}", params, {slot: moved})


def _percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
