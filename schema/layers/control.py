"""Control flow: the layers that run subgraphs.

Each states its meaning once, in ``execute``. An ``Interpreter`` follows that on shapes to infer
them, on arrays to run it, or on a network's tensors to inline it.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from atrous.schema import limits
from atrous.schema.layers.axes import AxisMap
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Stack
from atrous.schema.layers.operation import (
    Infos,
    LayerError,
    Operation,
    RunTimeSizeError,
    Shapes,
    Slot,
    axis_index,
    require,
)
from atrous.schema.layers.parameters import Hidden
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import BOOL, INT64, Array, TensorInfo

T = TypeVar("T")


class Course(NamedTuple):
    """What inference finds when it follows a subgraph, or a layer that runs some."""

    outputs: tuple[TensorInfo, ...]
    macs: int = 0
    layers: int = 0  # that it takes to inline
    # Each condition in turn, if shapes and constants settle them all.
    decisions: tuple[bool, ...] | None = None


class Operand(NamedTuple):
    """A tensor during a run: as inference knows it, and its stored values."""

    info: TensorInfo
    array: Array


class Body(ABC):
    """A subgraph as layers see it. The first ``carried`` inputs change between calls."""

    name: str

    @abstractmethod
    def infer(self, inputs: Sequence[TensorInfo], carried: int = 0) -> Course:
        """Its outputs, or LayerError."""

    @abstractmethod
    def run(self, inputs: Sequence[Operand], carried: int = 0) -> list[Operand]:
        """Its results, or LayerError."""


class UndecidedError(Exception):
    """The course of a layer depends on the data, or is too long to follow ahead of a run."""


class Interpreter(ABC, Generic[T]):
    """The steps in which ``ControlFlow.execute`` is written, on tensors of the type ``T``."""

    @abstractmethod
    def call(self, body: Body, inputs: Sequence[T], carried: int = 0) -> list[T]:
        """A subgraph's outputs."""

    @abstractmethod
    def holds(self, condition: T) -> bool:
        """Whether a condition is true."""

    @abstractmethod
    def is_within(self, index: int, count: T) -> bool:
        """Whether an index is below a number that a tensor holds."""

    @abstractmethod
    def constant(self, value: Array) -> T:
        """A tensor with these values."""

    @abstractmethod
    def apply(self, op: Operation, *inputs: T) -> T:
        """The output of a layer that only moves data."""


class _Inference(Interpreter[TensorInfo]):
    def __init__(self) -> None:
        self.macs = self.layers = 0
        self._calls: Counter[Body] = Counter()
        self.decisions: list[bool] = []

    def call(self, body: Body, inputs: Sequence[TensorInfo], carried: int = 0) -> list[TensorInfo]:
        if self._calls[body] > limits.MAX_UNROLLED or self.layers > limits.MAX_UNROLLED_LAYERS:
            raise UndecidedError
        course = body.infer(inputs, carried)
        self.macs, self.layers = self.macs + course.macs, self.layers + course.layers
        self._calls[body] += 1
        return list(course.outputs)

    def holds(self, condition: TensorInfo) -> bool:
        self.decisions.append(bool(self._number(condition)))
        return self.decisions[-1]

    def is_within(self, index: int, count: TensorInfo) -> bool:
        self.decisions.append(index < self._number(count))
        return self.decisions[-1]

    def constant(self, value: Array) -> TensorInfo:
        return TensorInfo(value.shape, value.dtype, value=value)

    def apply(self, op: Operation, *inputs: TensorInfo) -> TensorInfo:
        result = op.resolve(*inputs).infer(*inputs)
        assert isinstance(result, TensorInfo)
        return result

    def _number(self, info: TensorInfo) -> int:
        require(info.size == 1, f"its condition or count is {info}, not a single value")
        if info.value is None:
            raise UndecidedError
        return int(info.value.item())


class _Execution(Interpreter[Operand]):
    def call(self, body: Body, inputs: Sequence[Operand], carried: int = 0) -> list[Operand]:
        return body.run(inputs, carried)

    def holds(self, condition: Operand) -> bool:
        return bool(condition.array.item())

    def is_within(self, index: int, count: Operand) -> bool:
        return bool(index < count.array.item())

    def constant(self, value: Array) -> Operand:
        return Operand(TensorInfo(value.shape, value.dtype), value)

    def apply(self, op: Operation, *inputs: Operand) -> Operand:
        infos, arrays = zip(*inputs, strict=True)
        result = np.asarray(op.resolve(*infos).evaluate(*arrays))
        return Operand(infos[0].with_shape(result.shape), result)


@dataclass(frozen=True)
class ControlFlow(Operation):
    """A layer that runs subgraphs."""

    abstract = True
    in_palette = False
    foldable = False  # a loop may never end, and only a run can be cancelled
    permutable = False
    variadic = True
    slots: ClassVar[tuple[Slot, ...]] = (Slot("input", optional=True),)
    category = Category.CONTROL
    scale_rule = ScaleRule.DECLARED
    bodies: Annotated[tuple[Body, ...], Hidden] = ()
    # A loop that a pass made to be written as one. Inference need not follow its iterations.
    rolled: Annotated[bool, Hidden] = False
    course: Annotated[Course, Hidden] = field(default=Course(()), compare=False, repr=False)

    def execute(self, run: Interpreter[T], inputs: Sequence[T | None]) -> list[T]:
        """The outputs of the resolved layer."""
        raise NotImplementedError(self.type_name)

    def body_inputs(self, inputs: Infos) -> list[TensorInfo]:
        """What each of its subgraphs is given, in any one call."""
        return present(inputs)

    def resolve(self, *inputs: TensorInfo | None) -> Self:
        require(self.bodies, "it has no subgraph")
        run, op = _Inference(), self._sized(inputs)
        if self.rolled:
            with suppress(RunTimeSizeError):  # following it may still show the sizes
                return replace(op, course=op._undecided(inputs))
        try:
            outputs = tuple(op.execute(run, inputs))
        except UndecidedError:
            return replace(op, course=op._undecided(inputs))
        return replace(op, course=Course(outputs, run.macs, run.layers, tuple(run.decisions)))

    def infer(self, *_: TensorInfo | None) -> Sequence[TensorInfo]:
        return self.course.outputs

    def evaluate_stored(
        self, arrays: Sequence[Array | None], inputs: Infos, outputs: Sequence[TensorInfo]
    ) -> list[Array]:
        given = [
            Operand(info, array) if info and array is not None else None
            for info, array in zip(inputs, arrays, strict=True)
        ]
        pairs = list(zip(self.execute(_Execution(), given), outputs, strict=True))
        for result, info in pairs:
            require(result.array.size == info.size, f"it gave {result.info}, not {info}")
        return [result.array.astype(info.dtype, copy=False) for result, info in pairs]

    def run_unresolved(self, inputs: Infos) -> list[TensorInfo]:
        """The outputs with their values, for inputs with theirs: where only a run knows sizes."""
        given = [
            Operand(info.with_shape(info.shape), np.asarray(info.value)) if info else None
            for info in inputs
        ]
        results = self._sized(inputs).execute(_Execution(), given)
        return [replace(info, value=array) for info, array in results]

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        return self.course.macs

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []

    def _sized(self, inputs: Infos) -> Self:
        """The layer with what ``execute`` must know of its inputs' sizes."""
        return self

    def _undecided(self, inputs: Infos) -> Course:
        """The outputs, whichever course a run takes."""
        raise NotImplementedError(self.type_name)


@dataclass(frozen=True)
class Call(ControlFlow):
    """An operator that a subgraph of plainer ones defines: a composite, or a fused operator."""

    kind: Annotated[str, Hidden] = "Call"

    @property
    def type_name(self) -> str:
        return self.kind

    def execute(self, run: Interpreter[T], inputs: Sequence[T | None]) -> list[T]:
        return run.call(self.bodies[0], present(inputs))


@dataclass(frozen=True)
class If(ControlFlow):
    """Runs its first subgraph if the condition holds, and else its second."""

    slots = (Slot("condition", is_index=True), Slot("input", optional=True))

    def execute(self, run: Interpreter[T], inputs: Sequence[T | None]) -> list[T]:
        condition, *operands = present(inputs)
        return run.call(self.bodies[0 if run.holds(condition) else 1], operands)

    def body_inputs(self, inputs: Infos) -> list[TensorInfo]:
        return present(inputs[1:])

    def _undecided(self, inputs: Infos) -> Course:
        """A branch may be meant for other sizes. Then only a run that takes it fails."""
        courses, errors = [], []
        for body in self.bodies:
            try:
                courses.append(body.infer(self.body_inputs(inputs)))
            except RunTimeSizeError:
                raise
            except LayerError as error:
                errors.append(error)
        if not courses:
            raise errors[0]
        _require_alike(courses[0].outputs, courses[-1].outputs, "its branches give {} and {}")
        macs, layers = max(each.macs for each in courses), sum(each.layers for each in courses)
        return Course(tuple(without_values(courses[0].outputs)), macs, layers)


@dataclass(frozen=True)
class While(ControlFlow):
    """Passes its inputs through its second subgraph, for as long as its first one gives true."""

    def execute(self, run: Interpreter[T], inputs: Sequence[T | None]) -> list[T]:
        (condition, body), state = self.bodies, present(inputs)
        while run.holds(run.call(condition, state, len(state))[0]):
            state = run.call(body, state, len(state))
        return state

    def body_inputs(self, inputs: Infos) -> list[TensorInfo]:
        return without_values(present(inputs))

    def _undecided(self, inputs: Infos) -> Course:
        state = self.body_inputs(inputs)
        _, course = (body.infer(state, len(state)) for body in self.bodies)
        _require_alike(state, course.outputs, _GROWS)
        return Course(tuple(state), course.macs, course.layers)


@dataclass(frozen=True)
class Loop(ControlFlow):
    """Repeats its subgraph up to ``count`` times, while its condition holds.

    The subgraph takes the iteration's number, the condition and the inputs. It gives the next
    condition, the next values of the carried inputs, and tensors that are stacked.
    """

    slots = (
        Slot("count", optional=True, is_index=True),
        Slot("condition", optional=True, is_index=True),
        Slot("input", optional=True),
    )
    carried: Annotated[int, Hidden] = 0
    stacked: Annotated[int, Hidden] = 0

    def execute(self, run: Interpreter[T], inputs: Sequence[T | None]) -> list[T]:
        count, condition, *rest = inputs
        condition = run.constant(np.array(True)) if condition is None else condition
        state, fixed = present(rest[: self.carried]), present(rest[self.carried :])
        rows: list[list[T]] = []
        index = 0
        while (count is None or run.is_within(index, count)) and run.holds(condition):
            given = [run.constant(np.array(index, INT64)), condition, *state, *fixed]
            condition, *results = run.call(self.bodies[0], given, 2 + self.carried)
            state, index = results[: self.carried], index + 1
            rows += [results[self.carried :]] if self.stacked else []
        if not index:
            return [*state, *(run.constant(np.zeros(0)) for _ in range(self.stacked))]
        return [*state, *(run.apply(Stack(0), *column) for column in zip(*rows, strict=True))]

    def body_inputs(self, inputs: Infos) -> list[TensorInfo]:
        rest, condition = present(inputs[2:]), inputs[1] or TensorInfo((), BOOL)
        varying = [TensorInfo((), INT64), condition, *rest[: self.carried]]
        return [*without_values(varying), *rest[self.carried :]]

    def resolve(self, *inputs: TensorInfo | None) -> Self:
        count = inputs[0].value if inputs[0] and inputs[0].size == 1 else None
        is_long = count is not None and count.item() > limits.MAX_UNROLLED
        if self.bodies and is_long:
            with suppress(LayerError):  # a body may need the iteration's number to be inferred
                if (certain := self._certain_count(inputs)) is not None:
                    return replace(self, course=self._with_count(inputs, certain))
        resolved = super().resolve(*inputs)
        if self.stacked and not resolved.course.layers:  # no iteration has shown the rows' shapes
            return replace(self, course=self._with_count(inputs, 0))
        return resolved

    def _certain_count(self, inputs: Infos) -> int | None:
        """How many iterations it takes, if its count is known and its condition always holds."""
        count, first = inputs[0], True if inputs[1] is None else inputs[1].value
        given = self.body_inputs(inputs)
        given[1] = replace(given[1], value=np.ones(given[1].shape, BOOL))
        following = self.bodies[0].infer(given, 2 + self.carried).outputs[0].value
        if count and count.value is not None and first and following:
            return max(int(count.value.item()), 0)
        return None

    def _undecided(self, inputs: Infos) -> Course:
        if (count := self._certain_count(inputs)) is not None:
            return self._with_count(inputs, count)
        if self.stacked:
            raise RunTimeSizeError("the size of its output depends on when it ends")
        return self._with_count(inputs, 1)

    def _with_count(self, inputs: Infos, count: int) -> Course:
        given = self.body_inputs(inputs)
        course, state = self.bodies[0].infer(given, 2 + self.carried), given[2:][: self.carried]
        _require_alike(state, course.outputs[1:][: self.carried], _GROWS)
        rows = (each.with_shape((count, *each.shape)) for each in course.outputs[1 + len(state) :])
        return Course((*state, *rows), count * course.macs, course.layers)


@dataclass(frozen=True)
class Scan(ControlFlow):
    """Runs its subgraph on each step of some sequences, carrying a state, and stacks the results.

    Its inputs are the state, the sequences, and whatever else the subgraph reads.
    """

    carried: Annotated[int, Hidden] = 0
    # For each sequence, and each stacked output: its axis, and whether it goes backwards.
    sequences: Annotated[tuple[tuple[int, bool], ...], Hidden] = ()
    stacks: Annotated[tuple[tuple[int, bool], ...], Hidden] = ()
    length: Annotated[int, Hidden] = field(default=0, compare=False)

    def execute(self, run: Interpreter[T], inputs: Sequence[T | None]) -> list[T]:
        state, sequences, fixed = self._parts(present(inputs))
        rows = []
        for index in range(self.length):
            steps = [
                run.apply(Gather(axis), x, run.constant(np.array(self._at(index, back), np.int32)))
                for x, (axis, back) in zip(sequences, self.sequences, strict=True)
            ]
            results = run.call(self.bodies[0], [*state, *steps, *fixed], len(state) + len(steps))
            state = results[: self.carried]
            rows.append(results[self.carried :])
        columns = zip(zip(*rows, strict=True), self.stacks, strict=True)
        stacked = (run.apply(Stack(a), *x[:: -1 if back else 1]) for x, (a, back) in columns)
        return [*state, *stacked]

    def body_inputs(self, inputs: Infos) -> list[TensorInfo]:
        state, sequences, fixed = self._parts(present(inputs))
        steps = (
            _Inference().apply(Gather(axis), x, TensorInfo((), INT64))
            for x, (axis, _) in zip(sequences, self.sequences, strict=True)
        )
        return [*without_values(state), *steps, *fixed]

    def _sized(self, inputs: Infos) -> Self:
        pairs = zip(self._parts(present(inputs))[1], self.sequences, strict=True)
        lengths = {x.shape[axis_index(axis, x.rank)] for x, (axis, _) in pairs}
        require(len(lengths) == 1 and min(lengths), "its sequences are empty, or differ in length")
        return replace(self, length=lengths.pop())

    def _undecided(self, inputs: Infos) -> Course:
        given = self.body_inputs(inputs)
        course = self.bodies[0].infer(given, self.carried + len(self.sequences))
        outputs = given[: self.carried]
        _require_alike(outputs, course.outputs[: self.carried], _GROWS)
        for row, (axis, _) in zip(course.outputs[self.carried :], self.stacks, strict=True):
            at = axis_index(axis, row.rank + 1)
            outputs.append(row.with_shape((*row.shape[:at], self.length, *row.shape[at:])))
        return Course(tuple(outputs), self.length * course.macs, course.layers)

    def _at(self, index: int, backwards: bool) -> int:
        return self.length - 1 - index if backwards else index

    def _parts(self, inputs: list[T]) -> tuple[list[T], list[T], list[T]]:
        end = self.carried + len(self.sequences)
        return inputs[: self.carried], inputs[self.carried : end], inputs[end:]


_GROWS = "an iteration turns {} into {}"


def present(inputs: Sequence[T | None]) -> list[T]:
    """The inputs that are connected."""
    return [each for each in inputs if each is not None]


def without_values(infos: Sequence[TensorInfo]) -> list[TensorInfo]:
    """Tensors of the same shapes and types, whose values are not known."""
    return [info.with_shape(info.shape) for info in infos]


def _require_alike(first: Sequence[TensorInfo], second: Sequence[TensorInfo], text: str) -> None:
    require(len(first) == len(second), text.format(f"{len(first)} tensors", len(second)))
    for one, other in zip(first, second, strict=True):
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            raise RunTimeSizeError(f"{text.format(one, other)}, so only a run knows its size")
