"""What a layer declaration consists of."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from atrous.schema.layers.traits import Affine, Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, DType, Quantization, TensorInfo, format_shape

Infos = Sequence[TensorInfo | None]


class LayerError(Exception):
    """Why a layer cannot take its inputs; ``repaired`` is an operation that could."""

    def __init__(
        self,
        message: str,
        repaired: "Operation | None" = None,
        remedy: str = "",
        *,
        warning: bool = False,
    ) -> None:
        super().__init__(message)
        self.repaired, self.remedy, self.warning = repaired, remedy, warning


class Role(Enum):
    """What an input is to its layer."""

    DATA = "data"
    WEIGHT = "weight"
    # An optional input whose computed value overrides the parameter of the same name.
    DYNAMIC = "wired"


class Slot(NamedTuple):
    """An input of a layer type."""

    name: str
    role: Role = Role.DATA
    optional: bool = False
    is_index: bool = False  # it holds indices or a condition, so it is never quantized


def weight(name: str, *, optional: bool = False) -> Slot:
    return Slot(name, Role.WEIGHT, optional)


def dynamic(name: str) -> Slot:
    return Slot(name, Role.DYNAMIC, optional=True)


@dataclass(frozen=True)
class Operation:
    """A layer type. Its fields are its parameters, and its docstring is what users read.

    ``resolve``, ``infer`` and ``evaluate`` take one argument per slot, dynamic parameters apart
    (those come last). The latter two see only what ``resolve`` returned.

    Passes know a layer by its traits. One that has no value here must be declared or inherited.
    """

    abstract: ClassVar[bool] = True  # not inherited: marks a base that is no layer itself
    slots: ClassVar[tuple[Slot, ...]] = (Slot("x"),)
    variadic: ClassVar[bool] = False  # the last slot repeats
    moves_data: ClassVar[bool] = False  # outputs are copies of input elements, with no arithmetic
    category: ClassVar[Category]
    # The outputs that hold indices, sizes or truth values, whatever the type of the input.
    index_outputs: ClassVar[tuple[int, ...]] = ()
    holds_sizes: ClassVar[bool] = False  # has parameters to repair after a change of input size
    initializable: ClassVar[bool] = False  # has weights, and the editor can make new ones

    @property
    def scale_rule(self) -> ScaleRule:
        """How its outputs are quantized, ``index_outputs`` apart."""
        raise NotImplementedError(self.type_name)

    @property
    def fixed_range(self) -> tuple[float, float] | None:
        """The real numbers that its quantized output spans, under ``ScaleRule.FIXED``."""
        return None

    def fixed_quantization(self, dtype: DType) -> Quantization | None:
        """The quantization that ``fixed_range`` gives in this type. 16 bits are symmetric."""
        if self.fixed_range is None:
            return None
        (low, high), stored = self.fixed_range, np.iinfo(dtype)
        if stored.bits > 8:
            return Quantization.per_tensor(max(-low, high) / (stored.max + 1))
        scale = (high - low) / 256
        return Quantization.per_tensor(scale, min(stored.min - round(low / scale), stored.max))

    def as_affine(self, constants: Sequence[Array | None], rank: int) -> Affine | None:
        """The layer as a scale and shift, if it is a batch normalization or constant arithmetic.

        ``constants`` has the real values of each input, and None for the computed one, whose rank
        is ``rank``. The factors have the precision of the constants, and may be infinite or NaN.
        """
        return None

    @property
    def type_name(self) -> str:
        return type(self).__name__

    def slot(self, index: int) -> Slot:
        if index < len(self.slots):
            return self.slots[index]
        return self.slots[-1] if self.variadic else Slot(f"input {index}")

    def resolve(self, *inputs: Any, **_: Any) -> Self:
        """This operation with numbers for whatever follows the inputs, such as a named padding."""
        return self

    def infer(self, *inputs: Any, **_: Any) -> TensorInfo | Sequence[TensorInfo]:
        """The outputs, or LayerError. By default, one tensor like the first input."""
        first: TensorInfo = inputs[0]
        return first.with_shape(first.shape)

    def check_types(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> None:
        """Raise LayerError for types that do not go together, declared outputs included."""

    def evaluate(self, *inputs: Any, **_: Any) -> Array | Sequence[Array]:
        """Real numbers to real numbers. Quantization and float16 are dealt with around it."""
        raise NotImplementedError(self.type_name)

    def evaluate_stored(
        self, arrays: Sequence[Array | None], inputs: Infos, outputs: Sequence[TensorInfo]
    ) -> list[Array]:
        """Stored values to stored values. Override it only for arithmetic defined on integers."""
        if self.moves_data and self._keeps_type(inputs, outputs):
            return _as_list(self.evaluate(*arrays))
        reals = [
            info.to_real(array) if info and array is not None else None
            for array, info in zip(arrays, inputs, strict=True)
        ]
        results = _as_list(self.evaluate(*reals))
        pairs = zip(results, outputs, strict=True)
        return [info.from_real(result.reshape(info.shape)) for result, info in pairs]

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        """Multiply-accumulates. Only convolutions and matrix products have any."""
        return 0

    def bytes_moved(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        return sum(info.nbytes for info in (*inputs, *outputs) if info)

    def _keeps_type(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> bool:
        moved = (*(inputs if self.variadic else inputs[:1]), *outputs)
        types = {(info.dtype, info.quantization) for info in moved if info}
        return len(types) == 1


@dataclass(frozen=True)
class Elementwise(Operation):
    """A layer whose every output element depends on the same element of each input alone.

    Inputs broadcast as in NumPy.
    """

    abstract = True
    category = Category.ELEMENTWISE

    def infer(self, *inputs: Any, **_: Any) -> TensorInfo:
        x: TensorInfo = inputs[0]
        require_numbers(x)
        return x.with_shape(broadcast(*(each.shape for each in inputs)))


@dataclass(frozen=True)
class DataMovement(Operation):
    """A layer whose outputs are copies of input elements."""

    abstract = True
    moves_data = True
    category = Category.MOVEMENT
    scale_rule = ScaleRule.KEPT


def _as_list(results: Array | Sequence[Array]) -> list[Array]:
    several = results if isinstance(results, list | tuple) else [results]
    return [np.asarray(result) for result in several]


def require(condition: object, message: str) -> None:
    if not condition:
        raise LayerError(message)


def require_rank(info: TensorInfo, rank: int, what: str = "input") -> None:
    if info.rank != rank:
        raise LayerError(f"its {what} must have rank {rank}, but is {format_shape(info.shape)}")


def require_same_kind(*infos: TensorInfo) -> None:
    """Plain integers and Booleans mix with nothing else; floats and quantized tensors do."""
    kinds = {"f" if info.quantization else info.dtype.kind for info in infos}
    if len(kinds) > 1:
        types = " and ".join(dict.fromkeys(info.dtype.name for info in infos))
        raise LayerError(f"its inputs mix {types}")


def require_numbers(info: TensorInfo) -> None:
    require(info.dtype.kind != "b", "it cannot compute with Booleans")


def axis_index(axis: int, rank: int) -> int:
    """An axis counted from the start; negative ones count from the end."""
    if not -rank <= axis < rank:
        raise LayerError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axis_indices(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    indices = tuple(axis_index(axis, rank) for axis in axes)
    require(len(set(indices)) == len(indices), f"axes {list(axes)} name an axis twice")
    return indices


def with_size(shape: Dimensions, axis: int, size: int) -> Dimensions:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(*shapes: Dimensions) -> Dimensions:
    """NumPy's rule, keeping the names of symbolic sizes."""
    if len(shapes) == 1:
        return shapes[0]
    rank = max(map(len, shapes))
    result = []
    for axis in range(-rank, 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis]
        if len(set(sizes) - {1}) > 1:
            raise LayerError(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        result.append(max(sizes, key=lambda size: (size != 1, type(size) is not int)))
    return tuple(result)
