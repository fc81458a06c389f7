"""What a layer declaration consists of."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape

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
    DATA = "data"
    WEIGHT = "weight"
    # An optional input whose computed value overrides the parameter of the same name.
    DYNAMIC = "wired"


class Slot(NamedTuple):
    name: str
    role: Role = Role.DATA
    optional: bool = False


def weight(name: str, *, optional: bool = False) -> Slot:
    return Slot(name, Role.WEIGHT, optional)


def dynamic(name: str) -> Slot:
    return Slot(name, Role.DYNAMIC, optional=True)


@dataclass(frozen=True)
class Operation:
    """A layer type. Its fields are its parameters, and its docstring is what users read.

    ``resolve``, ``infer`` and ``evaluate`` take one argument per slot, wired ones apart (those
    come last). The latter two see only what ``resolve`` returned.
    """

    abstract: ClassVar[bool] = True  # not inherited: marks a base that is no layer itself
    slots: ClassVar[tuple[Slot, ...]] = (Slot("x"),)
    variadic: ClassVar[bool] = False  # the last slot repeats
    moves_data: ClassVar[bool] = False  # outputs are copies of input elements, with no arithmetic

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
    rank = max(map(len, shapes))
    result = []
    for axis in range(-rank, 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis]
        if len(set(sizes) - {1}) > 1:
            raise LayerError(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        result.append(max(sizes, key=lambda size: (size != 1, type(size) is not int)))
    return tuple(result)
