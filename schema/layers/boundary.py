"""Where tensors enter and leave the network, and what it cannot look into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
)
from atrous.schema.layers.operation import Infos, Operation, Shapes, Slot
from atrous.schema.layers.parameters import Bounds, Hidden
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import FLOAT32, Array, Dimensions, Symbol, TensorInfo

BindingId = Annotated[int, Bounds(-(2**31), 2**31 - 1)]


@dataclass(frozen=True)
class _Boundary(Operation):
    abstract = True
    permutable = False
    category = Category.BOUNDARY
    scale_rule = ScaleRule.DECLARED

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []


@dataclass(frozen=True)
class Input(_Boundary):
    """A tensor that the caller supplies."""

    preset_type = FLOAT32, None
    slots = ()
    shape: Annotated[Dimensions, Bounds(0, 2**31 - 1)] = (1, 224, 224, 3)
    binding_id: BindingId = 0
    # The normalization that an edit has folded into the network, which now takes pixels.
    folded_mean: Annotated[tuple[float, ...], Hidden] = ()
    folded_deviation: Annotated[tuple[float, ...], Hidden] = ()

    def infer(self) -> TensorInfo:
        return TensorInfo(self.shape)


@dataclass(frozen=True)
class Output(_Boundary):
    """A tensor that the caller receives."""

    binding_id: BindingId = 0

    def infer(self, x: TensorInfo) -> Sequence[TensorInfo]:
        return ()

    def evaluate(self, x: Array) -> Sequence[Array]:
        return ()


@dataclass(frozen=True, eq=False)
class Constant(_Boundary):
    """Fixed values, such as weights."""

    slots = ()
    value: Annotated[Array, Hidden] = field(default_factory=lambda: np.zeros(1, np.float32))
    untrained: Annotated[bool, Hidden] = False  # made up by the editor

    # The base class would call any two constants equal.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        frozen = self.value.view()
        frozen.flags.writeable = False
        object.__setattr__(self, "value", frozen)

    def __repr__(self) -> str:
        return f"Constant({TensorInfo(self.value.shape, self.value.dtype)})"

    def infer(self) -> TensorInfo:
        return TensorInfo(self.value.shape, self.value.dtype, value=self.value)

    def evaluate_stored(self, *_: object) -> list[Array]:
        return [self.value]


@dataclass(frozen=True)
class Opaque(_Boundary):
    """An operator that Atrous can show and write back to its own format, but cannot run."""

    in_palette = False
    slots = (Slot("input", optional=True),)
    variadic = True
    kind: Annotated[str, Hidden] = "Opaque"
    results: Annotated[tuple[TensorInfo | None, ...], Hidden] = ()  # as far as the file says
    writable: Annotated[bool, Hidden] = True  # False if its record could not be kept
    reason: Annotated[str, Hidden] = ""
    # The inputs' shapes for which ``results`` hold, if those are known.
    read_with: Annotated[tuple[Dimensions | None, ...] | None, Hidden] = field(
        default=None, kw_only=True
    )

    @property
    def type_name(self) -> str:
        return self.kind

    def results_for(self, given: Infos) -> tuple[TensorInfo | None, ...]:
        """The stored results while the inputs' shapes are unchanged, dynamic dimensions apart.

        A format that can infer the shapes of its own operators extends this.
        """
        if self.read_with is None:
            return self.results
        shapes = input_shapes(given)
        if list(map(_by_name, shapes)) != list(map(_by_name, self.read_with)):
            return (None,) * len(self.results)
        symbols = {n.name: n for shape in shapes for n in shape or () if isinstance(n, Symbol)}

        def current(size: int) -> int:
            return symbols.get(size.name, size) if isinstance(size, Symbol) else size

        return tuple(
            info and info.with_shape(tuple(map(current, info.shape))) for info in self.results
        )

    @property
    def explanation(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        blocked = "run" if self.writable else "run or saved"
        return f"{self.kind} is unsupported{reason}, so the network cannot be {blocked}"


def input_shapes(given: Infos) -> tuple[Dimensions | None, ...]:
    """The shapes of an opaque layer's inputs, for its ``read_with``."""
    return tuple(info.shape if info else None for info in given)


def _by_name(shape: Dimensions | None) -> list[int | str] | None:
    return None if shape is None else [n.name if isinstance(n, Symbol) else n for n in shape]
