"""The inputs that an export is verified on: the first, and two more at other dynamic sizes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np

from atrous.engine.accuracy.reference_run import ReferenceRun
from atrous.engine.export.ranking import Rankings
from atrous.engine.inputs import sample_inputs
from atrous.engine.session import require_memory, stored_inputs
from atrous.schema.errors import ModelError
from atrous.schema.ir.dynamic_dims import bind, bind_to_shapes
from atrous.schema.ir.network import Binding, Network
from atrous.schema.layers.elementwise import Binary
from atrous.schema.tensors import Array, Symbol, format_shape

_DIVISIONS = (Binary.DIV, Binary.FLOOR_DIV, Binary.FLOOR_MOD)
_PERIOD = 24  # a multiple of the usual strides
# What is added to a multiple of the period, by turn and axis. Each axis is odd once and even once,
# and two axes together have every remainder of 3 and of 4.
_OFFSETS = ((0, 11), (1, 6))
_UNITS = (1, 2, 8, 32)  # a network with skip connections takes only multiples of its stride


@dataclass(frozen=True)
class Sample:
    """An input, as the network in memory and the written file take it."""

    run: ReferenceRun  # of the network in memory
    file_inputs: list[Array]
    rankings: Rankings
    size: str = ""  # the inputs' shapes, for all samples but the first

    @property
    def is_runnable(self) -> bool:
        """Whether Atrous can run the network on it, and so say what the outputs should be."""
        return not self.run.obstacle


def choose_samples(
    network: Network, written: Network, given: Sequence[Array] | None, waiting: Callable[[], None]
) -> list[Sample]:
    """The given input or a random one, then up to two at other sizes that the network takes."""
    if given is None:
        run = random_run(bind(network, _fixed_sizes(network, written)), waiting)
    else:
        arrays = stored_inputs(network, given, network.inputs)
        arrays = list(map(_fit_batch, arrays, network.inputs, written.inputs))
        run = ReferenceRun(network, arrays, waiting)
        if not network.analysis.problems and run.obstacle:
            raise ModelError(f"the network does not run on the given input: {run.obstacle}")
    samples = [Sample(run, _file_inputs(run, written), Rankings(run, waiting))]
    for turn in (0, 1):
        taken = [[array.shape for array in each.file_inputs] for each in samples]
        for sizes in _other_sizes(resizable_dims(run.network, written), turn):
            waiting()
            resized = bind(run.network, sizes)
            shapes = [each.shape or () for each in resized.inputs]
            if shapes in taken:
                continue
            taken.append(shapes)
            with suppress(ModelError):
                resized.require_valid()
                require_memory(resized)
                other = random_run(resized, waiting)
                if other.obstacle and not run.obstacle:
                    continue
                size = " and ".join(format_shape(each.shape) for each in other.inputs)
                rankings = Rankings(other, waiting)
                samples.append(Sample(other, _file_inputs(other, written), rankings, size))
                break
    return samples


def random_run(network: Network, waiting: Callable[[], None]) -> ReferenceRun:
    """A run on random inputs, changed where need be so that the outputs are defined."""
    arrays = sample_inputs(network)
    if any(  # runtimes stop at an integer division by 0
        getattr(each.op, "operation", None) in _DIVISIONS and each.outputs[0].dtype.kind in "iu"
        for each in network.analysis.resolved.values()
    ):
        arrays = [np.where(each, each, np.ones_like(each)) for each in arrays]
    run = ReferenceRun(network, arrays, waiting)
    if run.obstacle or all(np.isfinite(each).all() for each in run.results):
        return run
    # Roots and logarithms need positive numbers.
    arrays = [np.asarray(np.abs(each)) if each.dtype.kind == "f" else each for each in arrays]
    return ReferenceRun(network, arrays, waiting)


def resizable_dims(network: Network, written: Network) -> dict[str, tuple[int, int]]:
    """The axis and present size of each dynamic dimension that the file has kept dynamic."""
    fixed = _fixed_sizes(network, written)
    return {
        size.name: (axis if len(each.shape) > 1 else 1, int(size))  # a vector has no batch
        for each in reversed(network.inputs)
        if each.shape
        for axis, size in enumerate(each.shape)
        if isinstance(size, Symbol) and size.name not in fixed
    }


def _fixed_sizes(network: Network, written: Network) -> dict[str, int]:
    return {
        ours.name: theirs
        for our, their in zip(network.inputs, written.inputs, strict=True)
        for ours, theirs in zip(our.shape or (), their.shape or (), strict=False)
        if isinstance(ours, Symbol) and not isinstance(theirs, Symbol)
    }


def _other_sizes(dims: Mapping[str, tuple[int, int]], turn: int) -> Iterator[dict[str, int]]:
    """Sizes to try, those that expose most first.

    Padding that was worked out for one size is wrong at another remainder of the stride, and
    unequal sides show a swap of axes. Sizes are about halved, which saves time.
    """
    batches = {
        name: [count for count in (2, 3, 4) if count != size][turn]
        for name, (axis, size) in dims.items()
        if axis == 0
    }
    others = {name: each for name, each in dims.items() if name not in batches}
    first = min((axis for axis, _ in others.values()), default=0)

    def sides(share: float, unit: int, *, square: bool) -> dict[str, int]:
        found = {}
        for name, (axis, size) in others.items():
            start = math.ceil(size * share / _PERIOD) * _PERIOD
            offset = _OFFSETS[turn][0 if square else (axis - first) % 2]
            found[name] = (math.ceil(start / unit) + (offset if unit <= 2 else offset % 2)) * unit
        return found

    if others:
        scales = [*((0.5, unit) for unit in _UNITS), (1, 1)]
        for batch in (batches, {}) if batches else ({},):
            for square, (share, unit) in product((False, True), scales):
                yield batch | sides(share, unit, square=square)
            yield batch | {name: size * (2 + turn) for name, (_, size) in others.items()}
    yield batches
    for name, (_, size) in dims.items():
        yield {name: size + 1 + turn}


def _fit_batch(array: Array, ours: Binding, theirs: Binding) -> Array:
    """The first items alone, if the file's format has fixed a dynamic batch."""
    if array.ndim and ours.shape and theirs.shape:
        was_fixed = isinstance(ours.shape[0], Symbol) and not isinstance(theirs.shape[0], Symbol)
        return array[: theirs.shape[0]] if was_fixed else array
    return array


def _file_inputs(run: ReferenceRun, written: Network) -> list[Array]:
    arrays = [
        array.reshape(binding.shape or ()) if {array.shape, binding.shape} == {(), (1,)} else array
        for array, binding in zip(run.inputs, written.inputs, strict=True)
    ]
    bind_to_shapes(written, [each.shape for each in arrays])
    return stored_inputs(written, arrays, written.inputs)
