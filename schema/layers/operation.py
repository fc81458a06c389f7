"""What a layer declaration consists of."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    broadcasting,
    mixing,
)
from atrous.schema.layers.permutation import Order, Permuted
from atrous.schema.layers.traits import Affine, Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, DType, Quantization, TensorInfo, format_shape

Infos = Sequence[TensorInfo | None]
Shapes = Sequence[Dimensions]  # by slot or by output; an absent input has the empty shape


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


class RunTimeSizeError(LayerError):
    """A size that only a run can know. The network is valid, and runs."""

    def __init__(self, message: str) -> None:
        super().__init__(message, warning=True)


class Role(Enum):
    """What an input is to its layer."""

    DATA = "data"
    WEIGHT = "weight"
    # An optional input whose computed value overrides the parameter of the same name.
    DYNAMIC = "dynamic"


class Slot(NamedTuple):
    """An input of a layer type."""

    name: str
    role: Role = Role.DATA
    optional: bool = False
    is_index: bool = False  # it holds indices or a condition, so it is never quantized


def weight(name: str, *, optional: bool = False) -> Slot:
    """A slot for trained values."""
    return Slot(name, Role.WEIGHT, optional)


def dynamic(name: str) -> Slot:
    """A slot for the dynamic parameter of this name."""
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
    output_count: ClassVar[int] = 1  # of a new layer, where its parameters can change that
    moves_data: ClassVar[bool] = False  # outputs are copies of input elements, with no arithmetic
    category: ClassVar[Category]
    permutable: ClassVar[bool]  # it has ``permute``; a layer with a layout changes that instead
    joins_inputs: ClassVar[bool] = False  # all its inputs must agree in shape and in axis order
    # The outputs that hold indices, sizes or truth values, whatever the type of the input.
    index_outputs: ClassVar[tuple[int, ...]] = ()
    initializable: ClassVar[bool] = False  # has weights, and the editor can make new ones
    foldable: ClassVar[bool] = True  # on constant inputs, its results may take its place
    in_palette: ClassVar[bool] = True  # False for what only importers make
    # The type that a new layer declares for its output, if that does not follow the input's.
    preset_type: ClassVar[tuple[DType, Quantization | None] | None] = None

    @property
    def scale_rule(self) -> ScaleRule:
        """How its outputs are quantized, ``index_outputs`` apart."""
        raise NotImplementedError(self.type_name)

    @property
    def lists_constants(self) -> bool:
        """Whether its constant inputs are listed, and counted by ``@N``, whatever their role."""
        return False

    @property
    def fixed_range(self) -> tuple[float, float] | None:
        """The real numbers that its quantized output spans, under ``ScaleRule.FIXED``."""
        return None

    @property
    def quantizable(self) -> bool:
        """Whether runtimes commonly have integer kernels for it. If not, it stays in float."""
        return self.scale_rule is not ScaleRule.DECLARED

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

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        """What the resolved layer does to each axis. Of an axis with no map, nothing is known."""
        raise NotImplementedError(self.type_name)

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        """What makes the resolved layer read its first input transposed; None if nothing does.

        With ``joins_inputs`` all are transposed, after broadcasting to the rank of ``order``.
        """
        raise NotImplementedError(self.type_name)

    def preset(self) -> Self:
        """The layer as the palette adds it, where the defaults would do nothing useful."""
        return self

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        """Parameters that let a new layer read this shape. Only an image has ``spatial`` axes."""
        return {}

    def neutral_weights(self, shape: Dimensions) -> list[Array]:
        """New weights for an input of this shape, if it is ``initializable`` but has no filters."""
        raise NotImplementedError(self.type_name)

    @property
    def type_name(self) -> str:
        """The name that users see."""
        return type(self).__name__

    def slot(self, index: int) -> Slot:
        """The slot of this input. The last one of a variadic layer repeats."""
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
        pairs = zip(self.evaluate_reals(arrays, inputs), outputs, strict=True)
        return [info.from_real(result.reshape(info.shape)) for result, info in pairs]

    def evaluate_reals(self, arrays: Sequence[Array | None], inputs: Infos) -> list[Array]:
        """Stored values to real numbers."""
        reals = [
            info.to_real(array) if info and array is not None else None
            for array, info in zip(arrays, inputs, strict=True)
        ]
        return _as_list(self.evaluate(*reals))

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        """Multiply-accumulates. Only convolutions and matrix products have any."""
        return 0

    def bytes_moved(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        """The least traffic with memory."""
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
    permutable = True
    joins_inputs = True
    category = Category.ELEMENTWISE

    def infer(self, *inputs: Any, **_: Any) -> TensorInfo:
        x: TensorInfo = inputs[0]
        require_numbers(x)
        return x.with_shape(broadcast(*(each.shape for each in inputs)))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        maps = (broadcasting(shape, outputs[0], slot) for slot, shape in enumerate(inputs))
        return [each for of_input in maps for each in of_input]

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        return Permuted({}, order)


@dataclass(frozen=True)
class DataMovement(Operation):
    """A layer whose outputs are copies of input elements."""

    abstract = True
    moves_data = True
    category = Category.MOVEMENT
    scale_rule = ScaleRule.KEPT


class AlongAxis(Operation):
    """A layer that works along its parameter ``axis``, and treats all other axes alike."""

    abstract = True
    permutable = True
    axis: int

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return mixing(len(inputs[0]), [self.axis])

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        return Permuted({"axis": order.index(self.axis % len(order))}, order)

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {"axis": channels} if spatial else {}


def shapes_of(infos: Infos) -> Shapes:
    """The shapes of these tensors, as ``axis_maps`` and ``permute`` take them."""
    return [info.shape if info else () for info in infos]


def _as_list(results: Array | Sequence[Array]) -> list[Array]:
    several = results if isinstance(results, list | tuple) else [results]
    return [np.asarray(result) for result in several]


def require(condition: object, message: str) -> None:
    """Raise LayerError unless the condition holds."""
    if not condition:
        raise LayerError(message)


def require_rank(info: TensorInfo, rank: int, what: str = "input") -> None:
    """Raise LayerError unless the tensor has this rank."""
    if info.rank != rank:
        raise LayerError(f"its {what} must have rank {rank}, but is {format_shape(info.shape)}")


def require_same_kind(*infos: TensorInfo) -> None:
    """Raise LayerError for a mix of integers, Booleans and real numbers, quantized or not."""
    kinds = {"f" if info.quantization else info.dtype.kind for info in infos}
    if len(kinds) > 1:
        types = " and ".join(dict.fromkeys(info.dtype.name for info in infos))
        raise LayerError(f"its inputs mix {types}")


def require_numbers(info: TensorInfo) -> None:
    """Raise LayerError for a Boolean tensor."""
    require(info.dtype.kind != "b", "it cannot compute with Booleans")


def axis_index(axis: int, rank: int) -> int:
    """An axis counted from the start; negative ones count from the end."""
    if not -rank <= axis < rank:
        raise LayerError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axis_indices(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Distinct axes, counted from the start."""
    indices = tuple(axis_index(axis, rank) for axis in axes)
    require(len(set(indices)) == len(indices), f"axes {list(axes)} name an axis twice")
    return indices


def with_size(shape: Dimensions, axis: int, size: int) -> Dimensions:
    """The shape with another size on one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(*shapes: Dimensions) -> Dimensions:
    """The shape that these broadcast to, keeping the names of dynamic dimensions."""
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
