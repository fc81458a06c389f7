"""What differs between two networks: an edit and its original, or two files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from atrous.schema.analysis.matching import match_layers, weights_of
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import stored_constant
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Interpolation, Resize
from atrous.schema.tensors import TensorInfo, format_shape

# The other functions ignore these parameters, and files hold anything there.
_USES_B = {Function.BOUNDED_RELU, Function.TANH, Function.LINEAR, Function.HARD_SIGMOID}
_USES_A = _USES_B | {Function.LEAKY_RELU, Function.ELU}
_RECONNECTED = "reconnected"


@dataclass(frozen=True, slots=True)
class Change:
    """One difference in one layer."""

    before: LayerId | None  # None for an added layer
    after: LayerId | None  # None for a removed one
    text: str  # "stride 1,1 → 2,2"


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
        counts = {"changed": self.modified, "added": self.added, "removed": self.removed}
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
        texts = list(_differences(before, old, after, new))
        if not texts and old.id == new.id and old is not new:
            texts = list(_stored_differences(before, old, after, new))
        old_sources, new_sources = _sources(before, old), _sources(after, new)
        # A source that was itself added or removed explains the new connection.
        comparable = old_sources <= kept and all(each in matches for each in new_sources)
        if comparable and old_sources != {matches[each] for each in new_sources}:
            texts.append(_RECONNECTED)
        changes += [Change(old.id, new.id, text) for text in texts]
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


def _sources(network: Network, layer: Layer) -> set[LayerId]:
    return {port.layer for port in layer.inputs if port and port.layer in network.positions}


def _differences(before: Network, old: Layer, after: Network, new: Layer) -> Iterator[str]:
    if type(old.op) is not type(new.op):
        yield f"{old.op.type_name} → {new.op.type_name}"
        return
    if old.op is not new.op:
        old_meaning, new_meaning = _meaning(before, old), _meaning(after, new)
        for name in parameters_of(type(new.op)):
            first, second = getattr(old.op, name), getattr(new.op, name)
            meant = getattr(old_meaning, name), getattr(new_meaning, name)
            if name != "binding_id" and not _same(first, second) and not _same(*meant):
                yield f"{name} {format_value(first)} → {format_value(second)}"
    old_output, new_output = before.info(old.port()), after.info(new.port())
    if old_output and new_output:
        if old_output.dtype != new_output.dtype:
            yield f"type {old_output.dtype.name} → {new_output.dtype.name}"
        elif old_output.quantization != new_output.quantization:
            yield "quantization changed"
        if isinstance(new.op, Constant):
            yield from _weight_differences([old_output], [new_output])
    yield from _weight_differences(weights_of(before, old), weights_of(after, new))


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
        return bool(np.isclose(first, second, rtol=1e-6, atol=0))  # files hold float32
    return first == second


def _weight_differences(old: list[TensorInfo], new: list[TensorInfo]) -> Iterator[str]:
    if not old or not new:
        return
    if old[0].shape != new[0].shape:
        yield f"weights {format_shape(old[0].shape)} → {format_shape(new[0].shape)}"
    elif old[0].dtype != new[0].dtype:
        yield f"weights {old[0].dtype.name} → {new[0].dtype.name}"
    elif not all(map(_equal_values, old, new)) or any(
        # One format writes a bias of zeros where another has none.
        extra.value is None or extra.value.any()
        for extra in (*old[len(new) :], *new[len(old) :])
    ):
        yield "weights changed"


def _equal_values(old: TensorInfo, new: TensorInfo) -> bool:
    if old.value is new.value or old.value is None or new.value is None:
        return old.value is new.value
    return np.array_equal(old.value.ravel(), new.value.ravel(), equal_nan=True)
