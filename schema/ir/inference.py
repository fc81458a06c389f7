"""Shape inference: every tensor of a network, and whatever stands in its way."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from atrous.schema import limits
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.data_dependent import DataDependent
from atrous.schema.layers.operation import LayerError, Operation, Role, RunTimeSizeError, require
from atrous.schema.layers.parameters import check_ranges, with_dynamic_value
from atrous.schema.tensors import Array, TensorInfo, format_shape

_ENDS = Input, Output
_MAX_TRACKED_ELEMENTS = 64  # enough for any shape arithmetic


@dataclass(frozen=True)
class Fix:
    """A repair: these layers replace the ones with the same identities, or are added."""

    label: str
    layers: tuple[Layer, ...]


@dataclass(frozen=True)
class Problem:
    """An error or warning at a layer, perhaps with a fix."""

    layer: LayerId
    message: str
    fix: Fix | None = None
    warning: bool = False  # a warning does not stop a save
    runs: bool = False  # it only leaves sizes unknown until a run, and does not stop one


@dataclass(frozen=True, eq=False)
class Resolved:
    """A layer with all its sizes known: what backends and writers work from.

    ``op`` has numbers in place of named paddings and dynamic parameters. ``inputs`` has an entry
    for each slot but the dynamic ones, and None for an optional one that is absent.
    """

    op: Operation
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo, ...]

    @cached_property
    def macs(self) -> int:
        return self.op.macs(self.inputs, self.outputs)

    @property
    def bytes_moved(self) -> int:
        """The least traffic with memory: each input read and each output written once."""
        return self.op.bytes_moved(self.inputs, self.outputs)

    def evaluate(self, arrays: Sequence[Array | None]) -> list[Array]:
        """Stored values of ``inputs`` to stored values of ``outputs``, in plain NumPy."""
        with np.errstate(all="ignore"):
            results = self.op.evaluate_stored(arrays, self.inputs, self.outputs)
        return [
            result.reshape(info.shape) for result, info in zip(results, self.outputs, strict=True)
        ]


@dataclass(frozen=True)
class Analysis:
    """What shape inference finds in a network."""

    tensors: Mapping[Port, TensorInfo]
    resolved: Mapping[LayerId, Resolved]  # without broken and opaque layers, or those behind them
    problems: tuple[Problem, ...]


class Outcome(NamedTuple):
    """What inference finds for one layer, given these inputs."""

    given: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo | None, ...] = ()
    resolved: Resolved | None = None
    problem: Problem | None = None


# Networks share layers, so an edit only pays for the layers whose inputs it changed.
_last_outcome: WeakKeyDictionary[Layer, Outcome] = WeakKeyDictionary()
_in_range: WeakSet[Layer] = WeakSet()


def analyse(order: Sequence[Layer], layers: Mapping[LayerId, Layer]) -> Analysis:
    """Every tensor and problem of these layers, which are in execution order."""
    tensors: dict[Port, TensorInfo] = {}
    resolved: dict[LayerId, Resolved] = {}
    problems = _repeated_bindings(order)
    visited: set[LayerId] = set()
    for layer in order:
        given = tuple(map(tensors.get, layer.inputs))  # type: ignore[arg-type]
        outcome = infer_in_graph(layer, given, layers, visited)
        visited.add(layer.id)
        for output, info in enumerate(outcome.outputs):
            if info:
                tensors[layer.port(output)] = info
        if outcome.resolved:
            resolved[layer.id] = outcome.resolved
        if outcome.problem:
            problems.append(outcome.problem)
    return Analysis(tensors, resolved, tuple(problems))


def infer_in_graph(
    layer: Layer,
    given: tuple[TensorInfo | None, ...],
    layers: Mapping[LayerId, Layer],
    visited: Container[LayerId],
) -> Outcome:
    """``infer_layer``, remembered, for a layer whose producers should have been visited."""
    outcome = _last_outcome.get(layer)
    # A layer that was inferred before, and gets a tensor in every slot, is well connected.
    is_sound = outcome is not None and None not in given
    if fault := None if is_sound else _connection_fault(layer, layers, visited):
        return Outcome(given, problem=Problem(layer.id, fault))
    if outcome is None or outcome.given != given:
        outcome = _last_outcome[layer] = _reuse_tensors(infer_layer(layer, given), outcome)
    return outcome


def _reuse_tensors(new: Outcome, old: Outcome | None) -> Outcome:
    """Hand on the old objects where nothing changed, which spares every layer downstream."""
    if old and old.resolved and new.resolved:
        pairs = zip(new.resolved.outputs, old.resolved.outputs, strict=True)
        if all(fresh.matches(known) for fresh, known in pairs):
            return new._replace(outputs=old.outputs)
    return new


def _repeated_bindings(order: Sequence[Layer]) -> list[Problem]:
    ends = [(layer, layer.op) for layer in order if isinstance(layer.op, _ENDS)]
    highest = {type(op): op.binding_id for _, op in sorted(ends, key=lambda end: end[1].binding_id)}
    taken: set[tuple[type, int]] = set()
    problems = []
    for layer, op in ends:
        if (type(op), op.binding_id) in taken:
            free = highest[type(op)] + 1
            fix = Fix(f"Use binding id {free}", (replace(layer, op=replace(op, binding_id=free)),))
            message = f"another {op.type_name} has binding id {op.binding_id} too"
            problems.append(Problem(layer.id, message, fix))
        taken.add((type(op), op.binding_id))
    return problems


def _connection_fault(
    layer: Layer, layers: Mapping[LayerId, Layer], visited: Container[LayerId]
) -> str | None:
    op = layer.op
    if len(layer.inputs) > len(op.slots) and not op.variadic:
        return f"has {len(layer.inputs)} inputs, but takes at most {len(op.slots)}"
    for index in range(max(len(layer.inputs), len(op.slots))):
        port, slot = layer.input(index), op.slot(index)
        if port is None:
            if not slot.optional:
                return f"its input '{slot.name}' is not connected"
        elif port.layer not in layers or port.output >= len(layers[port.layer].outputs):
            return f"its input '{slot.name}' comes from a tensor that does not exist"
        elif port.layer not in visited:
            return f"its input '{slot.name}' depends on its own output: the network has a cycle"
    return None


def infer_layer(layer: Layer, given: tuple[TensorInfo | None, ...]) -> Outcome:
    """The outputs of a layer that is given these inputs, or its problem."""
    if isinstance(layer.op, Opaque):
        problem = Problem(layer.id, layer.op.explanation, warning=layer.op.writable)
        return Outcome(given, layer.op.results_for(given), problem=problem)
    try:
        if layer not in _in_range:
            check_ranges(layer.op)
            _in_range.add(layer)
        if given.count(None) > layer.inputs.count(None):  # something upstream is not known
            return Outcome(given)
        resolved = _resolve(layer, given)
    except LayerError as error:
        fix = Fix(error.remedy, (replace(layer, op=error.repaired),)) if error.repaired else None
        runs = isinstance(error, RunTimeSizeError)
        return Outcome(given, problem=Problem(layer.id, str(error), fix, error.warning, runs))
    return Outcome(given, resolved.outputs, resolved, _stale_shape(layer, resolved))


def infer_and_evaluate(layer: Layer, given: Sequence[TensorInfo | None]) -> list[TensorInfo]:
    """The outputs with their values, given inputs with theirs: for sizes that only a run knows."""
    if isinstance(layer.op, ControlFlow):
        return layer.op.run_unresolved([*given, *[None] * (len(layer.op.slots) - len(given))])
    if isinstance(layer.op, DataDependent):
        layer = replace(layer, op=replace(layer.op, stand_in=1))
    resolved = _resolve(layer, tuple(given))
    arrays = [info.value if info else None for info in resolved.inputs]
    if isinstance(resolved.op, DataDependent):
        with np.errstate(all="ignore"):
            results = resolved.op.evaluate_stored(arrays, resolved.inputs, resolved.outputs)
    else:
        needed = sum(info.nbytes for info in resolved.outputs)
        require(needed <= limits.MAX_RUN_BYTES, f"its output would take {needed / 2**30:,.0f} GiB")
        results = resolved.evaluate(arrays)
    pairs = zip(resolved.outputs, results, strict=True)
    return [replace(info, shape=result.shape, value=result) for info, result in pairs]


def _resolve(layer: Layer, given: tuple[TensorInfo | None, ...]) -> Resolved:
    op = layer.op
    inputs: list[TensorInfo | None] = []
    for slot, info in zip_longest(op.slots, given):
        if slot is None or slot.role is not Role.DYNAMIC:
            inputs.append(info)
        elif info and info.value is not None:
            op = with_dynamic_value(op, slot.name, info.value)
        elif info:
            raise RunTimeSizeError(f"its {slot.name} is only known at run time")
    op = op.resolve(*inputs)
    inferred = op.infer(*inputs)
    derived = (inferred,) if isinstance(inferred, TensorInfo) else tuple(inferred)
    if len(derived) != len(layer.outputs):
        raise LayerError(f"has {len(layer.outputs)} outputs, but produces {len(derived)}")
    outputs = tuple(map(_as_declared, derived, layer.outputs))
    op.check_types(inputs, outputs)
    return _with_values(Resolved(op, tuple(inputs), outputs))


def _as_declared(info: TensorInfo, tensor: Tensor) -> TensorInfo:
    if tensor.at_least_1d and not info.shape:
        value = None if info.value is None else info.value.reshape(1)
        info = replace(info, shape=(1,), value=value)
    if tensor.dtype is not None:
        value = None if info.value is None else info.value.astype(tensor.dtype, copy=False)
        info = TensorInfo(info.shape, tensor.dtype, tensor.quantization, value)
    if info.rank > limits.MAX_RANK:
        raise LayerError(f"its output has rank {info.rank}; the limit is {limits.MAX_RANK}")
    if min(info.shape, default=0) < 0 or info.size > limits.MAX_TENSOR_ELEMENTS:
        raise LayerError(f"its output would be {format_shape(info.shape)}, which is impossible")
    if info.quantization:
        _check_quantization(info)
    return info


def _check_quantization(info: TensorInfo) -> None:
    assert info.quantization
    scales, axis = info.quantization.scales, info.quantization.axis
    require(info.dtype.kind in "iu", f"its {info.dtype.name} output cannot be quantized")
    if axis is None:
        require(len(scales) == 1, f"its output has {len(scales)} scales but no axis for them")
        require(0 < scales[0] < math.inf, f"its output has quantization scale {scales[0]:g}")
    else:
        require(
            0 <= axis < info.rank and info.shape[axis] == len(scales),
            f"its output has {len(scales)} scales on axis {axis} of {format_shape(info.shape)}",
        )
    require(
        len(info.quantization.zero_points) in (1, len(scales)),
        f"its output has {len(scales)} scales but {len(info.quantization.zero_points)} zero points",
    )


def _with_values(resolved: Resolved) -> Resolved:
    """Evaluate small layers of known inputs, so that computed shapes follow an edit."""
    present = [info for info in resolved.inputs if info]
    if present and present[0].value is None:
        return resolved
    if (
        isinstance(resolved.op, Input | Constant)
        or not (resolved.outputs and resolved.op.foldable)
        or any(info.value is None for info in present)
        or any(info.size > _MAX_TRACKED_ELEMENTS for info in (*present, *resolved.outputs))
    ):
        return resolved
    values = resolved.evaluate([info.value if info else None for info in resolved.inputs])
    pairs = zip(resolved.outputs, values, strict=True)
    return replace(resolved, outputs=tuple(replace(info, value=value) for info, value in pairs))


def _stale_shape(layer: Layer, resolved: Resolved) -> Problem | None:
    for tensor, info in zip(layer.outputs, resolved.outputs, strict=True):
        if tensor.stale_shape is not None and tensor.stale_shape != info.shape:
            stored, derived = format_shape(tensor.stale_shape), format_shape(info.shape)
            outputs = tuple(replace(each, stale_shape=None) for each in layer.outputs)
            fix = Fix(f"Store {derived}", (replace(layer, outputs=outputs),))
            message = f"the file stores its output as {stored}, but it is {derived}"
            return Problem(layer.id, message, fix)
    return None
